"""One leased env."""

import copy
import functools
from collections.abc import Callable, Mapping
from typing import Any, Self, SupportsFloat

import gymnasium
from gymnasium.envs.registration import EnvSpec

from envfarm import _client
from envfarm._codec.spaces import adopt_generators, rebuild_space, walk
from envfarm._trainer.handles import clones
from envfarm._trainer.handles.handle import Handle
from envfarm._trainer.state import snapshots


def local_spec(env_id: str, env_kwargs: Mapping[str, Any] | None) -> EnvSpec | None:
    """This process's spec for an id. The farm's spec is not used: it names modules to import."""
    spec = copy.copy(gymnasium.registry.get(env_id.rpartition(":")[2]))
    if spec is None:
        return None
    spec.kwargs = {**spec.kwargs, **(env_kwargs or {})}
    spec.max_episode_steps = spec.kwargs.pop("max_episode_steps", spec.max_episode_steps)
    return spec


def metadata_of(description: Mapping[str, Any]) -> dict[str, Any]:
    return {"render_modes": [], **(description.get("metadata") or {})}


def space_of(description: dict[str, Any], role: str) -> gymnasium.Space[Any]:
    """The space of a role such as "action", which samples on from where the env seeded it."""
    space = rebuild_space(description[f"{role}_space"])
    adopt_generators(walk(space), description.get(f"{role}_generators", {}))
    return space


class FarmEnv(Handle, gymnasium.Env[Any, Any]):
    """An env on a farm, from `Farmer.acquire`. It belongs to one thread at a time.

    Its slot is given back by `close`, on leaving `with`, and when it is collected.

    `np_random` is a generator in this process, seeded by `reset`, for wrappers to draw from.
    `get_attr("np_random")` gives a copy of the env's own.
    """

    def __init__(self, batch: _client.Batch, spec: EnvSpec | None) -> None:
        self._batch = batch
        description = batch.description(0)
        self.observation_space = space_of(description, "observation")
        self.action_space = space_of(description, "action")
        if "reward_space" in description:
            self.reward_space = space_of(description, "reward")
        self.metadata = metadata_of(description)
        self.render_mode = description.get("render_mode")
        self.spec = spec

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start an episode. A call that was interrupted is waited for and dropped."""
        self._batch.drain()
        return self._begin_reset(seed=seed, options=options)()

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        """Take one action. It runs at most once, even across a broken connection."""
        try:
            return self._batch.step((action,))
        except BaseException:
            self._batch.results_lost = True
            raise

    def render(self) -> Any:
        """Render on the farm, and return the frame."""
        return self._begin_render()()

    def _begin_reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None, **others: object
    ) -> Callable[[], tuple[Any, dict[str, Any]]]:
        if others:
            raise TypeError(
                f"reset got {min(others)!r}, but a Gymnasium env with spaces takes only `seed` and "
                "`options`: pass it in `options`, or leave out the env's spaces"
            )
        super().reset(seed=seed)
        self._batch.start_reset(None, [[seed, options]])
        return functools.partial(self._wait, self._batch.wait_reset)

    def _begin_restore(
        self, snapshot: snapshots.Snapshot, *, seed: int | None = None
    ) -> Callable[[], tuple[Any, dict[str, Any]]]:
        snapshots.start_restore(self._batch, [0], [snapshot], seed)
        return functools.partial(self._wait, self._batch.wait_reset)

    def _begin_clone(self, count: int, *, timeout: float | None) -> Callable[[], list[Self]]:
        return clones.begin(self, self._batch, count, timeout, self.spec)

    def _begin_step(self, action: Any) -> Callable[[], Any]:
        self._batch.start_step((action,))
        return functools.partial(self._wait, self._batch.wait_step)

    def _begin_render(self) -> Callable[[], Any]:
        return self._begin_request(["render", "render", [], {}])
