"""Stable-Baselines3's Monitor, without importing it: its log file and its running return."""

import builtins
import contextlib
import io
from collections.abc import Iterator
from typing import Any


class HeldLog(io.TextIOWrapper):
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
        """The env is a new one, unless resume() came first."""
        header, self._header = self._header, None
        if header is not None and not self.closed:
            self.truncate(0)
            super().write("".join(header))
            self.flush()

    def resume(self) -> None:
        """The env goes on from another, so its rows follow those in the file."""
        self._header = None


@contextlib.contextmanager
def holding_logs() -> Iterator[list[HeldLog]]:
    """Gives the logs that Monitors open meanwhile. A factory may import the class at any moment,
    so the place to step in is open()."""
    logs: list[HeldLog] = []
    real_open: Any = builtins.open
    holding = True

    def open_or_hold(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        is_log = isinstance(file, str) and file.endswith("monitor.csv") and mode == "wt"
        if not (holding and is_log) or args:
            return real_open(file, mode, *args, **kwargs)
        logs.append(HeldLog(file, kwargs.get("encoding"), kwargs.get("newline")))
        return logs[-1]

    builtins.open = open_or_hold
    try:
        yield logs
    finally:
        holding = False  # A module that was imported meanwhile may have kept the function.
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
