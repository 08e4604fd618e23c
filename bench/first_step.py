"""`python -m bench.first_step ENV COUNT SYSTEM` takes a step, prints a digest of it, and waits.

SYSTEM is "sync", "async", or envfarm's `envs_per_worker`. Each imports only what it needs.
"""

import functools
import sys
import zlib
from contextlib import closing
from typing import Any

import gymnasium as gym


def make(env: str, count: int, system: str) -> gym.vector.VectorEnv[Any, Any, Any]:
    env_fns = [functools.partial(gym.make, env)] * count
    if system == "sync":
        return gym.vector.SyncVectorEnv(env_fns)
    if system == "async":
        return gym.vector.AsyncVectorEnv(env_fns)
    import envfarm

    return envfarm.make_vec(env, count, envs_per_worker="auto" if system == "auto" else int(system))


if __name__ == "__main__":
    with closing(make(sys.argv[1], int(sys.argv[2]), sys.argv[3])) as envs:
        envs.reset(seed=0)
        envs.action_space.seed(0)
        print("digest", zlib.crc32(envs.step(envs.action_space.sample())[0]), flush=True)
        sys.stdin.read()
