"""Learn CartPole from envs of uneven speed, acting on whichever are ready first.

The learner is REINFORCE with a linear policy, in NumPy. Needs matplotlib and tqdm.
"""

import argparse
import random
import time
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from tqdm import tqdm

import envfarm

Array = NDArray[Any]

ENVS = 16
BATCH = 4
WINDOW = 20
DISCOUNT = 0.99
LEARNING_RATE = 0.3
# Brings position, velocity, angle and spin to about the same size.
SCALE = np.array([1.0, 1.0, 10.0, 2.0])


class Uneven(gym.ActionWrapper[Array, Any, Any]):
    """Most steps take under a millisecond, and one in a hundred takes over five."""

    def action(self, action: Any) -> Any:
        time.sleep(random.lognormvariate(0, 1) / 2000)
        return action


class Learner:
    """Keeps each env's episode apart, so results may come in any order."""

    def __init__(self, seed: int) -> None:
        self.weights = np.zeros(4)
        self.generator = np.random.default_rng(seed)
        self.gradients: list[list[Array]] = [[] for _ in range(ENVS)]

    def act(self, observations: Array, env_ids: Array) -> Array:
        features = observations * SCALE
        chance_of_right = 1 / (1 + np.exp(-features @ self.weights))
        actions: Array = (self.generator.random(len(env_ids)) < chance_of_right).astype(np.int64)
        gradients = (actions - chance_of_right)[:, None] * features
        for env, gradient in zip(env_ids, gradients, strict=True):
            self.gradients[env].append(gradient)
        return actions

    def end_episode(self, env: int, fell: bool) -> None:
        """Blame a fall on the actions that led to it, the latest most."""
        gradients, self.gradients[env] = np.array(self.gradients[env]), []
        if fell:
            blame = DISCOUNT ** np.arange(len(gradients))[::-1]
            direction = -blame @ gradients
            self.weights += LEARNING_RATE * direction / (np.linalg.norm(direction) + 1e-8)


def train(steps: int, seed: int) -> list[tuple[int, float]]:
    """Give the mean of the latest returns at the end of each episode."""
    learner = Learner(seed)
    running = np.zeros(ENVS)
    returns: list[float] = []
    curve = []
    # With this autoreset mode, every action that is sent is a step of some episode.
    mode = gym.vector.AutoresetMode.SAME_STEP
    with (
        envfarm.make_vec("CartPole-v1", ENVS, wrappers=[Uneven], autoreset_mode=mode) as envs,
        tqdm(total=steps, unit="step") as bar,
    ):
        observations, _ = envs.reset(seed=seed)
        env_ids = np.arange(ENVS)
        for step in range(0, steps, BATCH):
            envs.send(learner.act(observations, env_ids), env_ids)
            observations, rewards, terminated, truncated, _, env_ids = envs.recv(BATCH)
            running[env_ids] += rewards
            for row in np.flatnonzero(terminated | truncated):
                env = env_ids[row]
                learner.end_episode(env, terminated[row])
                returns.append(running[env])
                running[env] = 0
                curve.append((step, float(np.mean(returns[-WINDOW:]))))
                bar.set_postfix_str(f"return {curve[-1][1]:.0f}", refresh=False)
            bar.update(BATCH)
    return curve


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=40_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--curve", type=Path, default=Path("first_ready.png"))
    arguments = parser.parse_args()
    if arguments.steps < 1000:
        parser.error("--steps must be at least 1000")

    curve = train(arguments.steps, arguments.seed)
    print(f"The last {WINDOW} returns average {curve[-1][1]:.1f}")

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(*np.transpose(curve))
    axes.set(title="First-ready REINFORCE", xlabel="env steps", ylabel=f"mean of {WINDOW} returns")
    figure.savefig(arguments.curve)
    print(f"The learning curve is in {arguments.curve}")


if __name__ == "__main__":
    main()
