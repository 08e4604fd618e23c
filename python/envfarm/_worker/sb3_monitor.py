"""Stable-Baselines3's Monitor, without importing it: its log file and its running return."""

import builtins
import contextlib
import io
from collections.abc import Iterator
from typing import Any


class DeferredLog(io.TextIOWrapper):
    """A log that was opened for overwriting, but is not emptied until the env proves to be new.

    A Monitor opens its log when it is built, and then nobody knows yet whether this env will take
    over from another, whose rows must stay.
    """

    def __init__(self, path: str, encoding: str | None, newline: str | None) -> None:
        super().__init__(io.BufferedWriter(io.FileIO(path, "a")), encoding, newline=newline)
        self._header: list[str] | None = [] if self.tell() else None
        self.header_is_complete = False

    def write(self, text: str, /) -> int:
        if self._header is not None and not self.header_is_complete:
            self._header.append(text)
            return len(text)
        self.begin()
        return super().write(text)

    def begin(self) -> None:
        """Empties the file and writes the header, unless resume() came first."""
        header, self._header = self._header, None
        if header is not None and not self.closed:
            self.truncate(0)
            super().write("".join(header))
            self.flush()

    def resume(self) -> None:
        """Keeps the file's rows, because this env continues the one that wrote them."""
        self._header = None


@contextlib.contextmanager
def deferring_logs() -> Iterator[list[DeferredLog]]:
    """Yields the logs that Monitors open inside the block.

    It patches open() and not Monitor, because a factory may import that class at any moment.
    """
    logs: list[DeferredLog] = []
    real_open: Any = builtins.open
    deferring = True

    def open_or_defer(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        is_log = isinstance(file, str) and file.endswith("monitor.csv") and mode == "wt"
        if not (deferring and is_log) or args:
            return real_open(file, mode, *args, **kwargs)
        logs.append(DeferredLog(file, kwargs.get("encoding"), kwargs.get("newline")))
        return logs[-1]

    builtins.open = open_or_defer
    try:
        yield logs
    finally:
        deferring = False  # A module that was imported meanwhile may have kept the function.
        builtins.open = real_open
        for log in logs:
            log.header_is_complete = True


class RunningReturn:
    """The sum of a Monitor's rewards, adding only those that are new since the last call."""

    def __init__(self, monitor: Any) -> None:
        self._monitor = monitor
        self._rewards: list[float] = []
        self._counted = 0
        self._total = 0.0

    def __call__(self) -> float:
        rewards = self._monitor.rewards
        if rewards is not self._rewards or len(rewards) < self._counted:
            self._rewards, self._counted, self._total = rewards, 0, 0.0
        self._total = sum(rewards[self._counted :], self._total)
        self._counted = len(rewards)
        return self._total
