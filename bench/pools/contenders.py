"""Who takes part in the whole loop, and with which settings."""

import importlib.util
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from typing import Any

import envfarm
from bench.paired import Settings
from bench.pools import peers
from bench.pools.pool import CPUS, Pool, even_workers, vector_pool
from bench.pools.yardstick import yardstick
from bench.workload import Workload

SYNC, YARDSTICK = "SyncVectorEnv", "yardstick"
DEFAULT, AUTO = "envfarm, no options", 'envfarm, "auto"'


@dataclass(frozen=True)
class Contender:
    label: str
    start: Callable[..., AbstractContextManager[Pool]]  # Takes the workload, settings and options.
    options: Sequence[dict[str, Any]] = ({},)  # The fastest of these is the one that is measured.
    module: str = "envfarm"  # It is left out unless this is installed.


@contextmanager
def envfarm_pool(workload: Workload, settings: Settings, **options: Any) -> Iterator[Pool]:
    with closing(envfarm.FarmVectorEnv(workload.env_fns, **options)) as envs:
        workload.verify({"envfarm": envs}, settings)
        yield vector_pool(envs)


def contenders(count: int) -> dict[str, Contender]:
    """By their names for `--only`. Those that fork come before those that start threads."""
    # A pool may do best with every CPU, or with one left to the trainer.
    sizes = sorted({even_workers(count, CPUS - 1), even_workers(count, CPUS)})
    workers, threads = ([{name: size} for size in sizes] for name in ("workers", "threads"))
    return {
        "sync": Contender(SYNC, peers.gymnasium_pool, [{"parallel": False}]),
        "async": Contender("AsyncVectorEnv", peers.gymnasium_pool, [{"parallel": True}]),
        "dummy": Contender("DummyVecEnv", peers.sb3_pool, [{"parallel": False}]),
        "subproc": Contender("SubprocVecEnv", peers.sb3_pool, [{"parallel": True}]),
        "torchrl": Contender("TorchRL", peers.torchrl_pool, workers, "torchrl"),
        "pufferlib": Contender("pufferlib-core", peers.pufferlib_pool, workers, "pufferlib"),
        "yardstick": Contender(YARDSTICK, yardstick),
        "envpool": Contender("EnvPool", peers.envpool_pool, threads, "envpool"),
        "default": Contender(DEFAULT, envfarm_pool),
        "auto": Contender(AUTO, envfarm_pool, [{"envs_per_worker": "auto"}]),
    }


NAMES = list(contenders(1))


def chosen_contenders(count: int, settings: Settings) -> Iterator[Contender]:
    for name, contender in contenders(count).items():
        if settings.only and name not in settings.only.split(","):
            continue
        if importlib.util.find_spec(contender.module):
            yield contender
        else:
            print(f"\n{contender.label} is left out: it is not installed.", flush=True)
