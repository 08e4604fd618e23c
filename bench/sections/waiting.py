"""From one trainer's release of the only slot until a waiting trainer holds its new env."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import envfarm
from bench.farms import serve
from bench.paired import SEED, Row, Settings, latency

ROWS = ("cartpole",)


def measure(row: str, settings: Settings) -> Row:
    pauses = random.Random(SEED)
    with (
        serve(row, capacity=1) as farm,
        envfarm.Farmer([farm.address]) as holder,
        envfarm.Farmer([farm.address]) as waiter,
        ThreadPoolExecutor(1) as thread,
    ):

        def wait_for_the_slot() -> float:
            with closing(waiter.acquire(row, timeout=30)):
                return time.perf_counter()

        def trial() -> float:
            with holder.acquire(row, timeout=30):
                granted = thread.submit(wait_for_the_slot)
                # Long enough to join the queue, and uneven, so as to keep time with no timer.
                time.sleep(pauses.uniform(0.1, 0.2))
                if granted.done():
                    granted.result()
                    raise AssertionError("the waiter was granted a slot that was not free")
                released = time.perf_counter()
            return granted.result() - released

        return {"release to grant": latency(trial, settings)}
