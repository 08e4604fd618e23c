"""The time for each copy of a HalfCheetah in mid-episode, until all the copies can be stepped.

A row names the step of the episode and the number of copies. Gymnasium has no exact copy, so its
peer makes a new env in this process and repeats the episode's actions. `env.clone` forks.
"""

import contextlib
import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium

import envfarm
from bench.farms import serve
from bench.paired import SEED, Row, Settings, take_turns
from bench.workload import Workload, require_equal

ROWS = {"step-10-by-1": (10, 1), "step-900-by-1": (900, 1), "step-900-by-8": (900, 8)}
WORKLOAD = Workload("HalfCheetah-v5", 1)

Env = gymnasium.Env[Any, Any]


def play(env: Env, actions: Sequence[Any]) -> Env:
    env.reset(seed=SEED)
    for action in actions:
        env.step(action)
    return env


def measure(row: str, settings: Settings) -> Row:
    depth, count = ROWS[row]
    *earlier, last = (actions[0] for actions in WORKLOAD.actions[: depth + 1])

    def replay() -> list[Env]:
        return [play(gymnasium.make(WORKLOAD.env), earlier) for _ in range(count)]

    with play(gymnasium.make(WORKLOAD.env), earlier) as original:
        expected = original.step(last)[0]

    def trial(copy: Callable[[], Sequence[Env]]) -> list[float]:
        start = time.perf_counter()
        copies = copy()
        elapsed = time.perf_counter() - start
        for env in copies:
            with env:
                require_equal(env.step(last)[0], expected, "a copy's first step")
        return [1000 * elapsed / count]

    capacity = 2 * count + 1  # One round need not wait for the clones of the last to end.
    trials = {"gymnasium.make and replay": functools.partial(trial, replay)}
    with contextlib.ExitStack() as stack:
        farm = stack.enter_context(serve(WORKLOAD.env, capacity))
        farmers = {
            "clone, listed farm": stack.enter_context(envfarm.Farmer([farm.address])),
            "clone, local farm": stack.enter_context(envfarm.Farmer.local(capacity)),
        }
        for name, farmer in farmers.items():
            parent = stack.enter_context(farmer.acquire(WORKLOAD.env))
            play(parent, earlier)
            trials[name] = functools.partial(trial, functools.partial(parent.clone, count))
        return take_turns(trials, settings, ["ms"])
