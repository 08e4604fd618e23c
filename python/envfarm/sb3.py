"""Stable-Baselines3's vector interface."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Unpack

import gymnasium
import numpy as np
from gymnasium.spaces.utils import is_space_dtype_shape_equiv
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env.base_vec_env import (
    VecEnv,
    VecEnvIndices,
    VecEnvObs,
    VecEnvStepReturn,
)

from envfarm import _client
from envfarm._trainer import vector_base
from envfarm._trainer.notices.sb3_evaluation import EvaluationGuard
from envfarm._trainer.options import FOREVER, VectorOptions, class_name
from envfarm._trainer.project.fetch import Fetching
from envfarm._trainer.state import snapshots

__all__ = ["FarmVecEnv"]

_OMIT_OPTIONS = 1  # Of `enum reset_omitted`. SB3 passes `options` only if there are some.


class FarmVecEnv(Fetching, VecEnv):
    """Stands in for `SubprocVecEnv`, with envs that run on farms and are replaced if they die.

    Args:
        env_fns: A function for each env, which makes it. They are pickled and run in workers.
        start_method: As `FarmVectorEnv`'s `context`.
        **options: Where the envs run and how faults are handled: see `envfarm.VectorOptions`.
    """

    def __init__(
        self,
        env_fns: Iterable[Callable[[], gymnasium.Env[Any, Any]]],
        start_method: str | None = None,
        **options: Unpack[VectorOptions],
    ) -> None:
        self._base = vector_base.VectorBase(
            env_fns, _client.FRONT_SB3, "same_step", options, start_method
        )
        self._batch, self._fetch = self._base.batch, self._base.fetch
        self._evaluation = EvaluationGuard()
        self.closed = False
        try:
            spaces = self._base.spaces("observation")
            problem = "the observation spaces differ in shape or dtype"
            vector_base.check_spaces(spaces, spaces[0], _stackable, problem)
            self._base.stack_as(spaces[0])
            super().__init__(self._base.count, spaces[0], self._base.spaces("action")[0])
            description = self._batch.description(0)
            self._monitored = class_name(Monitor) in description.get("wrappers", ())
            # VecVideoRecorder asks the envs for their rate only if it knows the vector env's class.
            if rate := description.get("metadata", {}).get("render_fps"):
                self.metadata["render_fps"] = rate
        except BaseException:
            self.close()
            raise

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

    def reset(self) -> VecEnvObs:
        """Reset all envs, with the seeds and options set since the last time."""
        self._batch.drain()
        self._evaluation.begin()
        requests = [
            [None if seed is None else int(seed), options or None, _OMIT_OPTIONS]
            for seed, options in zip(self._seeds, self._options, strict=True)
        ]
        self._batch.start_reset(None, requests)
        seeds, options = self._seeds, self._options
        try:
            results: tuple[VecEnvObs, Any] = self._batch.wait_reset(FOREVER)
            observations, self.reset_infos = results
            self._reset_seeds()
            self._reset_options()
        except BaseException:
            self._batch.results_lost = True
            self._seeds, self._options = seeds, options
            raise
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._batch.start_step(actions)

    def step_wait(self) -> VecEnvStepReturn:
        cut_short = []
        try:
            observations, rewards, dones, infos, reset_infos = self._batch.wait_step(FOREVER)
            for env, info in enumerate(reset_infos):
                if info is not False:
                    self.reset_infos[env] = info
                    if "fault" in infos[env] and self.fault_counts["faults"]:
                        cut_short.append(env)
        except BaseException:
            self._batch.results_lost = True
            raise
        for env in cut_short:
            self._evaluation.discount(env, rewards, infos[env], self._monitored)
        return observations, rewards, dones, infos

    def snapshot(self, env_id: int) -> snapshots.Snapshot:
        """Save where one env is now. It needs the option `snapshots=True`."""
        return snapshots.Snapshot(self._batch.snapshot(env_id))

    def restore(
        self,
        snapshot: snapshots.Snapshot | Sequence[snapshots.Snapshot],
        env_ids: VecEnvIndices = None,
        *,
        seed: int | None = None,
    ) -> tuple[VecEnvObs, list[dict[str, Any]]]:
        """As `FarmVectorEnv.restore`, with a list of the restored envs' infos."""
        return snapshots.restore(self._batch, self._envs_of(env_ids), snapshot, seed)

    def state_dict(self) -> dict[str, Any]:
        """Every env's snapshot, as plain data for a checkpoint. It needs `snapshots=True`."""
        return snapshots.state_dict(self._batch, self.num_envs, [self.action_space])

    def load_state_dict(self, state: Mapping[str, Any]) -> tuple[VecEnvObs, list[dict[str, Any]]]:
        """Go on from a `state_dict`, and return each env's observation and info from there."""
        return snapshots.load_state_dict(self._batch, self.num_envs, [self.action_space], state)

    def close(self) -> None:
        self._base.close()
        self.closed = True

    def get_images(self) -> Sequence[np.ndarray | None]:
        if self.render_mode == "rgb_array":
            return self._call(["render", "render", [], {}], None)
        warnings.warn(f"no images: render_mode is {self.render_mode}, not rgb_array", stacklevel=2)
        return [None] * self.num_envs

    def has_attr(self, attr_name: str) -> bool:
        return all(self._call(["has", attr_name, [], {}], None))

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return self._call(["get", attr_name, [], {}], indices)

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self._call(["set_outer", attr_name, [value], {}], indices)

    def env_method(
        self,
        method_name: str,
        *method_args: Any,
        indices: VecEnvIndices = None,
        **method_kwargs: Any,
    ) -> list[Any]:
        return self._call(["method", method_name, list(method_args), method_kwargs], indices)

    def env_is_wrapped(
        self,
        wrapper_class: type[gymnasium.Wrapper[Any, Any, Any, Any]],
        indices: VecEnvIndices = None,
    ) -> list[bool]:
        return self._call(["is_wrapped", class_name(wrapper_class), [], {}], indices)

    def _envs_of(self, indices: VecEnvIndices) -> list[int]:
        all_envs = range(self.num_envs)  # Indexing it takes negative indices, as SB3's lists do.
        return [all_envs[index] for index in self._get_indices(indices)]

    def _call(self, request: list[Any], indices: VecEnvIndices) -> list[Any]:
        envs = self._envs_of(indices)
        if envs and len(set(envs)) == len(envs):
            return self._base.call([request] * len(envs), envs)
        return [self._base.call([request], [env])[0] for env in envs]


def _stackable(space: gymnasium.Space[Any], first: gymnasium.Space[Any]) -> bool:
    return space == first or is_space_dtype_shape_equiv(space, first)
