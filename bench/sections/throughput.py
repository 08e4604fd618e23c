"""Env steps per second in lock step, and as a multiple of AsyncVectorEnv's.

SubprocVecEnv resets an env within the step that ends its episode. For the others that reset takes
the next step's place and counts as one, which is about 1 step in 23 on CartPole and Humanoid.
"""

from contextlib import ExitStack, closing

from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from bench.ceiling import ceiling
from bench.farms import serve
from bench.paired import Row, Settings, compare
from bench.subproc import subproc_vec_env
from bench.workload import Envs, Workload

ROWS = {
    "cartpole-8": Workload("CartPole-v1", 8),
    "cartpole-64": Workload("CartPole-v1", 64),
    "halfcheetah-8": Workload("HalfCheetah-v5", 8),
    "halfcheetah-64": Workload("HalfCheetah-v5", 64),
    "humanoid-8": Workload("Humanoid-v5", 8),
    "atari-8": Workload("ale_py:ALE/Tetris-v5", 8),
    "image-8": Workload("bench.envs:Image-v0", 8),
    "halfcheetah-8-unpacked": Workload("HalfCheetah-v5", 8, envs_per_worker=1),
}


def measure(row: str, settings: Settings) -> Row:
    workload = ROWS[row]
    with ExitStack() as stack:
        keep = stack.enter_context
        # Those that fork this process come first, while it has no farmer's threads.
        others = {
            "SubprocVecEnv": keep(subproc_vec_env(workload, settings)),
            "no communication": keep(ceiling(workload)),
        }
        systems: dict[str, Envs] = {
            "AsyncVectorEnv": keep(closing(AsyncVectorEnv(workload.env_fns))),
            "SyncVectorEnv": keep(closing(SyncVectorEnv(workload.env_fns))),
        }
        farm = keep(serve(workload.env, workload.count))
        systems["envfarm over TCP"] = keep(workload.on_envfarm(farms=[farm.address]))
        systems["envfarm, private farm"] = keep(workload.on_envfarm())
        return compare(workload.verified_runners(systems, settings) | others, settings)
