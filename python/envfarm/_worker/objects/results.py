"""What can be told from a result whose form the env chose: its episode's end, and its digest."""

import copyreg
import datetime
import hashlib
import re
import types
from collections.abc import Iterable, Iterator, Mapping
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
    if value is None or type(value) is bool:
        return value
    is_flag = isinstance(value, int | np.bool_ | np.integer) and value in (0, 1)
    return bool(value) if is_flag else None


def _flag_attribute(result: object, name: str) -> bool | None:
    try:
        return _flag(getattr(result, name, None))
    except Exception:  # Some classes raise KeyError for an attribute that they lack.
        return None


def end_of(result: object) -> tuple[bool, bool] | None:
    """A step's terminated and truncated. None if its result does not show them."""
    if isinstance(result, (dict, Mapping)):
        terminated, truncated, done = map(_flag, map(result.get, _END_FLAGS))
    else:
        terminated, truncated, done = (_flag_attribute(result, name) for name in _END_FLAGS)
    if (terminated, truncated, done) != (None, None, None):
        return bool(terminated or (done and not truncated)), bool(truncated)
    if isinstance(result, tuple | list) and len(result) in (4, 5) and _ends_in_info(result):
        flags = list(map(_flag, result[2:-1]))
        return None if None in flags else (bool(flags[0]), any(flags[1:]))
    return None


def _ends_in_info(result: tuple[Any, ...] | list[Any]) -> bool:
    return len(result) in (2, 4, 5) and isinstance(result[-1], Mapping | None)


def _hash(kind: str, data: bytes = b"") -> bytes:
    return hashlib.blake2b(kind.encode() + b"\0" + data, digest_size=8).digest()


class _Digests:
    """Hashes values by content. Equal objects can have different pickles, so those will not do."""

    def __init__(self) -> None:
        # Each value is visited once, however often it is referred to. Holding it keeps its id.
        self._known: dict[tuple[int, bool], tuple[bytes, object]] = {}

    def of(self, value: Any, in_info: bool) -> bytes:
        if in_info and isinstance(value, _TIME_TYPES):
            return _hash("timer")
        if isinstance(value, str):
            return _hash("str", value.encode("utf-8", "surrogatepass"))
        if isinstance(value, bytes | bytearray):
            return _hash("bytes", bytes(value))
        if type(value) is int:
            return _hash(hex(value))
        if value is None or type(value) in (bool, float, complex):
            return _hash(repr(value))
        if isinstance(value, type | types.FunctionType | types.ModuleType):
            return _hash("name", value.__name__.encode())
        key = id(value), in_info
        if key not in self._known:
            self._known[key] = _hash("cycle"), value
            parts = b"".join(self._parts(value, in_info))
            self._known[key] = _hash(type(value).__name__, parts), value
        return self._known[key][0]

    def _parts(self, value: Any, in_info: bool) -> Iterable[bytes]:
        if isinstance(value, Mapping):
            return self._items(value, in_info)
        if isinstance(value, tuple) and hasattr(value, "_asdict"):
            return self._items(value._asdict(), in_info)
        if isinstance(value, tuple | list):
            return [self.of(each, in_info) for each in value]
        if isinstance(value, set | frozenset):
            return sorted(self.of(each, in_info) for each in value)
        if isinstance(value, np.ndarray | np.generic):
            return self._elements(np.asarray(value), in_info)
        if hasattr(type(value), "__dlpack__") and hasattr(type(value), "tolist"):
            return [self.of(value.tolist(), in_info)]  # A tensor's pickle holds its address.
        return [
            self.of(list(part) if isinstance(part, Iterator) else part, in_info)
            for part in _reduced(value)
        ]

    def _items(self, items: Mapping[Any, Any], in_info: bool) -> Iterator[bytes]:
        for key, value in items.items():
            yield self.of(key, False)
            is_text = isinstance(key, str)
            if not (in_info and is_text and _TIME_KEY.search(key)):
                yield self.of(value, in_info or (is_text and key in _INFO_KEYS))

    def _elements(self, array: np.ndarray[Any, Any], in_info: bool) -> Iterator[bytes]:
        yield _hash(f"{array.dtype} {array.shape}")
        if array.dtype.hasobject:
            yield self.of(array.tolist(), in_info)
        elif not (in_info and array.dtype.kind in "fmM"):
            yield array.tobytes()


def _reduced(value: object) -> Iterable[Any]:
    """The values that the object's pickle is made from."""
    reducer = copyreg.dispatch_table.get(type(value))
    reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    return [reduced] if isinstance(reduced, str) else reduced[1:]


def digest_of(result: Any, packed: bytes, is_all_info: bool) -> bytes:
    """Eight bytes that are equal for two results which differ only in their infos' timers.

    An info is the map that ends a tuple of two, four or five, or is named info, infos or metadata.
    A timer there is any float, date or span of time, and whatever has a key such as "elapsed_ms".
    """
    digests = _Digests()
    try:
        if isinstance(result, tuple | list) and _ends_in_info(result):
            return _hash(
                "pair", digests.of(result[:-1], is_all_info) + digests.of(result[-1], True)
            )
        return digests.of(result, is_all_info)
    except Exception:  # It is too deep or too odd to look into, so all of its bytes count.
        return digest_of_bytes(packed)


def digest_of_bytes(packed: bytes) -> bytes:
    return _hash("packed", packed)
