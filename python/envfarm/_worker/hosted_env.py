"""One env in a worker, as the host in C sees it."""

import dataclasses
import inspect
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import Env, spaces, wrappers
from gymnasium.envs.registration import EnvSpec

from envfarm._codec.exceptions import is_plain
from envfarm._codec.objects import type_name
from envfarm._codec.spaces import describe_space, generators_of, walk
from envfarm._worker import identity, project, sb3_monitor, shutdown, wrapper_state
from envfarm._worker.carry.comparison import Loss
from envfarm._worker.snapshot import StartRecord


def plain_items(items: Any) -> dict[Any, Any]:
    return {key: value for key, value in dict(items or {}).items() if is_plain([key, value])}


def _plain_spec(env: Env[Any, Any]) -> EnvSpec | None:
    """The env's spec as plain data. A wrapper's arguments become None if they cannot travel."""
    try:
        spec = env.spec
    except Exception:  # Each wrapper computes its own spec, and some fail to.
        return None
    if not isinstance(spec, EnvSpec):
        return None
    entry_points: dict[str, Any] = {
        name: None
        for name in ("entry_point", "vector_entry_point")
        if callable(getattr(spec, name))
    }
    added = tuple(
        each if is_plain(each) else dataclasses.replace(each, kwargs=None)
        for each in spec.additional_wrappers
    )
    kwargs = project.with_trainers_paths(plain_items(spec.kwargs))
    plain = dataclasses.replace(spec, kwargs=kwargs, additional_wrappers=added, **entry_points)
    return plain if is_plain(plain) else None


def _needs_reset_keywords(env: Env[Any, Any]) -> bool:
    """Whether `reset` has no default for its seed or options, so that none may be left out."""
    try:
        parameters = inspect.signature(env.reset).parameters
    except (TypeError, ValueError):
        return False
    return any(
        name in parameters and parameters[name].default is inspect.Parameter.empty
        for name in ("seed", "options")
    )


def _reward_space(layers: list[Any], pickles: bool) -> dict[str, Any]:
    """What the description says of the objectives that an env declares, as MO-Gymnasium's do."""
    for layer in layers:
        if wrapper_state.is_a(layer, "mo_gymnasium:LinearReward"):
            break
        space = inspect.getattr_static(layer, "reward_space", None)
        if isinstance(space, spaces.Box):
            zero = np.zeros(space.shape, space.dtype)
            return {"reward_space": describe_space(space, pickles), "zero_reward": zero}
    return {}


_Statistic = Callable[[], float]


def _statistics(layers: list[Any]) -> tuple[str | None, _Statistic, _Statistic]:
    """The info key of the outermost episode statistics, and their return and length so far."""
    for layer in layers:
        if wrapper_state.is_a(layer, "mo_gymnasium:MORecordEpisodeStatistics"):
            break  # MO-Gymnasium's returns are arrays, which a fault's statistics cannot hold.
        if isinstance(layer, wrappers.RecordEpisodeStatistics):
            return (
                layer._stats_key,
                lambda: wrapper_state.as_real(layer.episode_returns),  # noqa: B023
                lambda: layer.episode_lengths,  # noqa: B023
            )
        if wrapper_state.is_a(layer, wrapper_state.MONITOR):
            return "episode", sb3_monitor.RunningReturn(layer), lambda: len(layer.rewards)  # noqa: B023
    return None, float, float


class HostedEnv:
    def __init__(
        self, env: Env[Any, Any], logs: list[sb3_monitor.DeferredLog], pickles: bool
    ) -> None:
        self.env = env
        self._logs = logs
        self._pickles = pickles
        self._layers = wrapper_state.layers_of(env)
        self._episode_key, self.episode_return, self.episode_length = _statistics(self._layers)
        self._record = StartRecord(self._layers, pickles)

    def describe(self) -> dict[str, Any]:
        env = self.env
        spec = _plain_spec(env)
        description: dict[str, Any] = {
            "observation_space": describe_space(env.observation_space, self._pickles),
            "action_space": describe_space(env.action_space, self._pickles),
            "metadata": plain_items(env.metadata),
            "render_mode": env.render_mode if is_plain(env.render_mode) else None,
            "spec": spec,
            "identity": identity.identity(self._layers),
            "arguments": identity.arguments_hash(spec.kwargs if spec else {}),
            "wrappers": [type_name(type(layer)) for layer in self._layers[:-1]],
            **_reward_space(self._layers, self._pickles),
        }
        optional = {
            "project_warnings": project.warnings(),
            "episode_key": self._episode_key,
            "needs_reset_keywords": _needs_reset_keywords(env),
            "uncarried": self._record.uncarried,
            "saves_mid_episode": self._record.takes_checkpoints(),
            "reports_effects": True,
            "observation_generators": generators_of(walk(env.observation_space)),
            "action_generators": generators_of(walk(env.action_space)),
        }
        return description | {key: value for key, value in optional.items() if value}

    def call(self, request: object) -> Any:
        return self._record.call(request)

    def save(self, is_last: bool = False) -> bytes:
        while self._logs:
            self._logs.pop().begin()
        return self._record.save(is_last=is_last)

    def hand_over(self) -> bytes:
        return self.save(is_last=True)

    def left_behind(self) -> list[Loss]:
        """As StartRecord.left_behind(), for a record that came from hand_over()."""
        return self._record.left_behind()

    def warning(self) -> str:
        return self._record.warning()

    def checkpoint(self) -> bytes:
        return self._record.save(mid_episode=True)

    def restore(self, state: object, diverge: bool) -> None:
        self._record.restore(state, diverge)
        while self._logs:
            self._logs.pop().resume()

    def close(self) -> None:
        try:
            self.env.close()
        except SystemExit as request:
            shutdown.end(request.code)
        except Exception:
            traceback.print_exc()
        shutdown.flush()
