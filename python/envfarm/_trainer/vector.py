"""Gymnasium's vector interface."""

import functools
import operator
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self, TypeAlias, Unpack

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces.utils import is_space_dtype_shape_equiv
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_differing_spaces, batch_space, iterate
from numpy.typing import ArrayLike, NDArray

from envfarm import _client, _shipped
from envfarm._trainer import notices, vector_base
from envfarm._trainer.env import local_spec, metadata_of, space_of
from envfarm._trainer.farmer import is_local
from envfarm._trainer.notices.casts import ARRAY_SPACES
from envfarm._trainer.options import VectorOptions, seconds
from envfarm._trainer.project.fetch import Fetching
from envfarm._trainer.state import snapshots
from envfarm.errors import UsageError

Space: TypeAlias = gymnasium.Space[Any]
Seeds: TypeAlias = int | Sequence[int | None] | None
Flags: TypeAlias = NDArray[np.bool_]
Step: TypeAlias = tuple[Any, NDArray[np.float64], Flags, Flags, dict[str, Any]]


def _observation_spaces(spaces: list[Space], mode: object) -> tuple[Space, Space]:
    """The batched space and the single one."""
    if mode == "same":
        single = vector_base.common_space(spaces, "observation")
        return batch_space(single, len(spaces)), single

    problem = "the observation spaces differ in shape or dtype"
    if mode == "different":
        vector_base.check_spaces(spaces, spaces[0], is_space_dtype_shape_equiv, problem)
        return batch_differing_spaces(spaces), spaces[0]
    if not isinstance(mode, tuple) or len(mode) != 2:
        raise UsageError(f"observation_mode must be 'same', 'different' or two spaces: {mode!r}")
    if not all(isinstance(space, gymnasium.Space) for space in mode):
        raise TypeError(f"observation_mode must hold a batched and a single space: {mode!r}")
    vector_base.check_spaces(spaces, mode[1], is_space_dtype_shape_equiv, problem)
    return mode


def _autoreset_mode(mode: str | AutoresetMode) -> AutoresetMode:
    try:
        return AutoresetMode(mode)
    except ValueError:
        names = ", ".join(repr(each.value) for each in AutoresetMode)
        raise UsageError(f"autoreset_mode must be one of {names}, not {mode!r}") from None


def spread_seeds(seed: Seeds, count: int) -> Sequence[int | None]:
    if seed is None:
        return [None] * count
    if isinstance(seed, int | np.integer):
        return range(seed, int(seed) + count)
    if len(seed) != count:
        raise UsageError(f"got {len(seed)} seeds for {count} envs")
    return [None if each is None else operator.index(each) for each in seed]


def masked_envs(mask: object, count: int) -> list[int]:
    if not isinstance(mask, np.ndarray):
        raise TypeError(f"reset_mask must be a NumPy array, not {type(mask).__name__}")
    if mask.shape != (count,):
        raise UsageError(f"reset_mask must have the shape ({count},), not {mask.shape}")
    if mask.dtype != np.bool_:
        raise TypeError(f"reset_mask must have the dtype bool, not {mask.dtype}")
    if not mask.any():
        raise UsageError("reset_mask must mark at least one env")
    return [int(index) for index in np.flatnonzero(mask)]


def listed_envs(env_ids: ArrayLike) -> list[int]:
    envs: list[int] = np.atleast_1d(env_ids).tolist()
    if envs and isinstance(envs[0], bool):
        raise TypeError("env_ids takes indices, not a mask: use np.flatnonzero(mask)")
    return envs


class FarmVectorEnv(Fetching, VectorEnv[Any, Any, Any]):
    """Stands in for `AsyncVectorEnv`, with envs that run on farms and are replaced if they die.

    Args:
        env_fns: A function for each env, which makes it. They run in workers.
        context: Where a private farm's workers come from: a fork of the trainer ("inherit"), a
            clean process ("fork"), or a new program each ("spawn"). None is "fork", unless a
            factory holds something that does not pickle well. "inline" runs the envs in the
            trainer itself, for a debugger or a profiler.
        observation_mode, autoreset_mode: As in Gymnasium.
        shared_memory, copy, daemon: Accepted, and without effect.
        max_concurrency: Without effect, and a warning says so.
        worker: Must be None.
        **options: Where the envs run and how faults are handled: see `VectorOptions`.
    """

    _FRONT = _client.FRONT_GYMNASIUM

    def __init__(
        self,
        env_fns: vector_base.Source,
        shared_memory: bool = True,
        copy: bool = True,
        context: str | None = None,
        daemon: bool = True,
        worker: None = None,
        observation_mode: str | tuple[Space, Space] = "same",
        autoreset_mode: str | AutoresetMode = AutoresetMode.NEXT_STEP,
        max_concurrency: int | None = None,
        **options: Unpack[VectorOptions],
    ) -> None:
        self.closed = True  # Older Gymnasiums close on deletion, even after a failed __init__.
        if worker is not None:
            raise UsageError("a custom `worker` cannot run on a farm: use an env wrapper")
        self._converts_tensors = options.get("check_actions") in (None, True)
        self._warned_of_tensor = False
        if isinstance(env_fns, Sequence) and not isinstance(env_fns, vector_base.NamedEnvs):
            self.env_fns = env_fns
        self.observation_mode = observation_mode
        self.autoreset_mode = _autoreset_mode(autoreset_mode)
        autoreset = self.autoreset_mode.name.lower()
        self._base = vector_base.VectorBase(env_fns, self._FRONT, autoreset, options, context)
        self._batch, self._fetch = self._base.batch, self._base.fetch
        self.closed = False
        try:
            self._describe()
            if max_concurrency is not None and max_concurrency < self.num_envs:
                notices.warn(
                    "max_concurrency has no effect: all workers step at once. To have fewer "
                    "workers, pass envs_per_worker"
                )
        except BaseException:
            self.close()
            raise

    @staticmethod
    def from_vectors(
        vector_fns: Iterable[Callable[[], Any]],
        context: str | None = None,
        **options: Unpack[VectorOptions],
    ) -> "FarmVectorEnv":
        """Join vector envs into one. Each is a shard, which a worker steps with one call.

        Args:
            vector_fns: A function for each shard, which makes a Gymnasium vector env, EnvPool's
                or ale-py's. The shards may differ in size, but not in spaces or autoreset mode.
            context: As in the constructor.
            **options: Where the shards run and how faults are handled: see `VectorOptions`.
        """
        from envfarm._trainer.shards import ShardedVectorEnv  # It imports this module.

        return ShardedVectorEnv(vector_fns, context, options)

    def _describe(self) -> None:
        self.num_envs = self._base.count
        description = self._batch.description(0)
        self.metadata = {**metadata_of(description), "autoreset_mode": self.autoreset_mode}
        self.render_mode = description.get("render_mode")
        if "reward_space" in description:
            self.reward_space = space_of(description, "reward")
        self.observation_space, self.single_observation_space = _observation_spaces(
            self._base.spaces("observation"), self.observation_mode
        )
        self._base.stack_as(self.single_observation_space)
        self.single_action_space = vector_base.common_space(self._base.spaces("action"), "action")
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._action_spaces = {self.num_envs: self.action_space}
        self._takes_arrays = isinstance(self.single_action_space, ARRAY_SPACES)

    @property
    def fault_counts(self) -> dict[str, int]:
        """The "faults", "replays", "fallbacks" and "moves" so far."""
        return self._batch.fault_counts()

    def stats(self) -> dict[str, Any]:
        """Where recent time went, and what would gain most. Any thread may ask, even after `close`.

        Returns:
            "steps_per_second", "waiting", "seconds", "step_seconds", "slowest_envs", "advice",
            "advice_kind" and "gain".
        """
        return self._batch.stats()

    @property
    def farms(self) -> tuple[str, ...]:
        """The farm that holds each env, as "host:port"."""
        return self._base.farms()

    @property  # type: ignore[misc]
    def np_random(self) -> tuple[np.random.Generator, ...]:  # type: ignore[override]
        """A copy of each env's generator."""
        return self.get_attr("np_random")

    @property
    def np_random_seed(self) -> tuple[int, ...]:  # type: ignore[override]
        """Each env's seed."""
        return self.get_attr("np_random_seed")

    def reset(
        self, *, seed: Seeds = None, options: dict[str, Any] | None = None, out: Any = None
    ) -> tuple[Any, dict[str, Any]]:
        """Reset all envs, or those in `options["reset_mask"]`. What is pending is dropped."""
        if out is not None:
            self._batch.check_out(out)
        self._batch.drain()
        self.reset_async(seed, options)
        # A subclass's reset_wait may know nothing of `out`.
        return self.reset_wait() if out is None else self.reset_wait(out=out)

    def reset_async(self, seed: Seeds = None, options: dict[str, Any] | None = None) -> None:
        """Start a reset."""
        seeds = spread_seeds(seed, self.num_envs)
        envs = list(range(self.num_envs))
        if options is not None and "reset_mask" in options:
            options = dict(options)
            envs = masked_envs(options.pop("reset_mask"), self.num_envs)
        self._batch.start_reset(envs, [[seeds[env], options] for env in envs])

    def reset_wait(
        self, timeout: float | None = None, *, out: Any = None
    ) -> tuple[Any, dict[str, Any]]:
        """Wait for the reset. After a `FarmTimeout` or Ctrl-C it is still pending."""
        limit = seconds(timeout)
        try:
            return self._batch.wait_reset(limit, out)
        except BaseException:
            self._batch.results_lost = True
            raise

    def step(self, actions: Any, *, out: Any = None) -> Step:
        """Step all envs. After Ctrl-C, `step_wait` gives the results of a step that was sent.

        Args:
            out: Gets the observations, and is returned in their place. It is an array of their
                shape and dtype, or a dict or tuple of arrays that is nested as they are.
        """
        if type(actions) is not np.ndarray or not self._takes_arrays:
            actions = self._split(actions, self.num_envs)
        try:
            return self._batch.step(actions, out)
        except BaseException:
            self._batch.results_lost = True
            raise

    def step_async(self, actions: Any) -> None:
        """Start a step of all envs."""
        self._batch.start_step(self._split(actions, self.num_envs))

    def step_wait(self, timeout: float | None = None, *, out: Any = None) -> Step:
        """Wait for the step. After a `FarmTimeout` or Ctrl-C it is still pending."""
        limit = seconds(timeout)
        try:
            return self._batch.wait_step(limit, out)
        except BaseException:
            self._batch.results_lost = True
            raise

    def send(self, actions: Any, env_ids: ArrayLike | None = None) -> None:
        """Start a step on each of `env_ids`, or on all envs. `actions` has a row for each."""
        envs = None if env_ids is None else listed_envs(env_ids)
        count = self.num_envs if envs is None else len(envs)
        self._batch.send_steps(envs, self._split(actions, count))

    def recv(
        self,
        batch_size: int | None = None,
        timeout: float | None = None,
        *,
        env_ids: ArrayLike | None = None,
        out: Any = None,
    ) -> tuple[Any, NDArray[np.float64], Flags, Flags, dict[str, Any], NDArray[np.int64]]:
        """Wait for the first `batch_size` sent steps to finish, for those of `env_ids`, or for all.

        Returns:
            What `step` does, with a row for each of those envs, and then their ids.
        """
        limit = seconds(timeout)
        if env_ids is not None and batch_size is not None:
            raise UsageError("recv takes batch_size or env_ids, not both")
        envs = None if env_ids is None else listed_envs(env_ids)
        try:
            if envs is None:
                step, received = self._batch.receive_steps(batch_size, limit, out)
            else:
                step, received = self._batch.receive_chosen(envs, limit, out)
            return *step, received
        except BaseException:
            self._batch.results_lost = True
            raise

    def _split(self, actions: Any, count: int) -> Iterable[Any]:
        """An action for each of `count` envs."""
        is_tensor = hasattr(actions, "__dlpack__") and not isinstance(actions, np.ndarray)
        stays = is_tensor and not self._converts_tensors
        if self._takes_arrays and hasattr(actions, "__array__") and not stays:
            if is_tensor and not self._warned_of_tensor:
                self._warned_of_tensor = True
                notices.warn_of_tensor(actions)
            return np.asarray(actions)
        if count not in self._action_spaces:
            self._action_spaces[count] = batch_space(self.single_action_space, count)
        return iterate(self._action_spaces[count], actions)

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Call a method of each env or one of its wrappers, or read it if it is not callable."""
        self.call_async(name, *args, **kwargs)
        return self.call_wait()

    def call_async(self, name: str, /, *args: Any, **kwargs: Any) -> None:
        """Start a call."""
        self._batch.start_call(None, [["call", name, list(args), kwargs]] * self.num_envs)

    def call_wait(self, timeout: float | None = None) -> tuple[Any, ...]:
        """Wait for the call. After a `FarmTimeout` or Ctrl-C it is still pending."""
        limit = seconds(timeout)
        try:
            return tuple(self._batch.wait_call(limit))
        except BaseException:
            self._batch.results_lost = True
            raise

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """The same as `call(name)`, as in Gymnasium."""
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """Set an attribute. A list or tuple holds a value for each env; anything else is shared."""
        if not isinstance(values, list | tuple):
            values = [values] * self.num_envs
        self._base.call([["set", name, [value], {}] for value in values])

    def render(self) -> tuple[Any, ...]:
        """A frame from each env."""
        return tuple(self._base.call([["render", "render", [], {}]] * self.num_envs))

    def snapshot(self, env_id: int) -> snapshots.Snapshot:
        """Save where one env is now. It needs the option `snapshots=True`."""
        return snapshots.Snapshot(self._batch.snapshot(env_id))

    def restore(
        self,
        snapshot: snapshots.Snapshot | Sequence[snapshots.Snapshot],
        env_ids: ArrayLike | None = None,
        *,
        seed: int | None = None,
    ) -> tuple[Any, dict[str, Any]]:
        """Bring the envs of `env_ids`, or all, to a snapshot, or each to its own of a list.

        With a `seed`, their generators then move to the streams of `seed`, `seed + 1` and so on.
        What is pending is dropped.

        Returns:
            The observations of all envs and the infos of these, as a reset with a mask does.
        """
        envs = list(range(self._base.count)) if env_ids is None else listed_envs(env_ids)
        return snapshots.restore(self._batch, envs, snapshot, seed)

    def state_dict(self) -> dict[str, Any]:
        """Every env's snapshot, as plain data for a checkpoint. It needs `snapshots=True`."""
        return snapshots.state_dict(self._batch, self._base.count, self._sampled_spaces())

    def load_state_dict(self, state: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        """Go on from a `state_dict`. It takes the place of `reset`, and returns what that does."""
        spaces = self._sampled_spaces()
        return snapshots.load_state_dict(self._batch, self._base.count, spaces, state)

    def _sampled_spaces(self) -> list[Space]:
        return [self.action_space, self.single_action_space]

    def close_extras(self, timeout: float | None = None, terminate: bool = False) -> None:
        """Give the slots back.

        Args:
            timeout: Seconds to wait for a pending call, after which `terminate` applies.
            terminate: Kill a private farm's workers without waiting for their envs to close.
        """
        pending = self._batch.pending
        self._base.close(timeout, terminate)
        if pending not in ("", "send"):  # A first-ready trainer always has steps in flight.
            message = (
                f"Calling `close` while waiting for a pending call to `{pending}` to complete."
            )
            warnings.warn(message, stacklevel=3)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _wants_shards(mode: object, num_shards: int | None, has_wrappers: bool) -> bool:
    if mode is None:
        if num_shards is not None:
            raise UsageError('num_shards needs vectorization_mode="vector_entry_point"')
        return False
    if getattr(mode, "value", mode) != "vector_entry_point":
        raise TypeError(
            f'vectorization_mode takes only "vector_entry_point", not {mode!r}: '
            "envs always run in worker processes, so leave it out"
        )
    if has_wrappers:
        raise UsageError(
            "a vector entry point has no single envs for wrappers: use vector wrappers"
        )
    return True


def _goes_by_name(env: str | EnvSpec, options: Mapping[str, Any]) -> bool:
    if not isinstance(env, str):
        return False
    listed = options.get("farms") is not None and not is_local(options["farms"])
    return (listed and not options.get("ship")) or _client.is_native(os.fsencode(env))


def source_of(
    env: str | EnvSpec,
    count: int,
    env_kwargs: Mapping[str, Any] | None,
    wrappers: Sequence[Callable[[Any], Any]],
    options: Mapping[str, Any],
) -> vector_base.Source:
    """A name for the farms to make the envs from, or else factories."""
    if isinstance(env, str) and not wrappers and _goes_by_name(env, options):
        return vector_base.NamedEnvs(env, count, env_kwargs)
    arguments = env, dict(env_kwargs or {}), list(wrappers)
    return [functools.partial(_shipped.make_wrapped, *arguments)] * count


def make_vec(
    id: str | os.PathLike[str] | EnvSpec,
    num_envs: int = 1,
    *,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[Callable[[gymnasium.Env[Any, Any]], gymnasium.Env[Any, Any]]] | None = None,
    autoreset_mode: str | AutoresetMode | None = None,
    vectorization_mode: str | gymnasium.VectorizeMode | None = None,
    num_shards: int | None = None,
    context: str | None = None,
    **options: Unpack[VectorOptions],
) -> FarmVectorEnv:
    """Make `num_envs` envs of one kind.

    Args:
        id: A name that the farms offer. On a private farm, or with `wrappers`, what
            `gymnasium.make` takes. A private farm also takes a built-in env or a C plug-in.
        env_kwargs: Arguments for each env.
        wrappers: Applied to each env in turn. They are shipped, as `FarmVectorEnv`'s factories are.
        autoreset_mode: By default next-step, or the mode that a vector entry point has.
        vectorization_mode: "vector_entry_point" runs the env's own vector env, in shards.
        num_shards: How many, which must divide `num_envs`. By default the most that do, up to 4.
        context: As for `FarmVectorEnv`.
        **options: Where the envs run and how faults are handled: see `VectorOptions`.
    """
    env = id if isinstance(id, EnvSpec) else os.fspath(id)
    num_envs = operator.index(num_envs)
    if num_envs < 1:
        raise UsageError(f"num_envs must be at least 1, not {num_envs}")
    native = isinstance(env, str) and _client.is_native(os.fsencode(env))
    if native and wrappers:
        raise UsageError(f"{env} is a C env, which takes vector wrappers only")

    mode = None if autoreset_mode is None else _autoreset_mode(autoreset_mode)
    if _wants_shards(vectorization_mode, num_shards, bool(wrappers)):
        from envfarm._trainer import shards  # It imports this module.

        source = shards.split(env, num_envs, num_shards, env_kwargs, _goes_by_name(env, options))
        sharded = shards.ShardedVectorEnv(source, context, options, mode)
        sharded.spec = env if isinstance(env, EnvSpec) else local_spec(env, env_kwargs)
        return sharded

    source = source_of(env, num_envs, env_kwargs, wrappers or (), options)
    envs = FarmVectorEnv(
        source, context=context, autoreset_mode=mode or AutoresetMode.NEXT_STEP, **options
    )
    envs.spec = env if isinstance(env, EnvSpec) else local_spec(env, env_kwargs)
    return envs
