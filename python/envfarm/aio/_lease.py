"""Waiting for one batch, from its acquire to its close."""

import contextlib
import weakref
from collections.abc import Callable
from typing import TypeVar

from envfarm import _client
from envfarm._trainer import exceptions
from envfarm.aio._driver import Driver, Waiter, wake
from envfarm.errors import EnvError, UsageError

_T = TypeVar("_T")


def collect(finish: Callable[[], _T]) -> _T:
    """A coroutine cannot raise StopIteration, and Python's stand-in would not show whose it was."""
    try:
        return finish()
    except StopIteration as error:
        raise EnvError(f"the env raised {error!r}") from error.__cause__


class Leases:
    """What one asyncio farmer has leased or is waiting for. Each lease keeps it alive."""

    def __init__(self) -> None:
        self.closed = False
        self._leases: weakref.WeakSet[Lease] = weakref.WeakSet()

    def add(self, lease: "Lease") -> None:
        self._leases.add(lease)

    def check_open(self) -> None:
        if self.closed:
            raise exceptions.farmer_closed()

    def close(self) -> None:
        self.closed = True
        for lease in list(self._leases):
            lease.close(exceptions.farmer_closed)


class Lease:
    """A batch of one env, for which one task at a time may wait."""

    def __init__(self, batch: _client.Batch, farmer: _client.Farmer, leases: Leases) -> None:
        self.batch = batch
        self.farmer = farmer
        self.leases = leases
        self._waiter: Waiter | None = None
        self._why_closed: Callable[[], Exception] | None = None
        leases.add(self)

    def check_free(self) -> None:
        """Raise if it is closed, or if another task is waiting for it and can still go on."""
        if self._why_closed:
            raise self._why_closed()
        waiter = self._waiter
        if waiter and not waiter.cancelled() and not waiter.get_loop().is_closed():
            raise UsageError("the env is in another call: it belongs to one task at a time")

    async def ready(self) -> None:
        """Wait until what is pending can be collected. Being cancelled leaves it pending."""
        driver = Driver.of(self.farmer)
        self._waiter = waiter = driver.watch(self.batch)
        try:
            await waiter
        finally:
            driver.forget(self.batch, waiter)
            if self._waiter is waiter:
                self._waiter = None
        if self._why_closed:
            raise self._why_closed()

    def close(self, why: Callable[[], Exception] = exceptions.closed) -> None:
        """Give the slot back, and have the task that is waiting raise what `why` makes."""
        self._why_closed = self._why_closed or why
        if waiter := self._waiter:
            with contextlib.suppress(RuntimeError):  # Its loop is closed.
                waiter.get_loop().call_soon_threadsafe(wake, waiter)
        self.batch.close()
