"""What workers' polling costs where no core is free: the whole loop with it, and without.

Envs are HalfCheetahs, with `envs_per_worker="auto"`. In the `learner` rows the policy has layers of
512 and a thread for each CPU. The other rows have the usual policy, and neighbours that count as
fast as they can: `busy` has one on each CPU but the trainer's, and `overloaded` one on every CPU.
"""

import ctypes
import functools
import multiprocessing
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from unittest import mock

from bench.paired import Row, Runner, Settings, take_turns
from bench.pools.contenders import envfarm_pool
from bench.pools.pool import CPUS
from bench.workload import Workload


@dataclass(frozen=True)
class Case:
    count: int
    width: int = 64
    threads: int = 1
    neighbours: int = 0


ROWS = {
    "learner-8": Case(8, width=512, threads=CPUS),
    "learner-64": Case(64, width=512, threads=CPUS),
    "busy-8": Case(8, neighbours=max(1, CPUS - 1)),
    "overloaded-8": Case(8, neighbours=CPUS),
}
VARIABLE = "ENVFARM_POLLING"
# Turns are longer than usual, because the scheduler shares a busy CPU out in slices.
STRETCH = 2


def count_forever(counter: ctypes.c_int64) -> None:
    while True:
        sum(range(1000))
        counter.value += 1


@contextmanager
def neighbours(count: int) -> Iterator[Callable[[], int]]:
    """Run CPU-bound processes. Gives a function that tells how much they have done."""
    context = multiprocessing.get_context("fork")
    counters = [context.RawValue(ctypes.c_int64) for _ in range(count)]
    with ExitStack() as cleanup:
        for counter in counters:
            process = context.Process(target=count_forever, args=(counter,))
            process.start()
            cleanup.callback(process.join)
            cleanup.callback(process.kill)
        yield lambda: sum(counter.value for counter in counters)


@contextmanager
def polling(enabled: bool) -> Iterator[None]:
    """Decide for the private farms that are started meanwhile."""
    with mock.patch.dict(os.environ, {VARIABLE: "0"}):
        if enabled:
            del os.environ[VARIABLE]
        yield


def measure(row: str, settings: Settings) -> Row:
    from bench.policy import Policy

    case = ROWS[row]
    workload = Workload("HalfCheetah-v5", case.count)
    with ExitStack() as stack:
        work_done = stack.enter_context(neighbours(case.neighbours))
        act = Policy(workload, case.width, case.threads).act

        def trial(runner: Runner) -> tuple[float, float]:
            before, start = work_done(), time.perf_counter()
            rate = runner(settings.round_seconds * STRETCH)
            return rate, (work_done() - before) / (time.perf_counter() - start)

        trials = {}
        for label, enabled in ("polling off", False), ("polling on", True):
            with polling(enabled):
                pool = stack.enter_context(envfarm_pool(workload, settings, envs_per_worker="auto"))
            trials[label] = functools.partial(trial, pool.collector(act))
        units = ["steps/s", "neighbours' loops/s"] if case.neighbours else ["steps/s"]
        return take_turns(trials, settings, units)
