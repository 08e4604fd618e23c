"""The kinds of value that an env's attributes hold, and what stands in for each in a digest."""

import contextlib
import copyreg
import datetime
import enum
import functools
import io
import itertools
import os
import pickle
import re
import sys
import tempfile
import time
import types
import uuid
import weakref
import zlib
from collections import Counter, OrderedDict, defaultdict, deque
from pathlib import PosixPath
from typing import Any, NamedTuple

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
SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes, PosixPath})
_NUMPY_SCALARS = np.number, np.bool_, np.str_, np.bytes_, np.datetime64
_SIGNS_OF_MORE = frozenset({"__new__", "__class__", "__del__", "__swig_destroy__", "thisown"})
_CONTAINERS = OrderedDict, dict, list, tuple, deque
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


def is_a(value: object, kinds: Any) -> bool:
    """As `isinstance`, but without asking the value, as a proxy or a mock may lie or raise."""
    return issubclass(type(value), kinds)


def is_scalar(value: Any) -> bool:
    kind = type(value)
    if kind in SCALARS or issubclass(kind, _NUMPY_SCALARS):
        return True
    return issubclass(kind, np.dtype) and value.kind in "biufc"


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
        and all(_SIGNS_OF_MORE.isdisjoint(vars(base)) for base in bases)
        and str(kind.__module__).partition(".")[0] not in sys.stdlib_module_names
        and not issubclass(kind, gymnasium.Space | EnvSpec)
        and not is_resource(kind)
    )


@cached
def has_dict(kind: type) -> bool:
    return any("__dict__" in vars(base) for base in kind.__mro__)


@cached
def slots_of(kind: type) -> dict[str, Any]:
    return {
        name: member
        for base in kind.__mro__[:-1]
        for name, member in vars(base).items()
        if is_a(member, types.MemberDescriptorType) and not name.startswith("__")
    }


def attributes_of(instance: object) -> dict[str, Any]:
    """Those of a simple object, in its slots too."""
    found = dict(vars(instance)) if has_dict(type(instance)) else {}
    for name, slot in slots_of(type(instance)).items():
        with contextlib.suppress(AttributeError):
            found[name] = slot.__get__(instance)
    return found


def keep_quick(instance: object) -> None:
    """Call this on an object whose `__dict__` has been read, so that the env does not pay for it.

    Before 3.13, CPython then reads its attributes by the slow path for as long as that dict shares
    its keys with the class. `popitem` ends the sharing.
    """
    if sys.version_info < (3, 13) and has_dict(type(instance)):
        attributes = vars(instance)
        if type(attributes) is dict and attributes:
            # No bytecode runs while the item is out, so no other thread can miss it.
            attributes.update(itertools.islice(iter(attributes.popitem, None), 1))


def array_library(value: Any) -> str | None:
    """Which other library's array this is, if NumPy can hold its elements."""
    torch = sys.modules.get("torch")
    if torch is not None and type(value) in (torch.Tensor, torch.nn.Parameter):
        with contextlib.suppress(TypeError, RuntimeError):  # As for bfloat16, or on a GPU.
            as_numpy("torch", value)
            return "torch"
    return "jax" if streams.is_jax_array(value) else None


def as_numpy(library: str, array: Any) -> Any:
    return array.detach().numpy() if library == "torch" else np.asarray(array)


def _built_in_base(value: object) -> Any:
    """A container is read with this class's methods, since a subclass's may do anything."""
    return next((base for base in type(value).__mro__ if base in _CONTAINERS), None)


def parts_of(value: Any, most: int) -> list[Any]:
    """The first values that a container or a simple object holds, in a repeatable order."""
    if base := _built_in_base(value):
        parts = base.values(value) if issubclass(base, dict) else base.__iter__(value)
    else:
        parts = attributes_of(value).values() if is_simple(type(value)) else ()
    if type(value) is defaultdict:
        parts = itertools.chain([value.default_factory], parts)
    return list(itertools.islice(parts, most))


class _UsersReference(NamedTuple):
    """A weak reference that is itself the value being held."""

    reference: Any


def hold(value: object) -> Any:
    """A weak reference if there can be one, so that what an env drops is still finalised."""
    try:
        return weakref.ref(value)
    except TypeError:
        return _UsersReference(value) if type(value) is weakref.ref else value


def follow(held: Any) -> Any:
    if type(held) is _UsersReference:
        return held.reference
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
    if is_a(value, np.ndarray) and not is_resource(kind):
        return [value.shape, list(value.flat) if value.dtype.hasobject else value.tobytes()]
    if is_a(value, enum.Enum):
        return value.name
    if base := _built_in_base(value):
        return list(base.items(value) if issubclass(base, dict) else base.__iter__(value))
    if kind is bytearray:
        return bytes(value)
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


def _reduce_tensor(tensor: Any) -> tuple[Any, ...]:
    """PyTorch's own pickles hold the address of each tensor's storage."""
    if tensor.is_quantized or tensor.nbytes > MOST_COMPARED:
        raise pickle.PicklingError
    elements = tensor.detach().cpu().resolve_conj().contiguous().reshape(-1)
    return tuple, ([tuple(tensor.shape), elements.view(sys.modules["torch"].uint8).numpy()],)


def _pickle_checksum(value: object) -> int | None:
    checksum = _Checksum()
    pickler = pickle.Pickler(checksum, 5)
    pickler.fast = True  # Without its memo, a pickle does not depend on which texts are shared.
    if torch := sys.modules.get("torch"):
        tensors = dict.fromkeys((torch.Tensor, torch.nn.Parameter), _reduce_tensor)
        pickler.dispatch_table = copyreg.dispatch_table | tensors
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
    if is_resource(type(value)) or is_a(value, gymnasium.Space | EnvSpec):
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


def is_stamp(value: Any) -> bool:
    """Whether an object seems to tell the runs of an env apart, as the time of day does."""
    if type(value) is datetime.datetime:
        # A day's leeway covers every time zone.
        return abs(value.toordinal() - datetime.date.today().toordinal()) <= 1
    return type(value) is uuid.UUID


def is_local(name: str, value: object) -> bool:
    """Whether a scalar seems to say where or when its env was built, and so differs by right."""
    if any(map(_PLACE_WORD.fullmatch, _words(name))):
        return True
    if is_a(value, str | PosixPath):
        text = str(value)
        return text.startswith("/") or tempfile.gettempdir() in text or _words(name)[-1] == "id"
    if type(value) is float and not value.is_integer():
        return any(0 <= clock() - value < 3600 for clock in (time.time, time.monotonic))
    if type(value) is int:
        return 0 <= time.time_ns() - value < 3600e9 or 0 <= time.time() - value < 3600
    return False
