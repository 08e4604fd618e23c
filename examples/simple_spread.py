"""Train one policy for all agents of PettingZoo's simple_spread, with Stable-Baselines3's PPO.

Needs mpe2, stable-baselines3, matplotlib and tqdm.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from mpe2 import simple_spread_v4
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecMonitor, VecNormalize
from tqdm import tqdm

from envfarm.pettingzoo import FarmParallelVectorEnv

GAMES = 32
EPISODE_STEPS = 25
WINDOW = 960


class Progress(BaseCallback):
    """Moves the bar, and notes the mean of the agents' latest returns whenever games end."""

    def __init__(self, bar: "tqdm[Any]") -> None:
        super().__init__()
        self.bar = bar
        self.returns: list[float] = []
        self.curve: list[tuple[int, float]] = []

    def _on_step(self) -> bool:
        infos = self.locals["infos"]
        self.bar.update(len(infos))
        if returns := [info["episode"]["r"] for info in infos if "episode" in info]:
            self.returns += returns
            self.curve.append((self.num_timesteps, float(np.mean(self.returns[-WINDOW:]))))
            self.bar.set_postfix_str(f"return {self.curve[-1][1]:.1f}", refresh=False)
        return True


def train(steps: int, seed: int) -> list[tuple[int, float]]:
    makers = [simple_spread_v4.parallel_env] * GAMES
    with (
        FarmParallelVectorEnv(makers, autoreset_mode="SameStep", envs_per_worker="auto") as games,
        tqdm(total=steps, unit="agent step") as bar,
    ):
        model = PPO(
            "MlpPolicy",
            VecNormalize(VecMonitor(games.flat_sb3()), gamma=0.9),
            n_steps=EPISODE_STEPS,
            batch_size=600,
            n_epochs=6,
            gamma=0.9,
            gae_lambda=0.8,
            learning_rate=lambda remaining: 2e-3 * max(remaining, 0),
            seed=seed,
            device="cpu",
        )
        progress = Progress(bar)
        model.learn(steps, progress)
    return progress.curve


def save_curve(curve: list[tuple[int, float]], path: Path) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(*np.transpose(curve), linewidth=2)
    axes.set(title="PPO on simple_spread", xlabel="agent steps", ylabel=f"mean of {WINDOW} returns")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=480_000, help="counted for each agent")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--curve", type=Path, default=Path("simple_spread.png"))
    arguments = parser.parse_args()
    if arguments.steps < 4800:
        parser.error("--steps must be at least 4800")
    torch.set_num_threads(1)

    curve = train(arguments.steps, arguments.seed)
    print(f"The first games' returns average {curve[0][1]:.1f}")
    print(f"The last {WINDOW} returns average {curve[-1][1]:.1f}")
    save_curve(curve, arguments.curve)
    print(f"The learning curve is in {arguments.curve}")


if __name__ == "__main__":
    main()
