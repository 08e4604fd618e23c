"""Env steps per second in lock step, and as a multiple of AsyncVectorEnv's. Steps follow one
another at once, with no policy between them. The Atari game is Tetris.

The reset after an episode takes the next step's place and counts as one, which is about 1 step in
23 on CartPole and Humanoid.

Ray has an actor for each CPU, with a share of the envs each. EnvPool runs its own C++ ports in the
trainer's process: they draw other random numbers and give other infos, so its results alone are not
verified. Its Atari frames are of full size and in colour, but channels first, and each is the
maximum of two.
"""

import functools
import importlib.util
from contextlib import ExitStack, closing
from typing import Any

from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from bench.ceiling import ceiling
from bench.envpool_ports import PORTS, envpool_port
from bench.farms import serve
from bench.isolated import section_scope
from bench.network import is_isolated
from bench.paired import Row, Settings, compare
from bench.ray_actors import RayVectorEnv, local_ray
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


@functools.cache
def shared_ray() -> Any:
    """Started once for all rows. None where Ray cannot run."""
    if importlib.util.find_spec("ray") and is_isolated():
        return section_scope.enter_context(local_ray())
    print("\nRay is left out: it must be installed, and have a network namespace.", flush=True)
    return None


@functools.cache
def has_envpool() -> bool:
    if importlib.util.find_spec("envpool"):
        return True
    print("\nEnvPool is left out: it is not installed.", flush=True)
    return False


def measure(row: str, settings: Settings) -> Row:
    workload = ROWS[row]
    with ExitStack() as stack:
        keep = stack.enter_context
        # Those that fork this process come first, while it has no farmer's threads.
        others = {"no communication": keep(ceiling(workload))}
        systems: dict[str, Envs] = {
            "AsyncVectorEnv": keep(closing(AsyncVectorEnv(workload.env_fns))),
            "SyncVectorEnv": keep(closing(SyncVectorEnv(workload.env_fns))),
        }
        if workload.envs_per_worker == "auto":  # These two put many envs in a process.
            if ray := shared_ray():
                systems["Ray"] = keep(closing(RayVectorEnv(ray, workload)))
            if workload.env in PORTS and has_envpool():
                others["EnvPool"] = keep(envpool_port(workload))
        farm = keep(serve(workload.env, workload.count))
        ours = {
            "envfarm over TCP": keep(workload.on_envfarm(farms=[farm.address])),
            "envfarm, private farm": keep(workload.on_envfarm()),
        }
        figures = compare(workload.verified_runners(systems | ours, settings) | others, settings)

    if "Ray" in figures:
        for name in ours:
            figures[name].append(figures[name][0].over(figures["Ray"][0], "x Ray"))
    return figures
