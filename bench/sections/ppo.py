"""The wall time of Stable-Baselines3's PPO on 8 envs, and the part of it spent collecting.

Each run learns from 2 rollouts of 128 steps of each env, on one thread, with SB3's defaults
otherwise. Pools are started beforehand. Every run must end with the same weights, bit for bit. It
has 5 rounds.
"""

import functools
import time
from contextlib import ExitStack, closing
from typing import Any

from bench.paired import SEED, Row, Settings, take_turns
from bench.workload import Workload, require_equal

ROWS = {"cartpole-8": Workload("CartPole-v1", 8), "halfcheetah-8": Workload("HalfCheetah-v5", 8)}
ROLLOUTS, ROLLOUT_STEPS, ROUNDS = 2, 128, 5


def learn(envs: Any) -> tuple[Any, float, float]:
    """Give the learned weights, the seconds in all, and those outside PPO's updates."""
    from stable_baselines3 import PPO

    updates = []

    class TimedPPO(PPO):
        def train(self) -> None:
            start = time.perf_counter()
            super().train()
            updates.append(time.perf_counter() - start)

    model = TimedPPO("MlpPolicy", envs, n_steps=ROLLOUT_STEPS, seed=SEED, device="cpu")
    start = time.perf_counter()
    model.learn(ROLLOUTS * ROLLOUT_STEPS * envs.num_envs)
    seconds = time.perf_counter() - start
    return model.policy.parameters_to_vector(), seconds, seconds - sum(updates)


def measure(row: str, settings: Settings) -> Row:
    import torch
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

    from envfarm.sb3 import FarmVecEnv

    torch.set_num_threads(1)
    env_fns = ROWS[row].env_fns
    with ExitStack() as stack:
        keep = stack.enter_context
        pools = {
            "DummyVecEnv": keep(closing(DummyVecEnv(env_fns))),
            "SubprocVecEnv": keep(closing(SubprocVecEnv(env_fns, start_method="fork"))),
            "FarmVecEnv, no options": keep(closing(FarmVecEnv(env_fns))),
            'FarmVecEnv, "auto"': keep(closing(FarmVecEnv(env_fns, envs_per_worker="auto"))),
        }
        expected = learn(pools["DummyVecEnv"])[0]  # This is also the warm-up.

        def trial(name: str) -> list[float]:
            weights, *seconds = learn(pools[name])
            require_equal(weights, expected, f"the weights learned on {name}")
            return seconds

        trials = {name: functools.partial(trial, name) for name in pools}
        return take_turns(trials, settings.at_most(rounds=ROUNDS), ["s", "s collecting"], warm_up=0)
