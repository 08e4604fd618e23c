"""Whether following the advice of `envs.stats()` gains what it predicts.

Each row builds a situation that calls for one piece of advice, and fails if another is given.
`pack` is 64 CartPoles with a worker each. `add_farms` is 8 envs that compute for 2 ms, on a farm
that is confined to one CPU; a second farm gets another CPU. `first_ready` is 16 envs that sleep a
lognormal time. `policy` is 8 envs that compute for 0.2 ms, behind a policy that waits 4 ms. Its
prediction is a ceiling, so it is checked against that policy with no envs at all.
"""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import gymnasium as gym

import envfarm
from bench.envs import Image, Step
from bench.farms import serve
from bench.paired import SEED, Figure, Row, Runner, Settings, compare, repeat
from bench.sections.stragglers import first_ready
from bench.workload import Workload, require_equal

WATCHED_SECONDS = 2.0
POLICY_SECONDS = 0.004

# The envs that are advised, their loop, and the loop that follows the advice.
Situation = tuple[envfarm.FarmVectorEnv, Runner, Runner]


class Busy(Image):
    """Each step takes that much CPU time, however many others want the core."""

    def __init__(self, seconds: float) -> None:
        super().__init__((3,))
        self._seconds = seconds

    def step(self, action: Any) -> Step:
        end = time.thread_time() + self._seconds
        while time.thread_time() < end:
            pass
        return super().step(action)


gym.register("Heavy-v0", f"{__name__}:Busy", disable_env_checker=True, kwargs={"seconds": 2e-3})
gym.register("Light-v0", f"{__name__}:Busy", disable_env_checker=True, kwargs={"seconds": 2e-4})


def start(stack: ExitStack, workload: Workload, **options: Any) -> envfarm.FarmVectorEnv:
    envs = stack.enter_context(workload.on_envfarm(**options))
    envs.reset(seed=SEED)
    return envs


def too_many_workers(stack: ExitStack) -> Situation:
    workload = Workload("CartPole-v1", 64, envs_per_worker=1)
    envs, packed = start(stack, workload), start(stack, replace(workload, envs_per_worker="auto"))
    return envs, workload.runner(envs.step), workload.runner(packed.step)


def too_few_cores(stack: ExitStack) -> Situation:
    workload = Workload(f"{__name__}:Heavy-v0", 8)
    cpus = sorted(os.sched_getaffinity(0))[:2]
    if len(cpus) < 2:
        raise RuntimeError("adding a farm needs a second CPU")
    servers = [serve(workload.env, 16, via=["taskset", "--cpu-list", str(cpu)]) for cpu in cpus]
    farms = [stack.enter_context(server).address for server in servers]
    envs, spread = start(stack, workload, farms=farms[:1]), start(stack, workload, farms=farms)
    return envs, workload.runner(envs.step), workload.runner(spread.step)


def uneven_steps(stack: ExitStack) -> Situation:
    workload = Workload("bench.envs:Straggler-v0", 16, envs_per_worker=1)
    envs = start(stack, workload)
    return envs, workload.runner(envs.step), first_ready(envs, workload, workload.count // 4)


def slow_policy(stack: ExitStack) -> Situation:
    workload = Workload(f"{__name__}:Light-v0", 8)
    envs = start(stack, workload)

    def policy() -> int:
        time.sleep(POLICY_SECONDS)
        return workload.count

    def step(actions: Any) -> None:
        policy()
        envs.step(actions)

    return envs, workload.runner(step), repeat(policy)


ROWS: dict[str, Callable[[ExitStack], Situation]] = {
    "pack": too_many_workers,
    "add_farms": too_few_cores,
    "first_ready": uneven_steps,
    "policy": slow_policy,
}


def measure(row: str, settings: Settings) -> Row:
    with ExitStack() as stack:
        envs, as_it_is, as_advised = ROWS[row](stack)
        as_it_is(WATCHED_SECONDS)
        stats = envs.stats()
        require_equal(stats["advice_kind"], row, f"the advice of {stats}")
        figures = compare({"as it is": as_it_is, "as advised": as_advised}, settings, stretch=3)
        return {**figures, f"predicted: {stats['advice_kind']}": [Figure([stats["gain"]], "x")]}
