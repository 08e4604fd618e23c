"""Runs factories where they are, in workers that descend from a fork of the trainer."""

import collections
import functools
import gc
import os
import pickle
import types
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import gymnasium

from envfarm._codec import pickling
from envfarm._trainer import ship_code
from envfarm._worker import inherited, shutdown, source

_MOST_OBJECTS = 20_000  # How far factories are searched for env ids.
_MOST_ITEMS = 500


def _parts(value: object) -> Iterable[object]:
    if isinstance(value, types.FunctionType):
        named = (value.__globals__.get(name) for name in value.__code__.co_names)
        return value.__code__, value.__closure__, value.__defaults__, value.__kwdefaults__, *named
    if isinstance(value, types.CodeType):
        return value.co_consts
    if isinstance(value, type | types.ModuleType):
        return ()
    if type(value) in (list, tuple, dict, set) and len(value) > _MOST_ITEMS:  # type: ignore[arg-type]
        return ()
    return gc.get_referents(value)[:_MOST_ITEMS]


def _likely_modules(factories: Sequence[object]) -> list[str]:
    """The modules of the envs that the factories name. They are imported once for all."""
    modules: set[str] = set()
    seen: dict[int, object] = {}
    queue = collections.deque(factories)
    while queue and len(seen) < _MOST_OBJECTS:
        if id(value := queue.popleft()) in seen:
            continue
        seen[id(value)] = value
        if type(value) is not str:
            queue.extend(_parts(value))
            continue
        module, env_id = ship_code.split_id(value)
        entry_point = getattr(gymnasium.registry.get(env_id), "entry_point", None)
        modules.update([module] if module else [])
        modules.update([entry_point.partition(":")[0]] if isinstance(entry_point, str) else [])
    return ship_code.safe_to_preload(modules)


def _likeness(value: object) -> Hashable:
    """Equal for two factories that run the same code on the same objects."""
    if type(value) is functools.partial:
        keywords = tuple((name, _likeness(each)) for name, each in value.keywords.items())
        return _likeness(value.func), tuple(map(_likeness, value.args)), keywords
    if isinstance(value, types.FunctionType):
        cells = (each for cell in value.__closure__ or () for each in gc.get_referents(cell))
        held = *cells, *(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()
        return id(value.__code__), id(value.__globals__), tuple(map(id, held))
    return id(value)


def indices_of(factories: Sequence[Callable[[], Any]], has_spares: bool) -> Sequence[int]:
    """The index by which each env names its factory."""
    if has_spares and len(set(map(_likeness, factories))) == 1:
        return [0] * len(factories)  # A spare must be able to take the place of any env.
    return range(len(factories))


def by_index(factories: Sequence[Callable[[], Any]], has_spares: bool) -> ship_code.ShippedCode:
    """Code that names each factory by its index."""
    indices = indices_of(factories, has_spares)
    codes = tuple(pickle.dumps(functools.partial(inherited.make, index)) for index in indices)
    return ship_code.ShippedCode(codes, _likely_modules(factories), inherited=factories)


def prepare_fork(code: ship_code.ShippedCode) -> Callable[[int, int, int, int], object]:
    """Call this just before the fork. It returns what the fork is to run."""
    # Importing after the fork would leave the trainer with its own copy of many pages.
    loaded = source.load("code", "", code.modules)
    classes = pickling.track_local_classes()
    inherited.prepare_trainer()
    shutdown.flush()  # Or each worker would print the trainer's pending output again.
    return functools.partial(
        inherited.run_template, code.inherited, loaded, classes, code.reseeds, os.getpid()
    )
