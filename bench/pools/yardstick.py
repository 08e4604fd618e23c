"""What is left of a step when nothing relays it, with every env still in another process.

A worker for each CPU shares memory with the trainer. All but one poll through the policy's turn.
The last sleeps, and so wakes on the trainer's core. Only actions and observations are passed: there
are no rewards, flags, infos, checks or deadlines, so nobody could train on it.
"""

import math
import mmap
import multiprocessing
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import SyncVectorEnv

from bench.envs import Array
from bench.paired import SEED, Settings
from bench.pools.pool import CPUS, Pool, shares
from bench.workload import Workload

# This is shorter than a turn's lead-in, so polling has ended before another pool is timed.
POLL_SECONDS = 0.003
FORK = multiprocessing.get_context("fork")


def shared_rows(space: gym.Space[Any], count: int) -> Array:
    shape, dtype = (count, *(space.shape or ())), np.dtype(space.dtype)
    return np.ndarray(shape, dtype, mmap.mmap(-1, math.prod(shape) * dtype.itemsize))


class Worker:
    def __init__(self, polls: bool) -> None:
        self.polls = polls
        self.requested, self.answered = FORK.Semaphore(0), FORK.Semaphore(0)

    def serve(self, env_fns: list[Any], seed: int, actions: Array, observations: Array) -> None:
        # Under this policy, a worker that wakes does not preempt the trainer that woke it.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        envs = SyncVectorEnv(env_fns, copy=False)
        observations[:] = envs.reset(seed=seed)[0]
        while True:
            self.answered.release()
            self._await_request()
            observations[:] = envs.step(actions.copy())[0]

    def _await_request(self) -> None:
        end = time.perf_counter() + POLL_SECONDS
        while self.polls and time.perf_counter() < end:
            if self.requested.acquire(False):
                return
        self.requested.acquire()


@contextmanager
def yardstick(workload: Workload, settings: Settings) -> Iterator[Pool]:
    with gym.make(workload.env) as env:
        actions = shared_rows(env.action_space, workload.count)
        observations = shared_rows(env.observation_space, workload.count)
    parts = shares(workload.count, CPUS)
    workers = [Worker(polls=part != parts[-1]) for part in parts]
    *pollers, sleeper = workers

    def step(chosen: Array) -> Array:
        actions[:] = chosen
        for worker in workers:
            worker.requested.release()
        sleeper.answered.acquire()
        for worker in pollers:
            while not worker.answered.acquire(False):
                pass
        return observations.copy()

    with ExitStack() as cleanup:
        for worker, part in zip(workers, parts, strict=True):
            share = workload.env_fns[part], SEED + part.start, actions[part], observations[part]
            process = FORK.Process(target=worker.serve, args=share)
            process.start()
            cleanup.callback(process.join)
            cleanup.callback(process.kill)
        for worker in workers:
            worker.answered.acquire()
        yield Pool(observations.copy(), step).verify(workload, settings)
