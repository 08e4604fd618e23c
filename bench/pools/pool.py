"""What the collection loop needs of a pool, and the loop itself."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from bench.paired import SEED, Runner, Settings, repeat
from bench.workload import Envs, Workload, require_equal

CPUS = len(os.sched_getaffinity(0))
# The untimed start of each turn, in which this pool's workers wake and the last one's stop polling.
LEAD_IN_SECONDS = 0.01


@dataclass
class Pool:
    observations: Any  # The latest.
    step: Callable[[Any], Any]  # Takes actions, and gives observations.
    turn: Callable[[], AbstractContextManager[object]] = nullcontext  # Surrounds all stepping.

    def collector(self, act: Callable[[Any], Any]) -> Runner:
        """Make a runner of the whole loop, which gives env steps per second."""

        def collect() -> int:
            self.observations = self.step(act(self.observations))
            return len(self.observations)

        def run(seconds: float) -> float:
            with self.turn():
                repeat(collect)(LEAD_IN_SECONDS)
                return repeat(collect)(seconds)

        return run

    def verify(
        self,
        workload: Workload,
        settings: Settings,
        autoreset: AutoresetMode = AutoresetMode.NEXT_STEP,
        unseeded_resets: int = 0,
    ) -> "Pool":
        """Check a pool that was just reset with SEED against SyncVectorEnv's observations."""
        with (
            closing(SyncVectorEnv(workload.env_fns, autoreset_mode=autoreset)) as oracle,
            self.turn(),
        ):
            expected: object = oracle.reset(seed=SEED)[0]
            for _ in range(unseeded_resets):
                expected = oracle.reset()[0]
            require_equal(np.asarray(self.observations), expected, "at the reset")
            for number, actions in enumerate(workload.verified_actions(settings)):
                self.observations = self.step(actions)
                expected = oracle.step(actions)[0]
                require_equal(np.asarray(self.observations), expected, f"at step {number}")
        return self


def vector_pool(envs: Envs) -> Pool:
    return Pool(envs.reset(seed=SEED)[0], lambda actions: envs.step(actions)[0])


def shares(count: int, workers: int) -> list[slice]:
    """Divide the envs as evenly as they go."""
    groups = np.array_split(range(count), min(workers, count))
    return [slice(int(group[0]), int(group[-1]) + 1) for group in groups]


def even_workers(count: int, most: int) -> int:
    """The most workers that can have equal shares, and at least one."""
    return max((workers for workers in range(1, most + 1) if count % workers == 0), default=1)
