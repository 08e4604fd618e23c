"""Cloning, for every kind of handle of a single env."""

import copy
from collections.abc import Callable
from typing import TypeVar

from envfarm import _client
from envfarm._trainer.options import seconds

Handle = TypeVar("Handle")


def begin(
    handle: Handle, batch: _client.Batch, count: int, timeout: float | None, *shared: object
) -> Callable[[], list[Handle]]:
    """Starts cloning a handle's batch, and returns the function that waits for the clones.

    Each has a copy of what the handle holds, such as its spaces' generators, apart from `shared`.
    """
    batch.start_clone(count, seconds(timeout))

    def copy_handle(clone: _client.Batch) -> Handle:
        return copy.deepcopy(handle, {id(batch): clone, **{id(part): part for part in shared}})

    return lambda: [copy_handle(clone) for clone in batch.wait_clone()]
