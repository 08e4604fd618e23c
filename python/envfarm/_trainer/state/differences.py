"""Finds where two results of an env differ, and says so in a few words."""

import dataclasses
import numbers
import reprlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np


class Difference(NamedTuple):
    path: str
    first: Any
    second: Any

    @property
    def is_number_in_info(self) -> bool:
        """Timers are of this kind, so such a difference may be harmless."""
        is_number = isinstance(self.first, numbers.Number) and not isinstance(self.first, bool)
        return is_number and self.path.startswith("info")

    def __str__(self) -> str:
        return f"{self.path} was {reprlib.repr(self.first)}, and then {reprlib.repr(self.second)}"


def _in_arrays(path: str, first: Any, second: Any) -> Iterator[Difference]:
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        yield Difference(path, first, second)
    elif first.dtype == object:
        yield from differences(path, first.tolist(), second.tolist())
    elif first.tobytes() != second.tobytes():
        # Elements are compared as bytes, so that a NaN equals itself.
        raw = [np.frombuffer(each.tobytes(), f"V{first.itemsize}") for each in (first, second)]
        at = int(np.argmax(raw[0] != raw[1]))
        place = list(map(int, np.unravel_index(at, first.shape)))
        yield Difference(f"{path}{place or ''}", first.flat[at].item(), second.flat[at].item())


def _parts(value: Any) -> Mapping[str, Any] | None:
    """What a container holds, by the text that reaches each part. None for any other value."""
    if isinstance(value, Mapping):
        return {f"[{key!r}]": part for key, part in value.items()}
    if isinstance(value, list | tuple):
        return {f"[{place}]": part for place, part in enumerate(value)}
    has_no_equality = not any("__eq__" in vars(kind) for kind in type(value).__mro__[:-1])
    if (dataclasses.is_dataclass(value) or has_no_equality) and hasattr(value, "__dict__"):
        return {f".{name}": part for name, part in vars(value).items()}
    return None


def differences(path: str, first: Any, second: Any) -> Iterator[Difference]:
    if first is second:
        return
    if type(first) is not type(second):
        yield Difference(path, first, second)
    elif isinstance(first, float | np.generic | np.ndarray):
        yield from _in_arrays(path, np.asarray(first), np.asarray(second))
    elif (ours := _parts(first)) is None or (theirs := _parts(second)) is None:
        if not np.all(first == second):
            yield Difference(path, first, second)
    elif ours.keys() != theirs.keys():
        yield Difference(path, first, second)
    else:
        for step, part in ours.items():
            yield from differences(path + step, part, theirs[step])


_PART_NAMES = {
    2: ("observation", "info"),
    4: ("observation", "reward", "done", "info"),
    5: ("observation", "reward", "terminated", "truncated", "info"),
}


def result_differences(first: Any, second: Any) -> Iterator[Difference]:
    """The same for what a reset or a step gave, with the parts of the usual tuples named."""
    are_tuples = isinstance(first, tuple) and isinstance(second, tuple)
    if are_tuples and len(first) == len(second) and len(first) in _PART_NAMES:
        for named in zip(_PART_NAMES[len(first)], first, second, strict=True):
            yield from differences(*named)
    else:
        yield from differences("result", first, second)
