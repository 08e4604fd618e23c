"""Digests of modules' globals, which are equal for two imports that gave the same values.

They rest on hash(), so they can be compared only between a process and its forks.
"""

import enum
import io
import itertools
import logging
import random
import sys
import types
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.utils import EzPickle

from envfarm._trainer.lost_state import origins

_DEEPEST = 24
_MOST_OBJECTS = 100_000  # Of one global.
_MOST_BYTES = 64 << 20  # Of one array.
_SCALARS = {int, float, complex, bool, type(None)}
_GENERATORS = random.Random, np.random.Generator, np.random.RandomState
_GLOBAL_GENERATORS = vars(random)["_inst"], vars(np.random.mtrand)["_rand"]
# Python and pickle add these to a class when it is first used.
_ADDED_BY_USE = {"__slotnames__", "__annotations__", "_abc_impl", "_value2member_map_"}


class Digest(NamedTuple):
    values: int
    generators: tuple[int, ...]
    """The states of random generators are kept apart, since unseeded ones never agree."""


def _is_cache(name: object) -> bool:
    """A space makes its generator when it is first sampled."""
    return isinstance(name, str) and (name == "_np_random" or name.lower().endswith("cache"))


class _Hasher:
    def __init__(self) -> None:
        self.generators: list[int] = []
        self._open: set[int] = set()
        self._left = _MOST_OBJECTS

    def of(self, value: Any) -> int:
        kind = type(value)
        self._left -= 1
        if kind in _SCALARS:
            return hash(hex(value) if kind is int else repr(value))
        if kind in (str, bytes):
            return hash(value)
        if id(value) in self._open or len(self._open) > _DEEPEST or self._left < 0:
            return 0
        self._open.add(id(value))
        try:
            parts = itertools.islice(self._parts(value), _MOST_OBJECTS)
            digest = hash((kind.__qualname__, *map(self.of, parts)))
        except Exception:  # The object's own code has failed, as it will in the other import.
            digest = hash(kind.__qualname__)
        self._open.remove(id(value))
        if issubclass(kind, _GENERATORS):
            self.generators.append(digest)
            return 0
        return digest

    def _parts(self, value: Any) -> Iterable[object]:
        kind = type(value)
        if kind in (list, tuple):
            return len(value), *value[:_MOST_OBJECTS]
        if value is gymnasium.registry:  # It travels with the factories.
            return ()
        if kind is dict:
            items = itertools.islice(value.items(), _MOST_OBJECTS)
            return [part for item in items if not _is_cache(item[0]) for part in item]
        if kind in (set, frozenset):
            return sorted(map(self.of, value))
        if issubclass(kind, np.ndarray) and not value.dtype.hasobject:
            if issubclass(kind, np.memmap):
                return value.filename, value.shape
            content = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
            return value.dtype.str, value.shape, zlib.crc32(content[:_MOST_BYTES].data)
        named = _parts_of_code(value)
        return _parts_of_object(value) if named is None else named


def _parts_of_code(value: Any) -> Iterable[object] | None:
    kind = type(value)
    if kind is types.FunctionType:
        return value.__code__, value.__defaults__, value.__kwdefaults__, value.__closure__
    if kind is types.CodeType:
        return value.co_code, value.co_names, value.co_consts
    if kind is types.CellType:
        return [value.cell_contents]
    if kind in (staticmethod, classmethod):
        return [value.__func__]
    if kind is property:
        return value.fget, value.fset
    if issubclass(kind, type):
        return origins.module_of(value), value.__qualname__
    if issubclass(kind, types.ModuleType):
        return [origins.namespace_of(value).get("__name__")]
    return None


def _parts_of_object(value: Any) -> Iterable[object]:
    kind = type(value)
    if issubclass(kind, logging.Logger | io.IOBase) or any(value is x for x in _GLOBAL_GENERATORS):
        return ()
    if origins.module_of(kind).startswith("multiprocessing."):
        return [id(value)]  # Another import's queue or lock is not shared with the trainer.
    if (torch := sys.modules.get("torch")) and issubclass(kind, torch.Tensor):
        return [id(value) if value.is_shared() else value.detach().numpy()]
    if issubclass(kind, enum.Enum):
        return value.name, value.value
    if issubclass(kind, EzPickle):
        return [vars(value)]
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:
        return [vars(value)]
    if isinstance(reduced, str):
        return [reduced]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced[1:]]


def _entries(path: str, value: Any) -> Iterator[tuple[str, object]]:
    """The value, and each attribute of a class that the module defines."""
    yield path, value
    if issubclass(type(value), type) and f"{origins.module_of(value)}.{value.__qualname__}" == path:
        for name, attribute in list(vars(value).items()):
            if name not in _ADDED_BY_USE and not _is_cache(name):
                yield from _entries(f"{path}.{name}", attribute)


def of_globals(wanted: Mapping[str, Iterable[str]]) -> dict[str, Digest]:
    """A digest for each of these modules' names that exists, by its dotted path."""
    digests = {}
    for module, names in wanted.items():
        namespace = origins.namespace_of(sys.modules.get(module))
        for name in names:
            value = namespace.get(name)
            # A package gains an attribute whenever one of its modules is imported.
            is_submodule = value is not None and value is sys.modules.get(f"{module}.{name}")
            if name not in namespace or is_submodule or _is_cache(name):
                continue
            for path, each in _entries(f"{module}.{name}", value):
                hasher = _Hasher()
                digests[path] = Digest(hasher.of(each), tuple(hasher.generators))
    return digests
