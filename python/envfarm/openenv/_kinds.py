"""How each kind of env on a farm answers OpenEnv's requests."""

import numbers
import uuid
from collections.abc import Mapping
from typing import Any

from openenv.core.env_server import Action, Observation, State
from openenv.core.env_server.types import EnvironmentMetadata, ResetRequest
from pydantic import ConfigDict, field_validator

from envfarm import aio
from envfarm._trainer.env import FarmEnv
from envfarm._trainer.handles.object_env import FarmObject
from envfarm.errors import ConfigError, raised_by_env
from envfarm.openenv._json_values import from_json, schema_of, takes_json, to_json

Json = dict[str, Any]


class Hosted:
    """An OpenEnv environment, whose worker does all the converting."""

    def __init__(self, env: aio.Env) -> None:
        self.env = env

    async def describe(self, name: str) -> Any:
        return await self.env.get_attr("openenv_description")

    async def reset(self, data: Json) -> Any:
        return await self.env.reset(**data)

    async def step(self, action: Json, kwargs: Json) -> Any:
        return await self.env.step(action, **kwargs)

    async def state(self) -> Any:
        return await self.env.get_attr("state")

    async def call(self, method: str, *args: Any) -> Any:
        return await self.env.call(method, *args)


class WrappedAction(Action):  # type: ignore[misc]
    action: Any


class WrappedObservation(Observation):  # type: ignore[misc]
    observation: Any


class GymnasiumObservation(WrappedObservation):
    terminated: bool = False
    truncated: bool = False


class GymnasiumReset(ResetRequest):  # type: ignore[misc]
    model_config = ConfigDict(extra="forbid")
    options: Json | None = None


def _reply(observation: Json, reward: Any = None, done: Any = False, info: Any = None) -> Json:
    metadata = to_json(info or {})
    return {
        "observation": {"metadata": metadata, **to_json(observation)},
        "reward": to_json(reward),
        "done": bool(done),
        "metadata": metadata,
    }


def _transition(result: Any) -> Json:
    observation, reward, terminated, truncated, info = result
    fields = {"observation": observation, "terminated": terminated, "truncated": truncated}
    return _reply(fields, reward, terminated or truncated, info)


class Plain(Hosted):
    """Any object with `reset` and `step`. The gateway keeps the state that it lacks."""

    action_model: Any = WrappedAction
    observation_model: Any = WrappedObservation

    def __init__(self, env: aio.Env) -> None:
        super().__init__(env)
        self._state: Json = State().model_dump()

    async def describe(self, name: str) -> Any:
        metadata = EnvironmentMetadata(
            name=name, description=f"{name} environment", version="1.0.0"
        )
        return {
            "schemas": {
                "action_cls": self.action_model.model_json_schema(),
                "observation_cls": self.observation_model.model_json_schema(),
                "state_cls": State.model_json_schema(),
            },
            "metadata": metadata.model_dump(),
            "state": self._state,
        }

    async def reset(self, data: Json) -> Any:
        reply = await self._reset({key: data[key] for key in data if key != "episode_id"})
        self._state = {"episode_id": data.get("episode_id") or str(uuid.uuid4()), "step_count": 0}
        return reply

    async def step(self, action: Json, kwargs: Json) -> Any:
        result = await self.env.step(self.action_model.model_validate(action).action)
        self._state["step_count"] += 1
        return self._step_reply(result)

    async def state(self) -> Any:
        return dict(self._state)

    async def call(self, method: str, *args: Any) -> Any:
        raise NotImplementedError("Environment does not support MCP")

    async def _reset(self, kwargs: Json) -> Json:
        match result := await self.env.reset(**kwargs):
            case tuple((observation, Mapping() as info)):
                return _reply({"observation": observation}, info=info)
        return _reply({"observation": result})

    def _step_reply(self, result: Any) -> Json:
        done = self.env.done
        match result:
            case [observation, numbers.Real() as reward, *_, info] if done is not None:
                return _reply({"observation": observation}, reward, done, info)
            case {"reward": reward}:
                return _reply({"observation": result}, reward, done)
        return _reply({"observation": result}, done=done)


def _gymnasium_kind(env: aio.Env) -> type[Plain]:
    action_space, observation_space = env.action_space, env.observation_space
    if not takes_json(action_space):
        raise ConfigError(f"actions of {action_space} have no form in JSON: wrap the env")

    class GymnasiumAction(WrappedAction):
        @field_validator("action")  # type: ignore[untyped-decorator]
        @classmethod
        def in_the_space(cls, value: Any) -> Any:
            return from_json(action_space, value)

    class Gymnasium(Plain):
        action_model = GymnasiumAction
        observation_model = GymnasiumObservation

        async def describe(self, name: str) -> Any:
            description = await super().describe(name)
            schemas = description["schemas"]
            schemas["action_cls"]["properties"]["action"] = schema_of(action_space)
            schemas["observation_cls"]["properties"]["observation"] = schema_of(observation_space)
            return description

        async def _reset(self, kwargs: Json) -> Json:
            request = GymnasiumReset.model_validate(kwargs)
            observation, info = await self.env.reset(seed=request.seed, options=request.options)
            return _transition((observation, None, False, False, info))

        def _step_reply(self, result: Any) -> Json:
            return _transition(result)

    return Gymnasium


async def kind_of(env: aio.Env) -> type[Hosted]:
    if isinstance(env._handle, FarmEnv):
        return _gymnasium_kind(env)
    if not isinstance(env._handle, FarmObject):
        raise ConfigError(
            "the env is a game of several agents, and OpenEnv has one: wrap it in an env that "
            "plays the others"
        )
    try:
        await env.get_attr("openenv_description")
    except AttributeError as error:
        if raised_by_env(error) and "openenv_description" in str(error):
            return Plain
        raise
    return Hosted
