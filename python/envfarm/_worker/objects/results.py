"""What can be told from a result whose form the env chose: its episode's end, and its digest."""

import datetime
import hashlib
import re
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

_INFO_KEYS = "info", "infos", "metadata"
_END_FLAGS = "terminated", "truncated", "done"
_TIME_KEY = re.compile(
    r"(?:^|[\W_])(?:time(?:r|stamp)?|runtime|elapsed|duration|latency|seconds|[mun]s)(?:$|[\W_])",
    re.IGNORECASE,
)
_TIME_TYPES = float, np.floating, datetime.date, datetime.timedelta


def _flag(value: object) -> bool | None:
    is_flag = isinstance(value, int | np.bool_ | np.integer) and value in (0, 1)
    return bool(value) if is_flag else None


def end_of(result: object) -> tuple[bool, bool] | None:
    """A step's terminated and truncated. None if its result does not show them."""
    if isinstance(result, Mapping):
        terminated, truncated, done = map(_flag, map(result.get, _END_FLAGS))
    else:
        terminated, truncated, done = (_flag(getattr(result, name, None)) for name in _END_FLAGS)
    if (terminated, truncated, done) != (None, None, None):
        return bool(terminated or (done and not truncated)), bool(truncated)
    if isinstance(result, tuple | list) and len(result) in (4, 5) and _ends_in_info(result):
        flags = list(map(_flag, result[2:-1]))
        return None if None in flags else (bool(flags[0]), any(flags[1:]))
    return None


def _ends_in_info(result: tuple[Any, ...] | list[Any]) -> bool:
    return len(result) in (2, 4, 5) and isinstance(result[-1], Mapping | None)


class _Digest:
    """Hashes values by content. Equal objects can have different pickles, so those will not do."""

    def __init__(self, enclosing: set[int]) -> None:
        self.hash = hashlib.blake2b(digest_size=8)
        self._enclosing = enclosing  # The ids of the values that are being added.

    def _add_bytes(self, kind: str, data: bytes) -> None:
        self.hash.update(f"{kind} {len(data)} ".encode())
        self.hash.update(data)

    def add(self, value: Any, in_info: bool) -> None:
        if in_info and isinstance(value, _TIME_TYPES):
            self._add_bytes("time", b"")
        elif isinstance(value, str):
            self._add_bytes("str", value.encode("utf-8", "surrogatepass"))
        elif isinstance(value, bytes | bytearray):
            self._add_bytes("bytes", bytes(value))
        elif type(value) is int:
            self._add_bytes("int", b"%x" % value)
        elif value is None or type(value) in (bool, float, complex):
            self._add_bytes("scalar", repr(value).encode())
        elif isinstance(value, type | types.FunctionType | types.ModuleType):
            self._add_bytes("name", value.__name__.encode())
        elif id(value) not in self._enclosing:
            self._enclosing.add(id(value))
            self._add_compound(value, in_info)
            self._enclosing.remove(id(value))

    def _add_compound(self, value: Any, in_info: bool) -> None:
        self._add_bytes("begin", type(value).__name__.encode())
        if isinstance(value, Mapping):
            self._add_items(value, in_info)
        elif isinstance(value, tuple) and hasattr(value, "_asdict"):
            self._add_items(value._asdict(), in_info)
        elif isinstance(value, tuple | list):
            for each in value:
                self.add(each, in_info)
        elif isinstance(value, set | frozenset):
            self._add_bytes("set", b"".join(sorted(self._of(each, in_info) for each in value)))
        elif isinstance(value, np.ndarray | np.generic):
            self._add_array(np.asarray(value), in_info)
        elif hasattr(value, "detach") and hasattr(value, "tolist"):
            self.add(value.tolist(), in_info)  # A tensor's pickle holds its address.
        else:
            self._add_object(value, in_info)
        self._add_bytes("end", b"")

    def _of(self, value: object, in_info: bool) -> bytes:
        digest = _Digest(self._enclosing)
        digest.add(value, in_info)
        return digest.hash.digest()

    def _add_items(self, items: Mapping[Any, Any], in_info: bool) -> None:
        for key, value in items.items():
            self.add(key, False)
            is_text = isinstance(key, str)
            if not (in_info and is_text and _TIME_KEY.search(key)):
                self.add(value, in_info or (is_text and key in _INFO_KEYS))

    def _add_array(self, array: np.ndarray[Any, Any], in_info: bool) -> None:
        self._add_bytes("array", f"{array.dtype} {array.shape}".encode())
        if array.dtype.hasobject:
            self.add(array.tolist(), in_info)
        elif not (in_info and array.dtype.kind in "fmM"):
            self._add_bytes("elements", array.tobytes())

    def _add_object(self, value: object, in_info: bool) -> None:
        """Adds what a pickle would be made from. A type that only a pickler knows adds nothing."""
        try:
            reduced = value.__reduce_ex__(4)
        except TypeError:
            return
        for part in reduced[1:]:
            self.add(list(part) if isinstance(part, Iterator) else part, in_info)


def digest_of(result: Any, is_all_info: bool) -> bytes:
    """Eight bytes that are equal for two results which differ only in their infos' timers.

    An info is the map that ends a tuple of two, four or five, or is named info, infos or metadata.
    A timer there is any float, date or span of time, and whatever has a key such as "elapsed_ms".
    """
    digest = _Digest(set())
    if isinstance(result, tuple | list) and _ends_in_info(result):
        digest.add(result[:-1], is_all_info)
        digest.add(result[-1], True)
    else:
        digest.add(result, is_all_info)
    return digest.hash.digest()
