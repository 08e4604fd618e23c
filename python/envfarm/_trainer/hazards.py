"""Recognises the objects that a pickle takes without complaint, but does not bring across whole."""

import io
import itertools
import multiprocessing
import sys
from collections.abc import Iterable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils import EzPickle

from envfarm._codec.arrays import is_in_shared_memory
from envfarm._codec.objects import type_name

_PICKLE_HOOKS = "__reduce__", "__reduce_ex__", "__getstate__"


def _is_a(value: object, module: str, name: str) -> bool:
    """Like isinstance(), for a class whose module is not worth importing."""
    kind = getattr(sys.modules.get(module), name, None)
    return isinstance(kind, type) and issubclass(type(value), kind)


def _pickles_its_own_way(kind: type) -> bool:
    return any(getattr(kind, hook) is not getattr(object, hook) for hook in _PICKLE_HOOKS)


def _loss(value: Any, same_host: bool) -> str | None:
    kind = type(value)
    if issubclass(kind, EzPickle):
        return "which a pickle builds anew from its arguments, without any later change"
    if issubclass(kind, gymnasium.Env) and _pickles_its_own_way(kind):
        return "whose class chooses which parts of it a pickle keeps"
    if (issubclass(kind, np.ndarray) and is_in_shared_memory(value)) or (
        _is_a(value, "torch", "Tensor")
        and value.is_cpu
        and not value.is_sparse
        and value.is_shared()
    ):
        return "which is in shared memory, and of which a pickle makes a copy that never changes"
    if _is_a(value, "multiprocessing.connection", "Connection"):
        return "whose descriptor a pickle leaves behind"
    if issubclass(kind, io.TextIOWrapper) and value not in (sys.stdout, sys.stderr):
        return "an open file, which a pickle turns into a copy of its text"
    if _is_a(value, "multiprocessing.shared_memory", "SharedMemory"):
        return "which a pickle only names, for each worker to open and in the end remove"
    if _is_a(value, "multiprocessing.managers", "BaseProxy") and not (
        same_host and value._authkey == multiprocessing.current_process().authkey
    ):
        return "a manager's proxy, whose key a pickle leaves behind"
    return None


def of_object(value: object, same_host: bool) -> str | None:
    """Names the object and what a pickle does to it. None if it travels well."""
    loss = _loss(value, same_host)
    return loss and f"an object of type {type_name(type(value))}, {loss}"


def of_arrays(arrays: Iterable[np.ndarray[Any, Any]]) -> str | None:
    """The same for all the distinct arrays of one pickle, of which some may be views of others."""
    ordered = sorted(arrays, key=lambda array: array.ctypes.data)
    for first, second in itertools.pairwise(ordered):
        if (first.flags.writeable or second.flags.writeable) and np.shares_memory(first, second):
            return "an array and a view of it, which a pickle turns into separate copies"
    return None


def _can_be_found(name: str) -> bool:
    loaded = getattr(sys.modules.get(name), "__spec__", None)
    for finder in sys.meta_path:
        if hasattr(finder, "find_spec") and (found := finder.find_spec(name, None)):
            return loaded is None or found.origin == loaded.origin
    return False


def of_module(name: str) -> str | None:
    """The same for a module that a pickle names, and so leaves to the worker to import."""
    if name not in sys.modules or _can_be_found(name.partition(".")[0]):
        return None
    return f"the module {name}, which was not imported from sys.path, so a worker cannot import it"
