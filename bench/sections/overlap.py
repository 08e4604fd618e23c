"""Env steps per second of 64 HalfCheetahs, behind a policy that waits 2 ms for each half of them.

Lock step waits for both halves' actions, and then steps all. Two halves alternate, with `send` and
`recv(env_ids=...)`, so that one steps while the other waits for its actions.

In the `delayed` row the farm is in another network namespace, behind a relay that holds all bytes
for 1 ms each way. The round trip is that of one byte through a like relay, while the rounds run.
"""

import time
from contextlib import ExitStack, closing
from typing import Any

import numpy as np
from gymnasium.vector import SyncVectorEnv

import envfarm
from bench.delay import delayed, echo_server, probing
from bench.farms import serve
from bench.network import FAR, NEAR, link
from bench.paired import SEED, Figure, Row, Runner, Settings, compare
from bench.workload import Workload, require_equal

ROWS = ("private", "delayed")
WORKLOAD = Workload("HalfCheetah-v5", 64)
HALVES = np.split(np.arange(WORKLOAD.count), 2)
POLICY_SECONDS = 0.002
ROUND_TRIP_SECONDS = 0.002


def lock_step(envs: envfarm.FarmVectorEnv) -> Runner:
    def step(actions: Any) -> None:
        for _ in HALVES:  # Each sleep overshoots a little, so both ways take as many.
            time.sleep(POLICY_SECONDS)
        envs.step(actions)

    return WORKLOAD.runner(step)


def alternating(envs: envfarm.FarmVectorEnv) -> Runner:
    def step(actions: Any) -> None:
        for half in HALVES:
            envs.recv(env_ids=half)
            time.sleep(POLICY_SECONDS)
            envs.send(actions[half], half)

    steady = WORKLOAD.runner(step)

    def run(seconds: float) -> float:
        """The first sends and the last waits are not timed, so that the steady state is."""
        for half in HALVES:
            envs.send(WORKLOAD.actions[0][half], half)
        step(WORKLOAD.actions[1])
        rate = steady(seconds)
        envs.recv(env_ids=np.concatenate(HALVES))
        return rate

    return run


def verify_halves(envs: envfarm.FarmVectorEnv, settings: Settings) -> None:
    """Check each half against its rows of SyncVectorEnv, while the other half is in flight."""
    with closing(SyncVectorEnv(WORKLOAD.env_fns)) as oracle:
        require_equal(envs.reset(seed=SEED), oracle.reset(seed=SEED), "halves, at the reset")
        expected = None
        for actions in [*WORKLOAD.verified_actions(settings), None]:
            for half in HALVES:
                if expected:
                    found = tuple(envs.recv(env_ids=half)[:4])
                    require_equal(found, tuple(part[half] for part in expected), "a half's step")
                if actions is not None:
                    envs.send(actions[half], half)
            expected = None if actions is None else oracle.step(actions)[:4]


def compare_ways(envs: envfarm.FarmVectorEnv, settings: Settings) -> Row:
    return compare({"lock step": lock_step(envs), "two halves": alternating(envs)}, settings)


def verify(envs: envfarm.FarmVectorEnv, settings: Settings) -> None:
    WORKLOAD.verify({"lock step": envs}, settings)
    verify_halves(envs, settings)


def measure_delayed(settings: Settings) -> Row:
    with ExitStack() as stack:
        keep = stack.enter_context
        over_there = keep(link())
        farm = keep(serve(WORKLOAD.env, WORKLOAD.count, "--insecure", host=FAR, via=over_there))
        targets = (FAR, int(farm.address.rpartition(":")[2])), keep(echo_server(FAR, over_there))
        (host, port), echo = (keep(delayed(NEAR, at, ROUND_TRIP_SECONDS)) for at in targets)
        envs = keep(WORKLOAD.on_envfarm(farms=[f"{host}:{port}"]))
        verify(envs, settings)
        with probing(echo) as round_trips:
            figures = compare_ways(envs, settings)
    return figures | {"round trip": [Figure([1000 * seconds for seconds in round_trips], "ms")]}


def measure(row: str, settings: Settings) -> Row:
    if row == "delayed":
        return measure_delayed(settings)
    with WORKLOAD.on_envfarm() as envs:
        verify(envs, settings)
        return compare_ways(envs, settings)
