"""What the handles of envs, plain objects and games have in common."""

from collections.abc import Callable
from typing import Any, Literal, Self, TypeAlias

from envfarm import _client
from envfarm._trainer.options import FOREVER
from envfarm._trainer.project.fetch import Fetching
from envfarm._trainer.state.snapshots import Snapshot

Finish: TypeAlias = Callable[[], Any]
"""Waits for an operation that has been sent, and returns its result."""


class Handle(Fetching):
    """One lease, as a batch of one."""

    _batch: _client.Batch

    @property
    def fault_counts(self) -> dict[str, int]:
        """The "faults", "replays", "fallbacks" and "moves" so far."""
        return self._batch.fault_counts()

    @property
    def farm(self) -> str:
        """The farm that holds the env, as "host:port"."""
        return self._batch.farm(0)

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Call a method of the env or one of its wrappers, or read it if it is not callable."""
        return self._begin_call(name, *args, **kwargs)()

    def get_attr(self, name: str) -> Any:
        """Return a copy of an attribute of the env or one of its wrappers."""
        return self._begin_get_attr(name)()

    def set_attr(self, name: str, value: Any) -> None:
        """Set an attribute. With wrappers, it goes where `set_wrapper_attr` would put it."""
        self._begin_set_attr(name, value)()

    def snapshot(self) -> Snapshot:
        """Save where the env is now. It needs the option `snapshots=True`."""
        return Snapshot(self._batch.snapshot(0))

    def restore(self, snapshot: Snapshot, *, seed: int | None = None) -> Any:
        """Go to where a snapshot was taken, and return the latest result from there.

        That has the form of a reset's, except that a plain object gives its result as it was. With
        a `seed`, the env's generators then move to another stream.
        """
        self._batch.drain()
        return self._begin_restore(snapshot, seed=seed)()

    def clone(self, count: int, *, timeout: float | None = 0) -> list[Self]:
        """Lease `count` new envs, each exactly where this one is. You get all of them or none.

        `timeout` is the seconds to wait for slots. 0 is a single try, and None has no limit.
        """
        return self._begin_clone(count, timeout=timeout)()

    def close(self) -> None:
        """Give the slot back. Closing again does nothing."""
        self._batch.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *args: Any) -> Literal[False]:
        self.close()
        return False

    # Each of these sends without blocking, and returns the function that waits for the result.
    # `envfarm.aio` calls that once the result has come.

    def _begin_restore(self, snapshot: Snapshot, *, seed: int | None = None) -> Finish:
        raise NotImplementedError

    def _begin_clone(self, count: int, *, timeout: float | None) -> Callable[[], list[Self]]:
        raise NotImplementedError

    def _begin_call(self, name: str, /, *args: Any, **kwargs: Any) -> Finish:
        return self._begin_request(["call", name, list(args), kwargs])

    def _begin_get_attr(self, name: str) -> Finish:
        return self._begin_request(["get", name, [], {}])

    def _begin_set_attr(self, name: str, value: Any) -> Finish:
        return self._begin_request(["set", name, [value], {}])

    def _begin_request(self, request: list[Any]) -> Finish:
        self._batch.start_call(None, [request])
        return self._finish_request

    def _finish_request(self) -> Any:
        return self._wait(self._batch.wait_call)[0]

    def _wait(self, wait: Callable[[float], Any]) -> Any:
        try:
            return wait(FOREVER)
        except BaseException:
            self._batch.results_lost = True
            raise
