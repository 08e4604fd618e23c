"""Runs an env's `async` methods."""

import inspect
from collections.abc import Awaitable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import asyncio

# A worker wakes with cold caches, where asking an abstract class about these is slow.
_COMMON_RESULTS = dict, tuple, str


async def _result_of(awaitable: Awaitable[Any]) -> Any:
    return await awaitable


class EventLoop:
    """One asyncio loop for an env's whole life. An env that awaits nothing never gets one."""

    def __init__(self) -> None:
        self._runner: asyncio.Runner | None = None

    def resolve(self, returned: Any) -> Any:
        """What a function has returned, or the result of that if it is awaitable."""
        if type(returned) in _COMMON_RESULTS or not inspect.isawaitable(returned):
            return returned
        if self._runner is None:
            import asyncio  # Importing it would cost every other worker time and memory.

            self._runner = asyncio.Runner()
        return self._runner.run(_result_of(returned))

    def close(self) -> None:
        """Cancels the tasks that the env has left running."""
        if self._runner is not None:
            self._runner.close()
