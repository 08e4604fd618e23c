"""Keyword arguments, and the text in which libfarmer takes them. The library checks the values."""

import difflib
import logging
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias, TypedDict

from envfarm import _client
from envfarm.errors import UsageError

if TYPE_CHECKING:
    from envfarm._trainer.farmer import Farmer

FOREVER = -1.0
ACQUIRE_TIMEOUT = 60.0

Path: TypeAlias = str | os.PathLike[str]
FarmList: TypeAlias = Path | Sequence[Any] | Mapping[str, Any]
Ship: TypeAlias = Iterable[Path] | Path | Literal[False] | None
FaultType: TypeAlias = type[BaseException] | str


class LeaseOptions(TypedDict, total=False):
    """What every kind of lease takes. None means the default."""

    step_timeout: float | None
    reset_timeout: float | None
    construct_timeout: float | None
    on_fault: Literal["truncate", "raise", "replay"]
    snapshots: bool
    replay_limit: int | str | None
    compare_infos: bool
    checkpoint_steps: int | None
    fault_on: FaultType | Iterable[FaultType] | None
    recycle_episodes: int | None
    recycle_steps: int | None
    recycle_memory: int | str | None
    check_actions: bool
    ship: Ship


class SingleOptions(LeaseOptions, total=False):
    """What `Farmer.acquire` and `Farmer.try_acquire` take."""

    env_kwargs: Mapping[str, Any] | None
    reuse: bool


class VectorOptions(LeaseOptions, total=False):
    """What `make_vec`, `FarmVectorEnv` and `FarmVecEnv` take."""

    farms: "FarmList | Farmer | None"
    key_file: Path | None
    show_output: bool
    acquire_timeout: float | None
    envs_per_worker: int | Literal["auto"]
    spares: int


class Request(NamedTuple):
    """A batch of envs to lease, in the form that the extension takes."""

    env: str
    number: int
    timeout: float
    front: int
    options: tuple[tuple[str, bytes], ...]
    packed_kwargs: bytes
    codes: tuple[bytes, ...] | None
    """A pickled factory for each env, if `env` is `CODE_ENV_NAME`."""
    shared_data_name: str | None = None
    shared_data_fd: int = -1
    project: object = None


_OWN_ARGUMENT = "the env's own go in env_kwargs, or in its factory"
_HINTS = {
    "vectorization_mode": "only make_vec takes it",
    "vector_kwargs": "give autoreset_mode as a keyword of its own",
    "batch_size": "give it to recv",
    "seed": "give it to reset",
}


def check_names(given: Iterable[str], known: Iterable[str]) -> None:
    """Refuse a keyword as Python would, had it been in the signature."""
    known = list(known)
    for name in given:
        if name not in known:
            close = [] if name in _HINTS else difflib.get_close_matches(name, known, n=1)
            hint = f"did you mean {close[0]!r}?" if close else _HINTS.get(name, _OWN_ARGUMENT)
            raise TypeError(f"unexpected keyword argument {name!r}: {hint}")


def seconds(timeout: float | None) -> float:
    """A caller's timeout as the library takes it. None is no limit."""
    if timeout is None or timeout == math.inf:
        return FOREVER
    if math.isnan(timeout):
        raise UsageError("a timeout must be a number of seconds, not nan")
    return max(float(timeout), 0.0)


def class_name(kind: type) -> str:
    """The name by which workers identify a class."""
    return f"{kind.__module__}.{kind.__qualname__}"


def _fault_name(kind: object) -> str:
    if isinstance(kind, str):
        return kind
    if isinstance(kind, type) and issubclass(kind, BaseException):
        return class_name(kind)
    raise TypeError(f"fault_on takes exception classes or their dotted names, not {kind!r}")


def _text(name: str, value: Any) -> str:
    if name == "fault_on":
        many = isinstance(value, Iterable) and not isinstance(value, str)
        return ",".join(map(_fault_name, value if many else [value]))
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))  # So that 1e6 is a count.
    return str(value)


def as_text(options: Mapping[str, Any]) -> tuple[tuple[str, bytes], ...]:
    """The name and the text of each option that is not None."""
    return tuple(
        (name, os.fsencode(_text(name, value)))
        for name, value in options.items()
        if value is not None
    )


def packed_kwargs(env_kwargs: Mapping[str, Any] | None) -> bytes:
    return _client.pack(dict(env_kwargs), False) if env_kwargs else b""


def log_level() -> int:
    """The lowest `farmer_log_level` to produce. Debug lines cost time, so they are opt-in."""
    return 0 if logging.getLogger("envfarm").isEnabledFor(logging.DEBUG) else 1
