"""Warns where an observation loses values in the cast to its space's dtype."""

import logging
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

from envfarm._trainer import notices

ARRAY_SPACES = spaces.Box, spaces.Discrete, spaces.MultiBinary, spaces.MultiDiscrete


def warn_of_cast(dtype: str, given: float, became: float) -> None:
    """Also the extension calls this, for the observations that it stores itself."""
    message = (
        f"an observation lost values in the cast to its space's {dtype}: {given:.12g} became "
        f"{became:.12g}. Give the space the dtype that the env returns. This is said only once"
    )
    log = logging.getLogger("envfarm")
    if log.hasHandlers():  # Otherwise it would only be printed twice.
        log.warning("%s", message)
    notices.warn(message)


def _array_parts(
    space: gymnasium.Space[Any], rows: list[Any], stacked: Any
) -> Iterator[tuple[list[Any], Any]]:
    if isinstance(space, ARRAY_SPACES):
        yield rows, stacked
    elif isinstance(space, spaces.Dict | spaces.Tuple):
        for key in space.keys() if isinstance(space, spaces.Dict) else range(len(space)):
            yield from _array_parts(space[key], [row[key] for row in rows], stacked[key])  # type: ignore[index]


class Stacker:
    """Batches the observations of a space for which the extension knows no layout."""

    def __init__(self, space: gymnasium.Space[Any]) -> None:
        self._space = space
        self._warned = False

    def __call__(self, observations: list[Any]) -> Any:
        out: Any = create_empty_array(self._space, n=len(observations))
        stacked = concatenate(self._space, observations, out)
        for rows, array in _array_parts(self._space, observations, stacked):
            for given, became in zip(map(np.asarray, rows), array, strict=True):
                if not self._warned and given.dtype != array.dtype:
                    self._compare(given.ravel(), np.ravel(became))
        return stacked

    def _compare(self, given: Any, became: Any) -> None:
        """Rounding to a narrower real is no loss, but overflowing it is."""
        real = became.dtype.kind == "f"
        lost = np.isinf(became) & ~np.isinf(given.astype(float)) if real else became != given
        if lost.any():
            self._warned = True
            warn_of_cast(became.dtype.name, given[lost][0], became[lost][0])
