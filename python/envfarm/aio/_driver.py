"""Drives libfarmer's loop from an asyncio loop, and turns finished batches into done futures."""

import asyncio
import contextvars
import math
import weakref
from typing import TypeAlias

from envfarm import _client
from envfarm.errors import FarmError

Waiter: TypeAlias = asyncio.Future[None]

# Only its event loop keeps a driver alive. So it goes when it has stopped or the loop is closed.
_drivers: "weakref.WeakValueDictionary[tuple[int, int], Driver]" = weakref.WeakValueDictionary()


def wake(waiter: Waiter) -> None:
    if not waiter.done():
        waiter.set_result(None)


class Driver:
    """One farmer's reader and timer in one event loop. It stops soon after the last wait ends."""

    def __init__(self, farmer: _client.Farmer, loop: asyncio.AbstractEventLoop) -> None:
        self._key = id(farmer), id(loop)
        self._farmer = farmer
        self._loop = loop
        self._completions = farmer.completions()
        self._waiters: dict[int, tuple[_client.Batch, Waiter]] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._due = math.inf
        loop.add_reader(self._completions.fileno(), self._advance)
        self._advance_within(0)

    @classmethod
    def of(cls, farmer: _client.Farmer) -> "Driver":
        """The driver in the running loop."""
        loop = asyncio.get_running_loop()
        if (driver := _drivers.get((id(farmer), id(loop)))) is None:
            # Its callbacks serve every task, so they must not see the first one's variables.
            driver = contextvars.Context().run(cls, farmer, loop)
            _drivers[driver._key] = driver
        return driver

    def watch(self, batch: _client.Batch) -> Waiter:
        """A future that is done when the batch can be waited for without blocking."""
        waiter = self._loop.create_future()
        self._completions.watch(batch, id(batch))
        self._waiters[id(batch)] = batch, waiter
        return waiter

    def forget(self, batch: _client.Batch, waiter: Waiter) -> None:
        if self._waiters.get(id(batch)) == (batch, waiter):
            del self._waiters[id(batch)]

    def _advance(self) -> None:
        try:
            tags, timeout = self._completions.advance()
            for tag in tags:
                if tag in self._waiters:
                    wake(self._waiters[tag][1])
            self._advance_within(timeout)
        except BaseException:
            self._watch_again()
            raise

    def _watch_again(self) -> None:
        """Recover the tags that an exception from a signal handler or a log handler has cost."""
        self._advance_within(0)
        for tag, (batch, waiter) in list(self._waiters.items()):
            try:
                if not waiter.done():
                    self._completions.watch(batch, tag)
            except FarmError:
                wake(waiter)

    def _advance_within(self, seconds: float) -> None:
        due = self._loop.time() + seconds
        if due >= self._due:
            return
        if self._timer:
            self._timer.cancel()
        self._timer, self._due = self._loop.call_later(seconds, self._on_timer), due

    def _on_timer(self) -> None:
        self._timer, self._due = None, math.inf
        if self._waiters:
            self._advance()
        else:
            del _drivers[self._key]
            self._loop.remove_reader(self._completions.fileno())
