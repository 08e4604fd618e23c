"""A vector env whose leases are shards: whole vector envs, each of which is some of its rows."""

import functools
import itertools
import operator
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Dict, Tuple
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike, NDArray

from envfarm import _client
from envfarm._trainer import vector, vector_base
from envfarm._trainer.env import metadata_of, space_of
from envfarm._trainer.options import VectorOptions
from envfarm._trainer.shard_results import ShardResults
from envfarm.errors import UsageError

# Results may depend on the number of shards, so the default must not depend on the machine.
_MOST_DEFAULT_SHARDS = 4


def split(
    env: str | EnvSpec,
    num_envs: int,
    num_shards: int | None,
    env_kwargs: Mapping[str, Any] | None,
    by_name: bool,
) -> vector_base.Source:
    """Equal shards of an env's vector entry point."""
    if num_shards is None:
        num_shards = max(n for n in range(1, _MOST_DEFAULT_SHARDS + 1) if num_envs % n == 0)
    num_shards = operator.index(num_shards)
    if num_shards < 1 or num_envs % num_shards:
        raise UsageError(f"num_shards must divide the {num_envs} envs, and {num_shards} does not")
    rows = num_envs // num_shards
    if isinstance(env, str) and by_name:
        return vector_base.NamedEnvs(env, num_shards, env_kwargs, rows)
    make = functools.partial(gymnasium.make_vec, env, rows, "vector_entry_point")
    return [functools.partial(make, **(env_kwargs or {}))] * num_shards


def _cut(space: gymnasium.Space[Any], actions: Any, cuts: list[slice]) -> list[Any]:
    """The part of a batch of actions that lies in each of `cuts`."""
    if isinstance(space, Dict):
        if not isinstance(actions, Mapping) or actions.keys() != space.keys():
            raise UsageError(f"the actions must be a dict with the keys {list(space)}")
        parts = [_cut(space[key], actions[key], cuts) for key in space]
        return [dict(zip(space, each, strict=True)) for each in zip(*parts, strict=True)]
    if isinstance(space, Tuple):
        if len(actions) != len(space):
            raise UsageError(f"the actions must be a tuple of {len(space)} parts")
        parts = [_cut(*pair, cuts) for pair in zip(space, actions, strict=True)]
        return list(zip(*parts, strict=True))
    array = np.asarray(actions)
    count = cuts[-1].stop if cuts else 0
    if array.ndim == 0:
        raise UsageError(
            f"the actions must have a row for each of {count} envs, not be {actions!r}"
        )
    if len(array) != count:
        raise UsageError(f"got {len(array)} actions for {count} envs")
    return [array[cut] for cut in cuts]


def _cuts(sizes: Iterable[int]) -> list[slice]:
    edges = itertools.accumulate(sizes, initial=0)
    return list(itertools.starmap(slice, itertools.pairwise(edges)))


def _lease(
    source: vector_base.Source, options: VectorOptions, context: str | None
) -> vector_base.VectorBase:
    try:
        return vector_base.VectorBase(source, _client.FRONT_SHARDS, "disabled", options, context)
    except UsageError as error:
        if 'no option "vector_env"' not in str(error):
            raise
        raise UsageError(f"{error}\nThat farm is too old to run shards: upgrade it") from None


class ShardedVectorEnv(vector.FarmVectorEnv):
    """What `from_vectors` gives, and `make_vec` for a vector entry point."""

    shards: tuple[range, ...]
    """The rows of each shard."""

    def __init__(
        self,
        source: vector_base.Source,
        context: str | None,
        options: VectorOptions,
        wanted_mode: AutoresetMode | None = None,
    ) -> None:
        self.closed = True
        self.observation_mode = "same"
        self._base = _lease(source, options, context)
        self._batch, self._fetch = self._base.batch, self._base.fetch
        self.closed = False
        try:
            self._describe()
            if wanted_mode not in (None, self.autoreset_mode):
                raise UsageError(
                    f"autoreset_mode is {wanted_mode}, but the shards reset themselves, by "
                    f"{self.autoreset_mode}"
                )
            self._warn_of_equal_seeds()
        except BaseException:
            self.close()
            raise

    def _describe(self) -> None:
        self._descriptions = [self._batch.description(index) for index in range(self._base.count)]
        first = self._descriptions[0]
        self._cuts = _cuts(each["rows"] for each in self._descriptions)
        self.shards = tuple(range(cut.start, cut.stop) for cut in self._cuts)
        self._starting_at = {rows.start: index for index, rows in enumerate(self.shards)}
        self.num_envs = self.shards[-1].stop
        self._env_ids = np.arange(self.num_envs, dtype=np.int64)
        self.autoreset_mode = AutoresetMode[first["autoreset"].upper()]
        self.metadata = {**metadata_of(first), "autoreset_mode": self.autoreset_mode}
        self.render_mode = first.get("render_mode")
        self.single_observation_space = space_of(first, "observation")
        self.single_action_space = space_of(first, "action")
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._takes_arrays = False
        gives_ids = [bool(each.get("gives_env_ids")) for each in self._descriptions]
        self._batch.stack_with(ShardResults(self.shards, self.single_observation_space, gives_ids))

    def _warn_of_equal_seeds(self) -> None:
        seeds = [seed for each in self._descriptions for seed in each.get("fixed_seeds") or ()]
        if len(set(seeds)) < len(seeds):
            warnings.warn(
                "envs of these EnvPool shards have equal seeds, so they play the same episodes: "
                "give each shard seed + its first row",
                stacklevel=4,
            )

    @property
    def farms(self) -> tuple[str, ...]:
        """The farm that holds each env, as "host:port"."""
        farms = self._base.farms()
        return tuple(farms[index] for index, rows in enumerate(self.shards) for _ in rows)

    def reset_async(self, seed: vector.Seeds = None, options: dict[str, Any] | None = None) -> None:
        """Start a reset. A shard gets `seed` plus its first row."""
        mask = np.ones(self.num_envs, bool)
        if options is not None and "reset_mask" in options:
            options = dict(options)
            mask = options.pop("reset_mask")
            vector.masked_envs(mask, self.num_envs)
        seeds = self._seeds(seed)
        chosen = [index for index, cut in enumerate(self._cuts) if mask[cut].any()]
        requests = [[seeds[index], self._options(index, options, mask)] for index in chosen]
        self._batch.start_reset(chosen, requests)

    def _require(self, index: int, ability: str, problem: str) -> None:
        if not self._descriptions[index].get(ability):
            raise UsageError(f"shard {index} ({self.shards[index]}) {problem}")

    def _seeds(self, seed: vector.Seeds) -> list[Any]:
        if seed is None:
            return [None] * len(self.shards)
        if any(each.get("fixed_seeds") for each in self._descriptions):
            warnings.warn(
                "EnvPool's seeds are fixed when it is made, so its shards ignore reset(seed=...)",
                stacklevel=4,
            )
        if isinstance(seed, int | np.integer):
            return [int(seed) + rows.start for rows in self.shards]
        for index in range(len(self.shards)):
            self._require(index, "takes_seed_lists", "takes one seed, not a list of seeds")
        seeds = vector.spread_seeds(seed, self.num_envs)
        return [seeds[cut] for cut in self._cuts]

    def _options(self, index: int, options: dict[str, Any] | None, mask: vector.Flags) -> Any:
        part = mask[self._cuts[index]]
        if part.all():
            return options
        self._require(index, "takes_reset_masks", "takes no reset_mask of only some of its rows")
        return {**(options or {}), "reset_mask": part}

    def _split(self, actions: Any, count: int) -> list[Any]:
        return _cut(self.single_action_space, actions, self._cuts)

    def _whole_shards(self, env_ids: ArrayLike) -> list[int]:
        envs, chosen, at = vector.listed_envs(env_ids), [], 0
        while at < len(envs):
            index = self._starting_at.get(envs[at])
            if index is None or envs[at : at + len(self.shards[index])] != [*self.shards[index]]:
                raise UsageError(
                    f"env_ids must hold whole shards, each with its rows in order, but env "
                    f"{envs[at]} begins none: see envs.shards"
                )
            chosen.append(index)
            at += len(self.shards[index])
        return chosen

    def send(self, actions: Any, env_ids: ArrayLike | None = None) -> None:
        """Start a step on the shards whose rows are `env_ids`, or on all."""
        chosen = None if env_ids is None else self._whole_shards(env_ids)
        cuts = self._cuts if chosen is None else _cuts(len(self.shards[each]) for each in chosen)
        self._batch.send_steps(chosen, _cut(self.single_action_space, actions, cuts))

    def _shards_in(self, batch_size: int) -> int:
        sizes = sorted({len(rows) for rows in self.shards})
        if len(sizes) > 1 or operator.index(batch_size) % sizes[0]:
            raise UsageError(
                f"batch_size must be a whole number of equal shards, but it is {batch_size}, and "
                f"the shards have {' or '.join(map(str, sizes))} rows"
            )
        return batch_size // sizes[0]

    def recv(
        self,
        batch_size: int | None = None,
        timeout: float | None = None,
        *,
        env_ids: ArrayLike | None = None,
        out: Any = None,
    ) -> tuple[Any, NDArray[Any], vector.Flags, vector.Flags, dict[str, Any], NDArray[np.int64]]:
        """As for single envs, but `batch_size` and `env_ids` must come to whole shards."""
        if out is not None and env_ids is None and len(set(map(len, self.shards))) > 1:
            raise UsageError("with shards of unequal sizes, recv(out=...) needs env_ids")
        count = None if batch_size is None else self._shards_in(batch_size)
        chosen = None if env_ids is None else self._whole_shards(env_ids)
        try:
            step = super().recv(count, timeout, env_ids=chosen, out=out)
        except UsageError as error:
            if not str(error).startswith(f"batch_size is {count},"):
                raise
            raise UsageError(f"counting whole shards, not {batch_size} rows, {error}") from None
        try:
            return *step[:5], np.concatenate([self._env_ids[self._cuts[each]] for each in step[5]])
        except BaseException:
            self._batch.results_lost = True
            raise

    def call_async(self, name: str, /, *args: Any, **kwargs: Any) -> None:
        """Start a call."""
        self._batch.start_call(None, [["call", name, list(args), kwargs]] * len(self.shards))

    def call_wait(self, timeout: float | None = None) -> tuple[Any, ...]:
        """Wait for the call. A shard without single envs gives its own value for each row."""
        return tuple(itertools.chain.from_iterable(super().call_wait(timeout)))

    def set_attr(self, name: str, values: Any) -> None:
        """Set an attribute. A list or tuple holds a value for each env; anything else is shared."""
        if not isinstance(values, list | tuple):
            values = [values] * self.num_envs
        if len(values) != self.num_envs:
            raise UsageError(f"got {len(values)} values for {self.num_envs} envs")
        self._base.call([["set", name, [list(values[cut])], {}] for cut in self._cuts])

    def render(self) -> tuple[Any, ...]:
        """A frame from each env."""
        frames = self._base.call([["render", "render", [], {}]] * len(self.shards))
        return tuple(itertools.chain.from_iterable(frames))
