"""Calls an environment as OpenEnv's server would, with JSON's values in the place of models."""

import contextlib
import inspect
import json
from collections.abc import Callable
from typing import Any

from openenv.core import env_server
from openenv.core.env_server.http_server import _make_json_serializable
from openenv.core.env_server.mcp_environment import get_server_tools
from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from envfarm._codec.exceptions import is_plain
from envfarm._worker.objects.event_loop import EventLoop
from envfarm._worker.objects.openenv.models import has_tools, models_of

_TOOL_ACTIONS = "list_tools", "call_tool"


def _as_plain_error(error: ValidationError) -> ValueError:
    """Pydantic's exception cannot be rebuilt elsewhere, so its list goes in an attribute."""
    errors = json.loads(error.json())
    plain = ValueError(str(error))
    vars(plain)["validation_errors"] = (
        errors if is_plain(errors) else json.loads(error.json(include_input=False))[:100]
    )
    return plain


def _reply(observation: Any) -> Any:
    return to_jsonable_python(env_server.serialize_observation(observation))


def _method(env: Any, name: str, loop: EventLoop) -> Callable[..., Any]:
    """An env's `reset` or `step` as a blocking function. An async form of its own is preferred."""
    inherited = getattr(env_server.Environment, f"{name}_async")
    is_async = getattr(type(env), f"{name}_async") is not inherited
    function = getattr(env, f"{name}_async" if is_async else name)
    is_async |= inspect.iscoroutinefunction(function)
    parameters = inspect.signature(function).parameters
    takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters.values())

    def call(*args: Any, **kwargs: Any) -> Any:
        if kwargs and not takes_all:  # OpenEnv's clients count on the others being dropped.
            kwargs = {key: value for key, value in kwargs.items() if key in parameters}
        returned = function(*args, **kwargs)
        return loop.resolve(returned) if is_async else returned

    return call


class Adapter:
    """Its public names take the place of the environment's own."""

    def __init__(self, env: Any, loop: EventLoop) -> None:
        self._env = env
        self._resolve = loop.resolve
        self._models = models_of(env)
        self._has_tools = has_tools(env)
        self._reset, self._step = _method(env, "reset", loop), _method(env, "step", loop)
        self._session = contextlib.AsyncExitStack()
        self._has_session = callable(getattr(env, "mcp_session", None))
        if self._has_session:
            self._resolve(self._session.enter_async_context(env.mcp_session()))

    def reset(self, /, **kwargs: Any) -> Any:
        try:
            return _reply(self._reset(**kwargs))
        except ValidationError as error:
            raise _as_plain_error(error) from error

    def step(self, action: Any, /, **kwargs: Any) -> Any:
        try:
            return _reply(self._step(self._parse(action), **kwargs))
        except ValidationError as error:
            raise _as_plain_error(error) from error

    def close(self) -> None:
        try:
            if self._has_session:
                self._resolve(self._session.aclose())
        finally:
            self._resolve(self._env.close())

    @property
    def state(self) -> Any:
        state = self._env.state
        return to_jsonable_python(
            state.model_dump() if hasattr(state, "model_dump") else dict(state or {})
        )

    @property
    def openenv_description(self) -> dict[str, Any]:
        """What a server says of the env without a session."""
        schemas = {
            name: model.model_json_schema() for name, model in self._models._asdict().items()
        }
        return {
            "schemas": schemas,
            "metadata": to_jsonable_python(self._env.get_metadata()),
            "state": self._state_before_reset(),
        }

    def openenv_task(self, name: str, *args: Any) -> Any:
        """A method of OpenEnv's `TaskProvider`."""
        if not callable(method := getattr(self._env, name, None)):
            raise NotImplementedError(name)
        return to_jsonable_python(_make_json_serializable(self._resolve(method(*args))))

    def openenv_list_tools(self) -> Any:
        """The tools, as the JSON-RPC method `tools/list` gives them."""
        if client := getattr(self._env, "mcp_client", None):
            tools = self._use(client, client.list_tools)
        elif server := getattr(self._env, "mcp_server", None):
            tools = [
                {
                    "name": tool.name,
                    "description": tool.description or "",
                    "inputSchema": tool.parameters or {},
                }
                for tool in get_server_tools(server).values()
            ]
        else:
            tools = self._step_for_tools(env_server.ListToolsAction()).tools
        return to_jsonable_python(_make_json_serializable(tools))

    def openenv_call_tool(self, name: str, arguments: Any) -> Any:
        """A tool's result, as the JSON-RPC method `tools/call` gives it."""
        if client := getattr(self._env, "mcp_client", None):
            result = self._use(client, lambda: client.call_tool(name=name, arguments=arguments))
        elif server := getattr(self._env, "mcp_server", None):
            if not (tool := get_server_tools(server).get(name)):
                raise LookupError(f"Tool not found: {name}")
            result = self._resolve(tool.fn(**arguments))
        else:
            action = env_server.CallToolAction(tool_name=name, arguments=arguments)
            result = self._step_for_tools(action)
        return to_jsonable_python(_make_json_serializable(result))

    def _state_before_reset(self) -> Any:
        try:
            return self.state
        except Exception:  # Many envs make their state in reset.
            return {}

    def _parse(self, action: Any) -> Any:
        if isinstance(action, dict):
            is_for_tools = self._has_tools and action.get("type") in _TOOL_ACTIONS
            model = env_server.CallToolAction if is_for_tools else self._models.action_cls
            return env_server.deserialize_action(action, model)
        if isinstance(action, env_server.Action):
            return action
        raise TypeError(
            f"an action is a dict of the fields of {self._models.action_cls.__name__}, "
            f"not {type(action).__name__}"
        )

    def _use(self, client: Any, operation: Callable[[], Any]) -> Any:
        async def connected() -> Any:
            async with client:
                return await operation()

        return self._resolve(operation() if client.is_connected() else connected())

    def _step_for_tools(self, action: Any) -> Any:
        if self._models.action_cls not in (env_server.CallToolAction, env_server.ListToolsAction):
            raise NotImplementedError("Environment does not support MCP")
        return self._step(action)
