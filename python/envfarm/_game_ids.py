"""The ids of PettingZoo's registry, which are written [MODULE:]aec/ID or [MODULE:]parallel/ID."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import gymnasium


def is_game_id(name: str) -> bool:
    env_id = name.rpartition(":")[2]
    return env_id.startswith(("aec/", "parallel/")) and env_id not in gymnasium.registry


def factory_of(name: str) -> Callable[..., Any]:
    """Imports the module that registers the game, and the game's own. It makes no game."""
    module, _, env_id = name.rpartition(":")
    if module:
        importlib.import_module(module)
    pettingzoo = importlib.import_module("pettingzoo")
    kind, _, game_id = env_id.partition("/")
    spec = pettingzoo.spec(kind, game_id)
    if isinstance(spec.entry_point, str):
        importlib.import_module(spec.entry_point.partition(":")[0])
    return functools.partial(pettingzoo.make, kind, spec)
