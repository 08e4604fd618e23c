"""Joins the columns of shards as one Gymnasium vector env lays them out."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector.utils import batch_space, iterate
from numpy.typing import NDArray

Info = dict[Any, Any]
# Rewards, terminations, truncations, info, fault, final observations, and the shard's index.
Columns = tuple[Any, Any, Any, Info, str | None, Any, int]
# The first four of those, for all rows.
Joined = tuple[Any, Any, Any, Info]

_ARRAYS = {np.ndarray}


def _objects(values: Any, count: int) -> NDArray[np.object_]:
    return np.fromiter(values, object, count)


def _as_column(key: object, value: Any, rows: int) -> NDArray[Any]:
    if isinstance(value, np.ndarray) and value.shape[:1] == (rows,):
        return value
    if isinstance(value, list | tuple) and len(value) == rows:
        return _objects(value, rows)
    raise ValueError(f"a shard's info[{key!r}] must have an entry for each of its {rows} rows")


def _join_column(key: object, values: list[Any], sizes: Sequence[int]) -> NDArray[Any]:
    """A shard whose value is None gets zeroes, or None among objects."""
    given = [
        None if value is None else _as_column(key, value, rows)
        for value, rows in zip(values, sizes, strict=True)
    ]
    present = [each for each in given if each is not None]
    if present and len({(each.shape[1:], each.dtype.hasobject) for each in present}) == 1:
        shape, dtype = present[0].shape[1:], present[0].dtype
    else:
        shape, dtype = (), np.dtype(object)
        given = [None if each is None else _objects(each, len(each)) for each in given]
    blank = np.empty if dtype.hasobject else np.zeros
    return np.concatenate(
        [
            blank((rows, *shape), dtype) if each is None else each
            for each, rows in zip(given, sizes, strict=True)
        ]
    )


def _join_plain_arrays(values: list[Any], sizes: list[int]) -> NDArray[Any] | None:
    """The usual case, quickly: each shard has an array with its rows. Otherwise None."""
    try:
        if set(map(type, values)) == _ARRAYS and list(map(len, values)) == sizes:
            return np.concatenate(values)
    except (TypeError, ValueError):  # They have no axis, or their shapes differ.
        pass
    return None


def _join_masks(key: object, infos: Sequence[Info], sizes: list[int]) -> NDArray[np.bool_]:
    """A shard that gives the key without a mask has it for all of its rows."""
    pairs = zip(infos, sizes, strict=True)
    return np.concatenate([info.get(f"_{key}", np.full(rows, key in info)) for info, rows in pairs])


def join_infos(infos: Sequence[Info], sizes: list[int]) -> Info:
    """A key that some shards lack gets a mask, even if the others gave it none."""
    joined: Info = {}
    keys = dict.fromkeys(itertools.chain.from_iterable(infos))
    for key in keys:
        if key in joined:
            continue
        values = [info.get(key) for info in infos]
        if (column := _join_plain_arrays(values, sizes)) is not None:
            joined[key] = column
            continue
        if isinstance(key, str) and key.startswith("_") and key[1:] in keys:
            joined[key] = _join_masks(key[1:], infos, sizes)
            continue
        if any(isinstance(value, dict) for value in values):
            joined[key] = join_infos([{} if each is None else each for each in values], sizes)
        else:
            joined[key] = _join_column(key, values, sizes)
        if any(value is None for value in values):
            joined[f"_{key}"] = _join_masks(key, infos, sizes)
    return joined


@functools.lru_cache(maxsize=64)
def _env_id_shifts(shifts: tuple[tuple[int, int], ...], shards: tuple[int, ...]) -> NDArray[Any]:
    """What to add to each row's env_id. `shifts` has the size and the shift of every shard."""
    return np.concatenate([np.full(*shifts[index], np.int32) for index in shards])


def _shift_env_ids(info: Info, shift: int | NDArray[Any]) -> None:
    for level in info, info.get("players", {}):
        if "env_id" in level:
            level["env_id"] += shift


def _mark_final_observations(info: Info, terminations: Any, truncations: Any) -> None:
    """ale-py fills every row, and gives no mask."""
    if "final_obs" in info and "_final_obs" not in info:
        info["_final_obs"] = terminations | truncations


class ShardResults:
    """Makes what a reset or step returns. The extension calls it, with the observations joined."""

    def __init__(
        self, rows: Sequence[range], space: gymnasium.Space[Any], gives_env_ids: Sequence[bool]
    ) -> None:
        self._rows = rows
        self._space = space
        self._gives_env_ids = gives_env_ids
        self._any_gives_env_ids = any(gives_env_ids)
        pairs = zip(rows, gives_env_ids, strict=True)
        self._shifts = tuple((len(each), each.start if gives else 0) for each, gives in pairs)
        self._last_rewards: NDArray[Any] = np.zeros(0)

    def __call__(
        self, observations: Any, shards: Any, of_reset: bool, joined: Joined | None = None
    ) -> tuple[Any, ...]:
        """`shards` has each shard's columns, or only its index if they are already `joined`."""
        if joined is None:
            return self._join(observations, shards, of_reset)
        self._last_rewards, terminations, truncations, info = joined
        if self._any_gives_env_ids:
            _shift_env_ids(info, _env_id_shifts(self._shifts, shards))
        _mark_final_observations(info, terminations, truncations)
        return observations, *joined

    def _join(
        self, observations: Any, shards: Sequence[Columns], of_reset: bool
    ) -> tuple[Any, ...]:
        if of_reset:
            by_index = {shard[-1]: self._info(shard) for shard in shards}
            infos = [by_index.get(index, {}) for index in range(len(self._rows))]
            return observations, join_infos(infos, [len(rows) for rows in self._rows])

        sizes = [len(self._rows[shard[-1]]) for shard in shards]
        stepped = [shard[:3] for shard in shards if shard[0] is not None]
        if stepped:
            self._last_rewards = stepped[0][0]
        if len(stepped) < len(shards):
            stepped = list(map(self._filled_in, shards, sizes))
        rewards, terminations, truncations = map(np.concatenate, zip(*stepped, strict=True))
        info = join_infos([self._info(shard) for shard in shards], sizes)
        return observations, rewards, terminations, truncations, info

    def _filled_in(self, shard: Columns, rows: int) -> tuple[Any, Any, Any]:
        """A fault, and the reset that follows one, come without columns of their own."""
        rewards, terminations, truncations, _, fault, _, _ = shard
        if rewards is not None:
            return rewards, terminations, truncations
        if truncations is None:
            truncations = np.full(rows, fault is not None)
        like = self._last_rewards
        return np.zeros((rows, *like.shape[1:]), like.dtype), np.zeros(rows, bool), truncations

    def _info(self, shard: Columns) -> Info:
        _, terminations, truncations, info, fault, final, index = shard
        rows = self._rows[index]
        if self._gives_env_ids[index]:
            _shift_env_ids(info, rows.start)
        if terminations is not None:
            _mark_final_observations(info, terminations, truncations)
        if fault is None:
            return info
        marked = np.ones(len(rows), bool)
        cause = {"fault": np.full(len(rows), fault, object), "_fault": marked}
        if final is not None:
            last = _objects(iterate(batch_space(self._space, len(rows)), final), len(rows))
            info |= {"final_obs": last, "_final_obs": marked}
            info |= {"final_info": cause, "_final_info": marked}
        return info | cause
