"""PPO's usual policy in PyTorch. Importing this module takes seconds, so sections do it late."""

import itertools
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch.distributions import Categorical, Normal

from bench.paired import SEED
from bench.workload import Workload

# Of observations and of actions.
Spaces = tuple[gym.Space[Any], gym.Space[Any]]


def spaces_of(workload: Workload) -> Spaces:
    with gym.make(workload.env) as env:
        spaces = env.observation_space, env.action_space
    return spaces


def network(inputs: int, width: int, outputs: int) -> torch.nn.Sequential:
    layers: list[torch.nn.Module] = []
    for before, after in itertools.pairwise([inputs, width, width]):
        layers += [torch.nn.Linear(before, after), torch.nn.Tanh()]
    return torch.nn.Sequential(*layers, torch.nn.Linear(width, outputs))


class Policy:
    """An actor and a critic of two tanh layers. Making one sets PyTorch's number of threads."""

    def __init__(self, env: Workload | Spaces, width: int = 64, threads: int = 1) -> None:
        torch.set_num_threads(threads)
        torch.manual_seed(SEED)
        observation_space, self._space = spaces_of(env) if isinstance(env, Workload) else env
        inputs, outputs = gym.spaces.flatdim(observation_space), gym.spaces.flatdim(self._space)
        self._actor, self._critic = network(inputs, width, outputs), network(inputs, width, 1)
        self._log_deviation = torch.zeros(outputs)

    @torch.no_grad()
    def act(self, observations: Any) -> Any:
        """Give sampled actions, after computing all that PPO would store with them."""
        inputs = torch.as_tensor(observations, dtype=torch.float32)
        self._critic(inputs)
        distribution: Any
        if isinstance(self._space, gym.spaces.Box):
            distribution = Normal(self._actor(inputs), self._log_deviation.exp())
            actions = distribution.sample()
            distribution.log_prob(actions).sum(1)
            return np.clip(actions.numpy(), self._space.low, self._space.high)
        distribution = Categorical(logits=self._actor(inputs))
        actions = distribution.sample()
        distribution.log_prob(actions)
        return actions.numpy()
