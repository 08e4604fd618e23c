"""The codec's slow path: values that MessagePack and the fixed ext types cannot hold.

Each is a list of a kind's name and plain data. Rebuilding is fed by a peer, so the name only ever
chooses from the table here.
"""

import dataclasses
import pickle
from collections import OrderedDict, deque
from collections.abc import Callable, Mapping
from pathlib import PosixPath
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec, WrapperSpec
from gymnasium.spaces import GraphInstance, Space

from envfarm._codec import arrays, generators, pickling
from envfarm._codec.spaces import describe_space, is_built_in, rebuild_space


def _fields(spec: Any) -> dict[str, Any]:
    return {each.name: getattr(spec, each.name) for each in dataclasses.fields(spec) if each.init}


def _from_fields(kind: Any, fields: dict[str, Any]) -> Any:
    """Passes over the fields that only another version of Gymnasium has."""
    known = {each.name for each in dataclasses.fields(kind) if each.init}
    return kind(**{name: value for name, value in fields.items() if name in known})


def _only_bytes(data: object) -> bytes:
    # bytes(n) would allocate n bytes.
    if not isinstance(data, bytes):
        raise TypeError(f"expected bytes, not {type(data).__name__}")
    return data


_REDUCERS: dict[type, Callable[[Any], list[Any]]] = {
    str: lambda text: ["str", text.encode("utf-8", "surrogatepass")],
    bytes: lambda data: ["bytes", data],
    bytearray: lambda data: ["bytearray", bytes(data)],
    complex: lambda number: ["complex", number.real, number.imag],
    set: lambda items: ["set", list(items)],
    frozenset: lambda items: ["frozenset", list(items)],
    deque: lambda items: ["deque", list(items), items.maxlen],
    OrderedDict: lambda items: ["ordered_dict", dict(items)],
    PosixPath: lambda path: ["path", str(path)],
    np.ndarray: arrays.reduce_array,
    np.str_: lambda text: ["numpy_str", str.__str__(text)],
    np.bytes_: lambda data: ["numpy_bytes", bytes(data)],
    np.random.Generator: generators.reduce_generator,
    np.random.RandomState: lambda state: ["random_state", state.get_state(legacy=False)],
    GraphInstance: lambda graph: ["graph", *graph],
    EnvSpec: lambda spec: ["env_spec", _fields(spec)],
    WrapperSpec: lambda spec: ["wrapper_spec", _fields(spec)],
}

_BUILDERS: dict[str, Callable[..., Any]] = {
    "str": lambda data: _only_bytes(data).decode("utf-8", "surrogatepass"),
    "bytes": _only_bytes,
    "bytearray": lambda data: bytearray(_only_bytes(data)),
    "complex": complex,
    "set": set,
    "frozenset": frozenset,
    "deque": deque,
    "ordered_dict": OrderedDict,
    "path": PosixPath,
    "array": arrays.rebuild_array,
    "object_array": arrays.rebuild_object_array,
    "string_array": arrays.rebuild_string_array,
    "scalar": lambda dtype, data: arrays.rebuild_array(dtype, [], data)[()],
    "numpy_str": lambda text: np.str_(str.__str__(text)),
    "numpy_bytes": lambda data: np.bytes_(_only_bytes(data)),
    "dtype": arrays.rebuild_dtype,
    "generator": generators.rebuild_generator,
    "random_state": generators.rebuild_random_state,
    "graph": GraphInstance,
    "space": rebuild_space,
    "env_spec": lambda fields: _from_fields(EnvSpec, fields),
    "wrapper_spec": lambda fields: _from_fields(WrapperSpec, fields),
}


def _plain_form(value: object, pickles: bool) -> list[Any] | None:
    if reducer := _REDUCERS.get(type(value)):
        return reducer(value)
    if isinstance(value, np.generic) and type(value) is value.dtype.type:
        return ["scalar", arrays.describe_dtype(value.dtype), value.tobytes()]
    if isinstance(value, np.dtype):
        return ["dtype", arrays.describe_dtype(value)]
    if isinstance(value, Space) and (is_built_in(value) or not pickles):
        return ["space", describe_space(value, pickles)]
    return None


def reduce(value: object, pickles: bool) -> list[Any] | bytes | None:
    """The value's plain form, else its pickle if that is allowed, else None or a TypeError."""
    try:
        form = _plain_form(value, pickles)
    except TypeError:
        if not pickles:
            raise
        form = None
    return pickling.dumps(value) if form is None and pickles else form


def rebuild(form: list[Any]) -> Any:
    kind, *data = form
    if kind not in _BUILDERS:
        raise ValueError(f"unknown kind {kind!r}")
    return _BUILDERS[kind](*data)


def as_native(value: Any) -> Any:
    """A space's value in the types that C reads: no subclass, tensor or foreign byte order."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, bool | str | bytes):
        return value
    kind: Any
    for kind in (tuple, list, int, float):
        if isinstance(value, kind):
            return kind(value)
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
    return value


def unpickle(data: bytes) -> Any:
    return pickle.loads(data)


def int_to_bytes(number: int) -> bytes:
    return number.to_bytes(number.bit_length() // 8 + 1, "little", signed=True)


def int_from_bytes(data: bytes) -> int:
    return int.from_bytes(data, "little", signed=True)


def type_name(kind: type) -> str:
    """Such as "collections.Counter", or "builtins.KeyError"."""
    return f"{kind.__module__}.{kind.__qualname__}"
