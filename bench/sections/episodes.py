"""Episodes as tasks of one asyncio loop, each in a Python worker of its own.

In the first three rows, 1,000 tasks each lease an env, wait for the others, and take 8 steps that
sleep for 1 s. The ideal rate is 1,000 steps a second. The env is a plain object in `listed` and
`local`. In `gymnasium` it comes from `gymnasium.make`, with spaces and wrappers, on a listed farm.
The trainer's threads, descriptors and loop lag are watched from opening the farmer to closing it.
Lag is how late a 5 ms timer runs, counting the turns that it misses. Memory is the PSS of the farm
and all its processes, after the steps.

In `queue`, tasks that all begin at once take turns at 100 slots, with `reuse=True`, for a reset
and a step of 10 ms. CPU time is for each task.

In `abandoned`, a farm has one slot. The time is from closing a handle whose step is still running
until the next env has been acquired.
"""

import asyncio
import contextlib
import functools
import math
import os
import time
from collections.abc import AsyncIterator, Callable

import gymnasium
import numpy as np

from bench.envs import SlowTool
from bench.farms import serve
from bench.paired import Figure, Row, Settings, take_turns
from bench.processes import cpu_seconds, mebibytes, tree
from bench.workload import require_equal
from envfarm import aio

GYMNASIUM_ENV = "bench.envs:Sleeper-v0"
PLAIN_ENV = "tool"
PLAIN_OFFER = "--factory", f"{PLAIN_ENV}=bench.envs:SlowTool"
EPISODES = 1000
STEPS = 8
STEP_SECONDS = 1.0
TICK_SECONDS = 0.005
SLOTS = 100
QUEUE_LENGTHS = 1000, 10_000
PATIENCE_SECONDS = 100
ROWS = "listed", "local", "gymnasium", "queue", "abandoned"

Source = str | type[SlowTool]


class Monitor:
    """The loop's lag, and the most threads and descriptors that this process has had."""

    def __init__(self) -> None:
        self.lags: list[float] = []
        self.threads = self.descriptors = 0
        self._due = time.perf_counter()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._due = time.perf_counter()
        task = asyncio.create_task(self._watch())
        try:
            yield
        finally:
            task.cancel()

    @contextlib.asynccontextmanager
    async def excused(self) -> AsyncIterator[None]:
        """For the benchmark's own blocking work."""
        yield
        self._due = time.perf_counter()

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(self._due - time.perf_counter())
            now = time.perf_counter()
            for _ in range(1 + math.floor((now - self._due) / TICK_SECONDS)):
                self.lags.append(now - self._due)
                self._due += TICK_SECONDS
            self.threads = max(self.threads, len(os.listdir("/proc/self/task")))
            self.descriptors = max(self.descriptors, len(os.listdir("/proc/self/fd")))


async def begin_episode(farmer: aio.Farmer, source: Source, seconds: float) -> aio.Env:
    env = await farmer.acquire(source, PATIENCE_SECONDS, env_kwargs={"seconds": seconds})
    await env.reset()
    return env


async def take_steps(env: aio.Env, steps: int) -> None:
    for step in range(1, steps + 1):
        require_equal(int((await env.step(0))[0]), step, "the env's count of its steps")


async def play_together(open_farmer: Callable[[], aio.Farmer], source: Source) -> Row:
    monitor = Monitor()
    async with monitor.running():
        start = time.perf_counter()
        async with open_farmer() as farmer:
            beginning = (begin_episode(farmer, source, STEP_SECONDS) for _ in range(EPISODES))
            envs = await asyncio.gather(*beginning)
            leased, used = time.perf_counter(), time.process_time()
            await asyncio.gather(*(take_steps(env, STEPS) for env in envs))
            share = STEPS * STEP_SECONDS / (time.perf_counter() - leased)
            cpu = (time.process_time() - used) / (EPISODES * STEPS)
            async with monitor.excused():
                memory = sum(mebibytes(pid, "Pss") for pid in tree(os.getpid())[1:])
    figures = {
        "share of the ideal rate": Figure([100 * share], "%"),
        "leasing all": Figure([1000 * (leased - start)], "ms"),
        "trainer's CPU for a step": Figure([1000 * cpu], "ms"),
        "loop lag, p99": Figure([1000 * float(np.percentile(monitor.lags, 99))], "ms"),
        "loop lag, longest": Figure([1000 * max(monitor.lags)], "ms"),
        "trainer's threads": Figure([monitor.threads], "at most"),
        "trainer's descriptors": Figure([monitor.descriptors], "at most"),
        "memory for each worker": Figure([memory / EPISODES], "MiB"),
    }
    return {label: [figure] for label, figure in figures.items()}


async def take_a_turn(farmer: aio.Farmer) -> None:
    async with farmer.acquire(
        PLAIN_ENV, PATIENCE_SECONDS, reuse=True, env_kwargs={"seconds": 0.01}
    ) as env:
        await env.reset()
        await take_steps(env, 1)


async def queue_up(farmer: aio.Farmer, tasks: int) -> None:
    await asyncio.gather(*(take_a_turn(farmer) for _ in range(tasks)))


def measure_queue(settings: Settings) -> Row:
    with serve("cartpole", SLOTS, *PLAIN_OFFER) as farm, asyncio.Runner() as runner:
        farmer = aio.Farmer([farm.address])

        def trial(tasks: int) -> list[float]:
            before = np.array([time.process_time(), cpu_seconds(farm.pid)])
            runner.run(queue_up(farmer, tasks))
            used = np.array([time.process_time(), cpu_seconds(farm.pid)]) - before
            return list(1e6 * used / tasks)

        trial(SLOTS)  # It starts the workers.
        trials = {f"{tasks:,} tasks": functools.partial(trial, tasks) for tasks in QUEUE_LENGTHS}
        units = "µs in the trainer", "µs in the farm"
        try:
            return take_turns(trials, settings.at_most(rounds=3), units, warm_up=0)
        finally:
            runner.run(farmer.close())


async def abandon_steps(address: str, rounds: int) -> Row:
    samples = []
    async with aio.Farmer([address]) as farmer:
        env = await begin_episode(farmer, PLAIN_ENV, PATIENCE_SECONDS)
        for _ in range(rounds):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(env.step(0), 0.05)
            start = time.perf_counter()
            await env.close()
            env = await begin_episode(farmer, PLAIN_ENV, PATIENCE_SECONDS)
            samples.append(1000 * (time.perf_counter() - start))
    return {"close to next env": [Figure(samples, "ms")]}


def forget_other_sections_ids() -> None:
    """A factory takes the trainer's registry along, and each worker would register these."""
    for name, spec in list(gymnasium.registry.items()):
        if str(spec.entry_point).startswith("bench.sections."):
            del gymnasium.registry[name]


def measure(row: str, settings: Settings) -> Row:
    if row == "queue":
        return measure_queue(settings)
    if row == "abandoned":
        with serve("cartpole", 1, *PLAIN_OFFER) as farm:
            return asyncio.run(abandon_steps(farm.address, settings.at_most(rounds=3).rounds))
    if row == "local":
        forget_other_sections_ids()
        return asyncio.run(play_together(lambda: aio.Farmer.local(EPISODES), SlowTool))
    source = GYMNASIUM_ENV if row == "gymnasium" else PLAIN_ENV
    with serve(GYMNASIUM_ENV, EPISODES, *PLAIN_OFFER) as farm:
        return asyncio.run(play_together(lambda: aio.Farmer([farm.address]), source))
