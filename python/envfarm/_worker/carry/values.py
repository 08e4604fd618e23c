"""The kinds of value that an env's attributes hold, and what stands in for each in a digest."""

import contextlib
import enum
import functools
import io
import os
import pickle
import re
import sys
import tempfile
import time
import types
import weakref
import zlib
from collections import Counter, OrderedDict, defaultdict, deque
from pathlib import PosixPath
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from envfarm._codec.objects import type_name
from envfarm._worker.carry import streams
from envfarm._worker.carry.caching import cached

# No more of one attribute is ever looked at, in the units of _host.digest().
MOST_COMPARED = 64 << 20

MISSING: Any = object()
MAPPINGS = (dict, OrderedDict, defaultdict, Counter)
_SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes, PosixPath})
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8

# Their objects belong to a process, or draw on a screen. Each env has its own, and none is state.
_RESOURCE_MODULES = re.compile(
    r"_?(asyncio|concurrent|contextlib|ctypes|http|io|logging|mmap|multiprocessing|queue|re|select"
    r"|selectors|socket|sqlite3|ssl|subprocess|tempfile|thread|threading|weakref|csv|envfarm|glfw"
    r"|matplotlib|OpenGL|psutil|pygame|pyglet|requests|tqdm|zmq"
    r"|gymnasium\.envs\.mujoco\.mujoco_rendering)(\.|$)"
)
# A reset clears the first, and the start record has the second.
_SIMULATORS = ("MjData", "ALEInterface")
_PLACE_WORD = re.compile("p?pid|tid|fd|ports?|slot|gpu|device|host(name)?|addr(ess)?|url|[ug]uid")


def is_scalar(value: object) -> bool:
    return type(value) in _SCALARS or isinstance(value, np.number | np.bool_ | np.str_ | np.dtype)


@cached
def is_resource(kind: type) -> bool:
    return (
        kind.__name__ in _SIMULATORS
        or issubclass(kind, io.IOBase | np.memmap | memoryview | types.ModuleType)
        or any(_RESOURCE_MODULES.match(str(base.__module__)) for base in kind.__mro__)
    )


@cached
def is_simple(kind: type) -> bool:
    """Whether the instances of a class hold nothing but their attributes."""
    if kind is types.SimpleNamespace or type_name(kind) == "argparse.Namespace":
        return True
    bases = [base for base in kind.__mro__[:-1] if base.__module__ not in ("typing", "abc")]
    return (
        bool(bases)
        and all(base.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE for base in bases)
        and not any("__new__" in vars(base) for base in bases)
        and not any(hasattr(kind, name) for name in ("__del__", "__swig_destroy__", "thisown"))
        and str(kind.__module__).partition(".")[0] not in sys.stdlib_module_names
        and not issubclass(kind, gymnasium.Space | EnvSpec)
        and not is_resource(kind)
    )


@cached
def slots_of(kind: type) -> dict[str, Any]:
    return {
        name: member
        for base in kind.__mro__[:-1]
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType) and not name.startswith("__")
    }


def attributes_of(instance: object) -> dict[str, Any]:
    """Those of a simple object, in its slots too."""
    found = dict(getattr(instance, "__dict__", ()))
    for name, slot in slots_of(type(instance)).items():
        with contextlib.suppress(AttributeError):
            found[name] = slot.__get__(instance)
    return found


def array_library(value: Any) -> str | None:
    """Which other library's array this is, if NumPy can hold its elements."""
    torch, jax = sys.modules.get("torch"), sys.modules.get("jax")
    if torch is not None and type(value) in (torch.Tensor, torch.nn.Parameter):
        is_plain = value.is_cpu and value.layout == torch.strided and value.dtype != torch.bfloat16
        return "torch" if is_plain else None
    return "jax" if jax is not None and isinstance(value, jax.Array) else None


def as_numpy(library: str, array: Any) -> Any:
    return array.detach().numpy() if library == "torch" else np.asarray(array)


def parts_of(value: Any) -> Any:
    """The values that a container or a simple object holds, in a repeatable order."""
    if isinstance(value, list | tuple | deque):
        return value
    if isinstance(value, dict):
        return value.values()
    return attributes_of(value).values() if is_simple(type(value)) else ()


def hold(value: object) -> Any:
    """A weak reference if there can be one, so that what an env drops is still finalised."""
    try:
        return weakref.ref(value)
    except TypeError:
        return value


def follow(held: Any) -> Any:
    if type(held) is not weakref.ref:
        return held
    value = held()
    return MISSING if value is None else value


def contents(value: Any) -> Any:
    """Built-in values that change whenever this one does. MISSING if it is opaque."""
    kind = type(value)
    if generator := streams.kind_of(value):
        return streams.state_of(generator, value)
    if library := array_library(value):
        return as_numpy(library, value)
    if isinstance(value, np.ndarray) and not is_resource(kind):
        return [value.shape, list(value.flat) if value.dtype.hasobject else value.tobytes()]
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, list | tuple | deque | bytearray):
        return bytes(value) if isinstance(value, bytearray) else list(value)
    if is_scalar(value) or kind is range:
        return ascii(value)
    return attributes_of(value) if is_simple(kind) else MISSING


def is_opaque(value: object) -> bool:
    is_built_in = type(value) in (np.ndarray, list, tuple, dict, set, frozenset)
    return not (is_built_in or is_scalar(value)) and contents(value) is MISSING


class _Checksum:
    def __init__(self) -> None:
        self.value = self._size = 0

    def write(self, data: Any) -> None:
        view = memoryview(data)
        self._size += view.nbytes
        if self._size > MOST_COMPARED:
            raise OverflowError
        self.value = zlib.crc32(view if view.c_contiguous else view.tobytes(), self.value)


def _pickle_checksum(value: object) -> int | None:
    checksum = _Checksum()
    pickler = pickle.Pickler(checksum, 5)
    pickler.fast = True  # Without its memo, a pickle does not depend on which texts are shared.
    try:
        pickler.dump(value)
    except Exception:
        return None
    return checksum.value


def _cells(function: types.FunctionType) -> list[Any]:
    found = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):
            found.append(cell.cell_contents)
    return found


def opaque_contents(value: Any, deep: bool) -> Any:
    """As much as can be seen of a value that cannot be carried. It is never sent or unpickled.

    Only with `deep` is it pickled, which for a MuJoCo model takes megabytes.
    """
    if is_resource(type(value)) or isinstance(value, gymnasium.Space | EnvSpec):
        return None
    if isinstance(value, type):
        return value.__qualname__
    if isinstance(value, types.FunctionType):
        return [value.__qualname__, _cells(value)]
    if isinstance(value, types.MethodType | types.BuiltinMethodType):
        return [value.__name__, value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.GeneratorType):
        frame = value.gi_frame
        return frame and [frame.f_lasti, dict(frame.f_locals)]
    # Box2D's allocator keeps traces of past bodies, and they decide the order of later contacts.
    if type(value).__name__ == "b2World":
        return value.bodyCount
    return _pickle_checksum(value) if deep else None


def _words(name: str) -> list[str]:
    return name.lower().split("_")


def is_own_pid(name: str, value: object) -> bool:
    return type(value) is int and "pid" in _words(name) and value == os.getpid()


def is_handle(name: str, value: object) -> bool:
    """Whether a scalar seems to stand for a child, a descriptor, a port or a temporary file."""
    if isinstance(value, str | PosixPath):
        return str(value).startswith(f"{tempfile.gettempdir()}/")
    return type(value) is int and not {"pid", "fd", "port"}.isdisjoint(_words(name))


def is_local(name: str, value: object) -> bool:
    """Whether a scalar seems to say where or when its env was built, and so differs by right."""
    if any(map(_PLACE_WORD.fullmatch, _words(name))):
        return True
    if isinstance(value, str | PosixPath):
        text = str(value)
        return text.startswith("/") or tempfile.gettempdir() in text or _words(name)[-1] == "id"
    if type(value) is float and not value.is_integer():
        return any(0 <= clock() - value < 3600 for clock in (time.time, time.monotonic))
    if type(value) is int:
        return 0 <= time.time_ns() - value < 3600e9 or 0 <= time.time() - value < 3600
    return False
