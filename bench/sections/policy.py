"""Env steps per second of time spent in `step`, when the trainer computes for 2 ms between steps.

Workers have then gone to sleep and caches are cold, as they are behind a real policy.
"""

import itertools
import time
from contextlib import ExitStack, closing

from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from bench.farms import serve
from bench.paired import Row, Runner, Settings, compare
from bench.workload import Envs, Workload

ROWS = {
    "cartpole-8": Workload("CartPole-v1", 8),
    "cartpole-64": Workload("CartPole-v1", 64),
    "halfcheetah-8": Workload("HalfCheetah-v5", 8),
}
POLICY_SECONDS = 0.002


def behind_a_policy(envs: Envs, workload: Workload) -> Runner:
    actions = itertools.cycle(workload.actions)

    def run(seconds: float) -> float:
        steps, stepping, end = 0, 0.0, time.perf_counter() + seconds
        while (now := time.perf_counter()) < end:
            while (start := time.perf_counter()) < now + POLICY_SECONDS:
                pass
            envs.step(next(actions))
            stepping += time.perf_counter() - start
            steps += workload.count
        return steps / stepping

    return run


def measure(row: str, settings: Settings) -> Row:
    workload = ROWS[row]
    with ExitStack() as stack:
        keep = stack.enter_context
        systems: dict[str, Envs] = {
            "AsyncVectorEnv": keep(closing(AsyncVectorEnv(workload.env_fns))),
            "SyncVectorEnv": keep(closing(SyncVectorEnv(workload.env_fns))),
        }
        farm = keep(serve(workload.env, workload.count))
        systems["envfarm over TCP"] = keep(workload.on_envfarm(farms=[farm.address]))
        systems["envfarm, private farm"] = keep(workload.on_envfarm())
        workload.verify(systems, settings)
        runners = {name: behind_a_policy(envs, workload) for name, envs in systems.items()}
        return compare(runners, settings)
