"""From a worker's SIGKILL until the env that replaces it has been reset and has taken a step.

Each env has a worker of its own.
"""

import os
import signal
import time

import numpy as np

from bench.farms import serve
from bench.paired import SEED, Row, Settings, latency
from bench.processes import youngest_descendant
from bench.workload import Workload

ROWS = {"halfcheetah-8": Workload("HalfCheetah-v5", 8, envs_per_worker=1)}


def measure(row: str, settings: Settings) -> Row:
    workload = ROWS[row]
    actions = workload.actions[0]
    with (
        serve(workload.env, workload.count) as farm,
        workload.on_envfarm(farms=[farm.address], on_fault="truncate") as envs,
    ):

        def trial() -> float:
            envs.reset(seed=SEED)
            envs.step(actions)
            worker = youngest_descendant(farm.pid)  # The farm's other processes came first.

            start = time.perf_counter()
            os.kill(worker, signal.SIGKILL)
            faulted = envs.step(actions)[4].get("_fault", [])
            envs.step(actions)  # The new env's reset.
            infos = envs.step(actions)[4]
            elapsed = time.perf_counter() - start

            # HalfCheetah reports its speed after a step, and not after a reset.
            if np.sum(faulted) != 1 or "fault" in infos or not infos["_x_velocity"].all():
                raise AssertionError(f"one env should have failed and come back: {faulted} {infos}")
            return elapsed

        return {"kill to next step": latency(trial, settings)}
