"""Steps per second of 16 envs that sleep a lognormal time (mean 5 ms, sigma 1), on a private farm.

The multiples are of the ideal, at which no env ever waits for the trainer.
"""

from contextlib import closing
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from bench.envs import Straggler
from bench.paired import SEED, Row, Runner, Settings, compare, repeat
from bench.workload import Workload, require_equal

ROWS = {"lognormal-16": Workload("bench.envs:Straggler-v0", 16, envs_per_worker=1)}
# Every step sleeps, so fewer are verified than in other sections.
VERIFIED_STEPS = 10
# Until the envs are out of step with each other, short steps are too large a share of the results.
LEAD_IN_SECONDS = 0.05


def verify_first_ready(envs: Any, workload: Workload) -> None:
    """In whatever order results come, each env's own must be those of SyncVectorEnv."""
    actions = workload.actions[0]
    with closing(SyncVectorEnv(workload.env_fns)) as oracle:
        oracle.reset(seed=SEED)
        expected = [oracle.step(actions)[0] for _ in range(VERIFIED_STEPS)]

    envs.reset(seed=SEED)
    envs.send(actions, np.arange(workload.count))
    taken = [0] * workload.count
    while min(taken) < VERIFIED_STEPS:
        observations, *_, ready = envs.recv(batch_size=1)
        (index,) = ready
        require_equal(observations[0], expected[taken[index]][index], f"first ready, env {index}")
        taken[index] += 1
        if taken[index] < VERIFIED_STEPS:
            envs.send(actions[ready], ready)


def first_ready(envs: Any, workload: Workload, batch_size: int) -> Runner:
    actions = workload.actions[0]

    def turn_round() -> int:
        ready = envs.recv(batch_size=batch_size)[-1]
        envs.send(actions[ready], ready)
        return len(ready)

    def run(seconds: float) -> float:
        envs.send(actions, np.arange(workload.count))
        repeat(turn_round)(LEAD_IN_SECONDS)
        rate = repeat(turn_round)(seconds)
        envs.recv(batch_size=workload.count)  # Nothing runs on into another system's turn.
        return rate

    return run


def measure(row: str, settings: Settings) -> Row:
    workload = ROWS[row]
    with closing(AsyncVectorEnv(workload.env_fns)) as peer, workload.on_envfarm() as envs:
        verify_first_ready(envs, workload)
        runners: dict[str, Runner] = {
            "ideal, by arithmetic": lambda _: workload.count / Straggler.MEAN_SECONDS,
            **workload.verified_runners(
                {"AsyncVectorEnv": peer, "envfarm, lock step": envs},
                Settings(verified_steps=VERIFIED_STEPS),
            ),
            "envfarm, recv(1)": first_ready(envs, workload, 1),
            "envfarm, recv(4)": first_ready(envs, workload, 4),
        }
        return compare(runners, settings, stretch=3)
