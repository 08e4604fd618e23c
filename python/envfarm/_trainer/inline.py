"""Opens the farmer of a vector env whose envs run in the trainer."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from envfarm import _client
from envfarm._trainer.options import log_level

_NEED_A_WORKER = (
    *(f"{stage}_timeout" for stage in ("construct", "reset", "step")),
    *(f"recycle_{limit}" for limit in ("episodes", "steps", "memory")),
)


def open_farmer(
    factories: Sequence[Callable[[], Any]], options: Mapping[str, Any]
) -> _client.Farmer:
    """Options that need a worker process are accepted, so that only `context` has to change."""
    from envfarm._worker import inline  # No other trainer needs the worker's extension.

    if idle := [name for name in _NEED_A_WORKER if options.get(name)]:
        logging.getLogger("envfarm").warning(
            'with context="inline" there is no worker to end, so these have no effect: %s',
            ", ".join(idle),
        )
    return _client.open_inline(inline.open_worker(factories), log_level())
