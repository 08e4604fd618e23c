"""Reinforcement-learning environments, leased from farms and stepped in batches."""

import importlib
from typing import TYPE_CHECKING, Any

from envfarm._placement import gpu, ports, slot
from envfarm.errors import (
    AccessDenied,
    ConfigError,
    EnvError,
    EnvFault,
    FarmError,
    FarmsFull,
    FarmTimeout,
    LeaseEnded,
    Unavailable,
    UsageError,
    raised_by_env,
)

if TYPE_CHECKING:
    from envfarm import aio as aio
    from envfarm import pettingzoo as pettingzoo
    from envfarm import ray as ray
    from envfarm import sb3 as sb3
    from envfarm import trl as trl
    from envfarm._trainer.env import FarmEnv
    from envfarm._trainer.farmer import Farmer
    from envfarm._trainer.handles.object_env import FarmObject
    from envfarm._trainer.options import VectorOptions
    from envfarm._trainer.state.checks import check
    from envfarm._trainer.state.snapshots import Snapshot
    from envfarm._trainer.vector import FarmVectorEnv, make_vec

__all__ = [
    "AccessDenied",
    "ConfigError",
    "EnvError",
    "EnvFault",
    "FarmEnv",
    "FarmError",
    "FarmObject",
    "FarmTimeout",
    "FarmVectorEnv",
    "Farmer",
    "FarmsFull",
    "LeaseEnded",
    "Snapshot",
    "Unavailable",
    "UsageError",
    "VectorOptions",
    "check",
    "gpu",
    "make_vec",
    "ports",
    "raised_by_env",
    "slot",
]

# Workers import this package too, and need none of the trainer's side.
_LOADED_ON_USE = {
    "FarmEnv": "env",
    "FarmObject": "handles.object_env",
    "FarmVectorEnv": "vector",
    "Farmer": "farmer",
    "Snapshot": "state.snapshots",
    "VectorOptions": "options",
    "check": "state.checks",
    "make_vec": "vector",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in ("aio", "pettingzoo", "ray", "sb3", "trl"):
            return importlib.import_module(f"envfarm.{name}")
        if name == "__version__":
            return importlib.import_module("envfarm._client").VERSION
        if name not in _LOADED_ON_USE:
            raise AttributeError(f"module 'envfarm' has no attribute {name!r}")
        return getattr(importlib.import_module(f"envfarm._trainer.{_LOADED_ON_USE[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
