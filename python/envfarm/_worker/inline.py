"""Envs that are made and run in the trainer's own process."""

import bdb
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from envfarm import _host
from envfarm._worker.source import Source

_EXCEPTION_KEY = "inline_exception"
_numbers = itertools.count()
_raised: dict[int, BaseException] = {}


class InlineSource(Source):
    """Calls the trainer's own factories. A code is the index of one, as text."""

    def __init__(self, factories: Sequence[Callable[[], Any]]) -> None:
        super().__init__(None)
        self._factories = factories

    def factory_for(self, code: bytes) -> Any:
        return self._factories[int(code)]

    def explain(self, error: BaseException, fault_on: Any, status: int) -> tuple[int, str, bytes]:
        """Keeps the env's very exception, so that a debugger can visit its frames afterwards."""
        if isinstance(error, Exception) and not isinstance(error, bdb.BdbQuit):
            status, message, packed = super().explain(error, fault_on, status)
            if status != _host.RAISED:
                return status, message, packed
        else:
            status, message = _host.INTERRUPTED, type(error).__name__
        number = next(_numbers)
        _raised[number] = error
        return status, message, _host.pack({_EXCEPTION_KEY: number})


def take_exception(details: dict[str, Any]) -> BaseException | None:
    """The exception that these details stand for. Those of the call's other envs are dropped."""
    number = details.get(_EXCEPTION_KEY)
    if not isinstance(number, int) or number not in _raised:
        return None
    exception = _raised[number]
    _raised.clear()
    return exception


def open_worker(factories: Sequence[Callable[[], Any]]) -> object:
    """A capsule for `_client.open_inline`."""
    return _host.open_inline(InlineSource(factories))
