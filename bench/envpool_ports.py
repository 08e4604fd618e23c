"""EnvPool, which steps C++ ports of the envs in threads of the trainer.

Its ports draw other random numbers than Gymnasium's envs, so their results cannot be verified
against SyncVectorEnv's. Only the sizes of observations are.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import gymnasium as gym
import numpy as np

from bench.paired import SEED, Runner
from bench.workload import Workload, require_equal

# As near as its Atari comes to ALE's defaults: whole colour frames, unstacked, and sticky actions.
RAW_ATARI = {
    "img_height": 210,
    "img_width": 160,
    "gray_scale": False,
    "stack_num": 1,
    "frame_skip": 4,
    "noop_max": 1,
    "use_fire_reset": False,
    "repeat_action_probability": 0.25,
}
PORTS: dict[str, tuple[str, dict[str, Any]]] = {
    "CartPole-v1": ("CartPole-v1", {}),
    "HalfCheetah-v5": ("HalfCheetah-v5", {}),
    "Humanoid-v5": ("Humanoid-v5", {}),
    "ale_py:ALE/Tetris-v5": ("Tetris-v5", RAW_ATARI),
}


def make_port(env: str, count: int, seed: int = SEED, **options: Any) -> Any:
    import envpool

    name, defaults = PORTS[env]
    return envpool.make_gymnasium(name, num_envs=count, seed=seed, **defaults, **options)


@contextmanager
def checked_port(workload: Workload, **options: Any) -> Iterator[Any]:
    with gym.make(workload.env) as original:
        expected = original.reset(seed=SEED)[0]
    with closing(make_port(workload.env, workload.count, **options)) as envs:
        envs.reset()
        observations = np.asarray(envs.step(workload.actions[0])[0])
        require_equal(
            (observations.size, observations.dtype.name),
            (expected.size * workload.count, expected.dtype.name),
            "the size and dtype of EnvPool's observations",
        )
        yield envs


@contextmanager
def envpool_port(workload: Workload) -> Iterator[Runner]:
    with checked_port(workload) as envs:
        yield workload.runner(envs.step)
