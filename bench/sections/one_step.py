"""The time of one step of one env: in each round, the median of that round's steps."""

import itertools
import statistics
import time
from contextlib import closing

from gymnasium.vector import AsyncVectorEnv

from bench.farms import serve
from bench.paired import Row, Runner, Settings, compare
from bench.workload import Envs, Workload

ROWS = {"cartpole": Workload("CartPole-v1", 1)}


def median_step(envs: Envs, workload: Workload) -> Runner:
    actions = itertools.cycle(workload.actions)

    def run(seconds: float) -> float:
        times = [time.perf_counter()]
        while times[-1] - times[0] < seconds:
            envs.step(next(actions))
            times.append(time.perf_counter())
        return 1e6 * statistics.median(end - start for start, end in itertools.pairwise(times))

    return run


def measure(row: str, settings: Settings) -> Row:
    workload = ROWS[row]
    with (
        closing(AsyncVectorEnv(workload.env_fns)) as peer,
        serve(workload.env, workload.count) as farm,
        workload.on_envfarm(farms=[farm.address]) as ours,
    ):
        systems: dict[str, Envs] = {"AsyncVectorEnv": peer, "envfarm over TCP": ours}
        workload.verify(systems, settings)
        runners = {name: median_step(envs, workload) for name, envs in systems.items()}
        return compare(runners, settings, "µs")
