"""Dtypes and arrays that the wire has no code for, as plain data."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

# No object dtype: raw bytes must never be taken for pointers.
_SIMPLE_DTYPE = re.compile(r"[<>|][biufcmMSUV]\d+(\[\w+\])?")


def describe_dtype(dtype: np.dtype[Any]) -> Any:
    """Text for a simple dtype, [base, shape] for a subarray, or a map for a structure."""
    if dtype.subdtype is not None:
        return [describe_dtype(dtype.base), list(dtype.shape)]
    if dtype.names is not None and dtype.fields is not None:
        return {
            "names": list(dtype.names),
            "formats": [describe_dtype(dtype.fields[name][0]) for name in dtype.names],
            "offsets": [dtype.fields[name][1] for name in dtype.names],
            "itemsize": dtype.itemsize,
        }
    if not _SIMPLE_DTYPE.fullmatch(dtype.str) or np.dtype(dtype.str) != dtype:
        raise TypeError(f"its dtype is {dtype}")
    return dtype.str


def rebuild_dtype(description: Any) -> np.dtype[Any]:
    form: Any = description
    if isinstance(description, list):
        base, shape = description
        form = (rebuild_dtype(base), tuple(shape))
    elif isinstance(description, dict):
        form = {key: description[key] for key in ("names", "offsets", "itemsize")}
        form["formats"] = [rebuild_dtype(field) for field in description["formats"]]
    elif not _SIMPLE_DTYPE.fullmatch(description):
        raise ValueError(f"{description!r} is not a dtype that travels")
    dtype: np.dtype[Any] = np.dtype(form)
    return dtype


def reduce_array(array: NDArray[Any]) -> list[Any]:
    shape = list(array.shape)
    if array.dtype.kind == "O":
        return ["object_array", shape, list(array.flat)]
    if array.dtype.kind == "T" and array.dtype == np.dtype("T"):
        return ["string_array", shape, list(array.flat)]
    return ["array", describe_dtype(array.dtype), shape, array.tobytes()]


def rebuild_array(dtype: Any, shape: list[int], data: bytes) -> NDArray[Any]:
    element = rebuild_dtype(dtype)
    if not isinstance(data, bytes) or element.itemsize == 0:
        raise ValueError("an array's elements must be bytes, and have a size")
    return np.frombuffer(bytearray(data), element).reshape(shape)


def rebuild_object_array(shape: list[int], items: list[Any]) -> NDArray[Any]:
    return np.fromiter(items, object, len(items)).reshape(shape)


def rebuild_string_array(shape: list[int], items: list[str]) -> NDArray[Any]:
    return np.array(items, "T").reshape(shape)


def is_in_shared_memory(array: np.ndarray[Any, Any]) -> bool:
    owner = array
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    if owner.base is None or isinstance(owner.base, bytes) or not array.size:
        return False
    address = array.ctypes.data
    with open("/proc/self/maps", "rb") as maps:
        ranges = (line.split()[0].split(b"-") for line in maps if b"-s " in line[:40])
        return any(int(start, 16) <= address < int(end, 16) for start, end in ranges)
