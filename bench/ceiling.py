"""The most that the CPUs allow: a process on each steps its share of the envs, and tells nobody."""

import contextlib
import multiprocessing
import os
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any

import gymnasium as gym

from bench.paired import SEED, Runner
from bench.workload import Workload


def step_share(workload: Workload, share: slice, pipe: Connection, parents_end: Connection) -> None:
    parents_end.close()
    indices = range(workload.count)[share]
    envs = [gym.make(workload.env) for _ in indices]
    for index, env in zip(indices, envs, strict=True):
        env.reset(seed=SEED + index)
    ended = [False] * len(envs)

    def step(actions: Any) -> None:
        for place, action in enumerate(actions[share]):
            if ended[place]:  # As in Gymnasium's vector envs, a reset takes the place of a step.
                envs[place].reset()
                ended[place] = False
            else:
                _, _, terminated, truncated, _ = envs[place].step(action)
                ended[place] = terminated or truncated

    run = workload.runner(step)
    with contextlib.suppress(EOFError):
        while True:
            pipe.send(run(pipe.recv()) * len(envs) / workload.count)


@contextlib.contextmanager
def ceiling(workload: Workload) -> Iterator[Runner]:
    context = multiprocessing.get_context("fork")
    count = min(len(os.sched_getaffinity(0)), workload.count)
    pipes: list[Connection] = []

    def run(seconds: float) -> float:
        for pipe in pipes:
            pipe.send(seconds)
        return float(sum(pipe.recv() for pipe in pipes))

    with contextlib.ExitStack() as cleanup:
        for first in range(count):
            ours, theirs = context.Pipe()
            share = slice(first, None, count)
            process = context.Process(target=step_share, args=(workload, share, theirs, ours))
            process.start()
            theirs.close()
            cleanup.callback(process.join)
            cleanup.callback(process.kill)
            pipes.append(cleanup.enter_context(ours))
        yield run
