"""Train Stable-Baselines3's PPO on CartPole, with FarmVecEnv in the place of SubprocVecEnv.

Needs stable-baselines3, matplotlib and tqdm.
"""

import argparse
import sys
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv
from tqdm import tqdm

from envfarm.sb3 import FarmVecEnv

ENVS = 8
WINDOW = 20


class Progress(BaseCallback):
    """Moves the bar, and notes the mean of the latest returns whenever an episode ends."""

    def __init__(self, bar: "tqdm[Any]") -> None:
        super().__init__()
        self.bar = bar
        self.returns: list[float] = []
        self.curve: list[tuple[int, float]] = []

    def _on_step(self) -> bool:
        self.bar.update(ENVS)
        for info in self.locals["infos"]:
            if "episode" in info:
                self.returns.append(info["episode"]["r"])
                self.curve.append((self.num_timesteps, float(np.mean(self.returns[-WINDOW:]))))
                self.bar.set_postfix_str(f"return {self.curve[-1][1]:.0f}", refresh=False)
        return True


def train(vec_env_cls: Any, steps: int, seed: int) -> tuple[PPO, list[tuple[int, float]]]:
    with (
        closing(make_vec_env("CartPole-v1", ENVS, seed, vec_env_cls=vec_env_cls)) as envs,
        tqdm(total=steps, desc=vec_env_cls.__name__, unit="step") as bar,
    ):
        model = PPO(
            "MlpPolicy",
            envs,
            n_steps=32,
            batch_size=256,
            gamma=0.98,
            gae_lambda=0.8,
            learning_rate=lambda remaining: 1e-3 * max(remaining, 0),
            seed=seed,
            device="cpu",
        )
        progress = Progress(bar)
        return model.learn(steps, progress), progress.curve


def save_curves(curves: dict[str, list[tuple[int, float]]], path: Path) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for (name, curve), style in zip(curves.items(), ["-", ":"], strict=False):
        axes.plot(*np.transpose(curve), style, label=name, linewidth=2)
    axes.set(title="PPO on CartPole-v1", xlabel="env steps", ylabel=f"mean of {WINDOW} returns")
    axes.legend(loc="upper left")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=51_200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--curve", type=Path, default=Path("sb3_ppo.png"))
    parser.add_argument("--compare", action="store_true", help="train on SubprocVecEnv too")
    arguments = parser.parse_args()
    if arguments.steps < 1024:
        parser.error("--steps must be at least 1024")
    torch.set_num_threads(1)

    weights, curves = [], {}
    for vec_env_cls in [FarmVecEnv, SubprocVecEnv] if arguments.compare else [FarmVecEnv]:
        model, curve = train(vec_env_cls, arguments.steps, arguments.seed)
        print(f"{vec_env_cls.__name__}: the last {WINDOW} returns average {curve[-1][1]:.1f}")
        weights.append(model.policy.parameters_to_vector())
        curves[vec_env_cls.__name__] = curve
    save_curves(curves, arguments.curve)
    print(f"The learning curve is in {arguments.curve}")

    if arguments.compare:
        if not np.array_equal(weights[0], weights[1]):
            sys.exit(f"The weights differ, by up to {np.abs(weights[0] - weights[1]).max()}")
        print(f"All {weights[0].size} weights are identical")


if __name__ == "__main__":
    main()
