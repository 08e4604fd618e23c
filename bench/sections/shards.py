"""Env steps per second of vector envs hosted as shards of a private farm, stepped back to back.

EnvPool and ale-py run in the trainer with their default threads, and on the farm as a shard of one
thread for each CPU. ale-py plays Tetris with its default preprocessing. The last row has
Gymnasium's NumPy port of CartPole, against as many single envs. All that envfarm gives is first
compared with the same envs in the trainer's process, apart from the shards' infos.
"""

import functools
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from typing import Any

import gymnasium as gym
import numpy as np

import envfarm
from bench.envpool_ports import make_port
from bench.paired import SEED, Row, Settings, compare
from bench.pools.pool import CPUS, shares
from bench.workload import Envs, Workload, require_equal

ROWS = {
    "halfcheetah-64": Workload("HalfCheetah-v5", 64),
    "atari-16": Workload("ale_py:ALE/Tetris-v5", 16),
    "cartpole-1024": Workload("CartPole-v1", 1024),
}
VERIFIED_STEPS = 50
ENTRY_POINT = "vector_entry_point"


def make_envpool(env: str, share: slice, threads: int) -> Any:
    return make_port(env, share.stop - share.start, SEED + share.start, num_threads=threads)


def make_atari(env: str, share: slice, threads: int) -> Any:
    return gym.make_vec(env, share.stop - share.start, ENTRY_POINT, num_threads=threads)


def joined(results: Sequence[Any]) -> tuple[Any, ...]:
    """Join the shards' results, without their infos."""
    *arrays, _ = zip(*results, strict=True)
    return tuple(map(np.concatenate, arrays))


def verify(
    envs: Envs,
    makers: Sequence[Callable[[], Any]],
    workload: Workload,
    settings: Settings,
) -> None:
    """Check hosted shards against the same shards in this process."""
    with ExitStack() as stack:
        shards = [stack.enter_context(closing(make())) for make in makers]
        parts = list(zip(shards, shares(workload.count, len(shards)), strict=True))
        expected = joined([shard.reset(seed=SEED + share.start) for shard, share in parts])
        require_equal(envs.reset(seed=SEED)[:-1], expected, "the shards, at the reset")
        for number, actions in enumerate(workload.verified_actions(settings)):
            expected = joined([shard.step(actions[share]) for shard, share in parts])
            require_equal(envs.step(actions)[:-1], expected, f"the shards, at step {number}")


def against_own_threads(
    label: str, make: Callable[[str, slice, int], Any], workload: Workload, settings: Settings
) -> Row:
    parts = shares(workload.count, CPUS)
    makers = [functools.partial(make, workload.env, share, 1) for share in parts]
    with (
        closing(make(workload.env, slice(0, workload.count), 0)) as own,
        closing(envfarm.FarmVectorEnv.from_vectors(makers)) as hosted,
    ):
        verify(hosted, makers, workload, settings)
        own.reset(seed=SEED)
        systems = {label: own, "envfarm, from_vectors": hosted}
        return compare(
            {name: workload.runner(envs.step) for name, envs in systems.items()}, settings
        )


def against_single_envs(workload: Workload, settings: Settings) -> Row:
    env, count = workload.env, workload.count
    hosted: Any = envfarm.make_vec(env, count, vectorization_mode=ENTRY_POINT)
    with closing(hosted), workload.on_envfarm() as single:
        makers = [
            functools.partial(gym.make_vec, env, len(rows), ENTRY_POINT) for rows in hosted.shards
        ]
        verify(hosted, makers, workload, settings)
        runners = workload.verified_runners({'envfarm, "auto"': single}, settings)
        return compare(
            runners | {f"envfarm, {ENTRY_POINT}": workload.runner(hosted.step)}, settings
        )


def measure(row: str, settings: Settings) -> Row:
    workload, settings = ROWS[row], settings.at_most(verified_steps=VERIFIED_STEPS)
    if row == "halfcheetah-64":
        return against_own_threads("EnvPool", make_envpool, workload, settings)
    if row == "atari-16":
        return against_own_threads("ale-py", make_atari, workload, settings)
    return against_single_envs(workload, settings)
