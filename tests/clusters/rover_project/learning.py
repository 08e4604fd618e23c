"""The user's training loop. It climbs to a better gain, and reports in result.json."""

import json
from pathlib import Path

import numpy as np


def play(envs, gain):
    """The mean return of one episode in each env."""
    observations, _ = envs.reset(seed=0)
    total = 0.0
    for _ in range(20):
        observations, rewards, *_ = envs.step(np.clip(gain * observations, -1, 1))
        total += rewards.mean()
    return total


def train(envs):
    gain, returns = 0.0, [play(envs, 0.0)]
    for number in range(6):
        if number == 2:
            print("halfway on", *envs.farms, flush=True)
            input()
        tried = gain + (-1) ** number * 0.5
        if (score := play(envs, tried)) > returns[-1]:
            gain = tried
            returns.append(score)
    result = {
        "returns": returns,
        "masses": sorted(set(envs.reset()[1]["mass"])),
        "farms": envs.farms,
        "faults": envs.fault_counts["faults"],
    }
    Path("result.json").write_text(json.dumps(result))
