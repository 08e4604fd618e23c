"""Episodes per second when each of 16 threads leases an env, plays one episode and releases it.

Actions are random, and episodes are cut off at 50 steps.
"""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any

import gymnasium as gym

import envfarm
from bench.farms import serve
from bench.paired import SEED, Row, Runner, Settings, compare
from bench.workload import Workload, require_equal

THREADS = 16
MAX_STEPS = 50
ROWS = {
    "cartpole": Workload("CartPole-v1", THREADS),
    "halfcheetah": Workload("HalfCheetah-v5", THREADS),
}


def play(env: gym.Env[Any, Any], workload: Workload, thread: int) -> float:
    """Play that thread's episode, close the env, and give the return."""
    total = 0.0
    with env:
        env.reset(seed=SEED + thread)
        for actions in itertools.islice(workload.actions, MAX_STEPS):
            _, reward, terminated, truncated, _ = env.step(actions[thread])
            total += float(reward)
            if terminated or truncated:
                break
    return total


def runner(farmer: envfarm.Farmer, workload: Workload, reuse: bool) -> Runner:
    expected = [play(gym.make(workload.env), workload, thread) for thread in range(THREADS)]

    def play_until(deadline: float, thread: int) -> int:
        count = 0
        while count == 0 or time.perf_counter() < deadline:
            total = play(farmer.acquire(workload.env, reuse=reuse), workload, thread)
            require_equal(total, expected[thread], f"the return in thread {thread}")
            count += 1
        return count

    def run(seconds: float) -> float:
        start = time.perf_counter()
        with ThreadPoolExecutor(THREADS) as pool:
            count = sum(pool.map(play_until, [start + seconds] * THREADS, range(THREADS)))
        return count / (time.perf_counter() - start)

    return run


def measure(row: str, settings: Settings) -> Row:
    workload = ROWS[row]
    with ExitStack() as stack:
        runners = {}
        for name, reuse in ("a new env each time", False), ("reuse=True", True):
            farm = stack.enter_context(serve(workload.env, THREADS))
            farmer = stack.enter_context(envfarm.Farmer([farm.address]))
            runners[name] = runner(farmer, workload, reuse)
        return compare(runners, settings, "episodes/s", stretch=3)
