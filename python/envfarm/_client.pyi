"""libfarmer for Python. Times are seconds, and -1 waits without limit."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

from envfarm._trainer.options import Request

VERSION: str
CODE_ENV_NAME: str

# A front is the interface whose conventions a batch's results follow.
FRONT_SINGLE: int
FRONT_GYMNASIUM: int
FRONT_SB3: int
FRONT_SHARDS: int
FRONT_GAMES: int

_Options: TypeAlias = tuple[tuple[str, bytes], ...]
# Observations, rewards, terminated, truncated and infos. For SB3: observations, rewards, dones,
# infos, and for each env the info of its reset or None.
_Step: TypeAlias = tuple[Any, Any, Any, Any, Any]

def pack(value: object, pickles: bool, /) -> bytes: ...
def unpack(data: bytes, pickles: bool, /) -> Any: ...
def open_listed(farms: bytes | None, options: _Options, log_level: int, /) -> Farmer: ...
def open_private(
    request: Request,
    program: bytes,
    python: bytes,
    preload: tuple[bytes, ...],
    environment: tuple[bytes, ...],
    exec_workers: bool,
    run_template: Callable[[int, int, int, int], object] | None,
    log_level: int,
    /,
) -> Farmer:
    """Starts a farm that can grant `request`, which is still to be leased.

    With `run_template`, this process forks, and that function makes the fork the farm's template.
    """

def open_local(
    options: _Options,
    program: bytes,
    python: bytes,
    environment: tuple[bytes, ...],
    log_level: int,
    /,
) -> Farmer:
    """Starts a farm that loads each env when it is first asked for it."""

def is_native(source: bytes, /) -> bool:
    """Whether a name is that of a built-in env or a C plug-in."""

def read_project(paths: tuple[bytes, ...], settings: bytes, is_required: bool, /) -> object:
    """A copy of these files as they are now, for a `Request`."""

def open_inline(worker: object, log_level: int, /) -> Farmer: ...
def check_snapshot(data: bytes, /) -> None: ...
def close_all() -> None: ...

@final
class Farmer:
    def lease(self, request: Request, /) -> Batch: ...
    def begin_lease(self, request: Request, /) -> Batch:
        """Does not block. The batch is of use once its `wait_open` has returned."""

    def completions(self) -> Completions: ...
    def ask(self, topic: str, options: _Options, /) -> str: ...
    def fetch(self, project: object, path: bytes, destination: bytes = ..., /) -> bytes:
        """The paths of the files that it has written, each with a NUL after it."""

    def reload(self) -> None: ...
    def close(self, abort_private: bool = False, /) -> None: ...

@final
class Completions:
    """Tells an event loop which batches can be waited for without blocking."""

    def fileno(self) -> int: ...
    def watch(self, batch: Batch, tag: int, /) -> None:
        """Has `advance` give `tag` once, unless the batch is closed or watched again first."""

    def advance(self) -> tuple[list[int], float]:
        """Call it again when the descriptor is readable, or after the seconds that it gives."""

# Where `envs` is None, all are meant.
@final
class Batch:
    results_lost: bool
    """Write-only. Set it to True when an exception comes out of a wait or follows one.

    Python runs signal handlers just after a method returns, and an exception from one discards what
    was returned. Setting this makes those results pending again. It does nothing if this thread's
    latest method returned none, as when that raised. No other call may come between the `try` and
    the wait, or an exception from that call would bring back the results of an earlier wait.
    """

    @property
    def pending(self) -> str:
        """What has not been waited for: "step", "reset", "call", "send", or "" for nothing."""

    def wait_open(self) -> None:
        """Finishes `begin_lease`. If it raises, the batch is closed."""

    def stack_with(self, function: Callable[..., Any], /) -> None:
        """Names what batches a list of observations, for a space without a fixed layout.

        With FRONT_SHARDS it names what joins the shards' results: a `ShardResults`.
        """

    def description(self, env: int, /) -> dict[str, Any]: ...
    def fault_counts(self) -> dict[str, int]: ...
    def stats(self) -> dict[str, Any]: ...
    def farm(self, env: int, /) -> str: ...
    def check_out(self, out: object, /) -> None:
        """Raises unless `out` can take the observations of all envs."""

    def step(self, actions: Iterable[Any], out: object = None, /) -> _Step: ...
    def start_step(self, actions: Iterable[Any], /) -> None: ...
    def wait_step(self, timeout: float, out: object = None, /) -> _Step: ...
    def start_reset(self, envs: list[int] | None, requests: list[list[Any]], /) -> None: ...
    def start_restore(self, envs: list[int], requests: list[list[Any]], /) -> None:
        """Each request is [a snapshot's bytes, a seed or None]. `wait_reset` gives the results."""

    def snapshot(self, env: int, /) -> bytes: ...
    def start_clone(self, count: int, timeout: float, /) -> None:
        """Starting anything else, or `drain`, gives the clones up."""

    def wait_clone(self) -> list[Batch]: ...
    def wait_reset(self, timeout: float, out: object = None, /) -> tuple[Any, Any]: ...
    def start_call(self, envs: list[int] | None, requests: list[list[Any]], /) -> None: ...
    def wait_call(self, timeout: float, /) -> list[Any]: ...
    def send_steps(self, envs: list[int] | None, actions: Iterable[Any], /) -> None: ...
    def receive_steps(
        self, count: int | None, timeout: float, out: object = None, /
    ) -> tuple[_Step, NDArray[np.int64]]: ...
    def receive_chosen(
        self, envs: list[int], timeout: float, out: object = None, /
    ) -> tuple[_Step, NDArray[np.int64]]: ...
    # Both wait for what is pending and drop its results. Only `settle` raises its failure.
    def drain(self) -> None: ...
    def settle(self, timeout: float, /) -> None: ...
    def close(self) -> None: ...
