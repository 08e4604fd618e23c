"""OpenEnv's own server, given a stand-in for the env whose every call goes to a lease."""

import contextvars
import functools
from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import FastAPI
from fastapi.responses import JSONResponse
from openenv.core.env_server import ConcurrencyConfig, Environment, HTTPEnvServer, WSErrorCode
from openenv.core.env_server.types import State

from envfarm.openenv._kinds import Hosted, Json
from envfarm.openenv._session import Failure, Service, Session

_NO_RESET = (
    "no reset has come on this connection, so there is no episode to step. If the client has "
    "reconnected, as it does after a timeout, its old episode is lost: reset to start another"
)

on_session: contextvars.ContextVar[Callable[["StandIn"], None]] = contextvars.ContextVar("session")
"""Told of the session that the server makes for the connection in this task."""


class _Observation:
    """A reply from the farm, with the members that OpenEnv reads from an `Observation`."""

    def __init__(self, reply: Json) -> None:
        self._fields = reply["observation"]
        self.reward, self.done = reply["reward"], reply["done"]
        self.metadata = reply.get("metadata")

    def model_dump(self, **_: object) -> Any:
        return self._fields


class _Model:
    """Stands for a model that only the farms have. They validate, so nothing is checked here."""

    def __init__(self, schema: Json) -> None:
        self._schema = schema

    def model_json_schema(self) -> Json:
        return self._schema

    def model_validate(self, data: Json) -> Json:
        return data


class _Tools:
    """The members that OpenEnv uses of an MCP client."""

    def __init__(self, session: Session) -> None:
        self._session = session

    async def list_tools(self) -> Any:
        return await self._session.run(lambda env: env.call("openenv_list_tools"))

    async def call_tool(self, name: str, arguments: Any) -> Any:
        return await self._session.run(lambda env: env.call("openenv_call_tool", name, arguments))


class StandIn(Environment):  # type: ignore[misc]
    """Making one costs nothing, so the server's own capacity only limits open sessions."""

    SUPPORTS_CONCURRENT_SESSIONS = True

    def __init__(self, service: Service) -> None:
        self.session = Session(service)
        self.mcp_client = _Tools(self.session)
        self.needs_reset = False
        self.failure: Failure | None = None
        """That of the last request. The server knows only its message, and not its code."""
        self._description = service.description
        self._state: Json | Exception = service.description["state"]

    async def reset_async(self, /, **kwargs: Any) -> _Observation:
        reply = await self._run(lambda env: env.reset(kwargs), is_reset=True)
        self.needs_reset = False
        return _Observation(reply)

    async def step_async(self, action: Json, /, **kwargs: Any) -> _Observation:
        if self.needs_reset and action.get("type") != "list_tools":
            self.failure = Failure(WSErrorCode.SESSION_ERROR, _NO_RESET)
            raise self.failure
        return _Observation(await self._run(lambda env: env.step(action, kwargs)))

    # OpenEnv requires these two, and calls only their async forms.
    reset, step = reset_async, step_async

    async def _task(self, name: str, *args: Any) -> Any:
        return await self._run(lambda env: env.call("openenv_task", name, *args))

    list_splits = functools.partialmethod(_task, "list_splits")
    list_tasks = functools.partialmethod(_task, "list_tasks")
    num_tasks = functools.partialmethod(_task, "num_tasks")
    get_task = functools.partialmethod(_task, "get_task")
    get_task_range = functools.partialmethod(_task, "get_task_range")

    async def fetch_state(self) -> None:
        """The server reads `state` without awaiting, so this must come first."""
        try:
            self._state = await self._run(lambda env: env.state())
        except Exception as error:
            self._state = error

    @property
    def state(self) -> Json:
        if isinstance(self._state, Exception):
            raise self._state
        return self._state

    def get_metadata(self) -> Any:
        return self._description["metadata"]

    def close(self) -> None:
        self.session.close()

    async def _run(
        self, request: Callable[[Hosted], Awaitable[Any]], is_reset: bool = False
    ) -> Any:
        try:
            return await self.session.run(request, is_reset)
        except Failure as failure:
            self.failure = failure
            raise


class Server(HTTPEnvServer):  # type: ignore[misc]
    def __init__(self, service: Service) -> None:
        settings = service.settings
        models = {name: _Model(each) for name, each in service.description["schemas"].items()}
        limits = ConcurrencyConfig(
            max_concurrent_envs=settings.max_sessions,
            session_timeout=settings.idle_timeout + settings.reply_timeout,
        )
        super().__init__(
            functools.partial(StandIn, service),
            models["action_cls"],
            models["observation_cls"],
            concurrency_config=limits,
            env_name=settings.name,
            state_cls=State,
            reset_observation_cls=models.get("reset_observation_cls"),
        )
        self.app = FastAPI(title="OpenEnv Environment HTTP API", version="1.0.0")
        self.app.add_exception_handler(Failure, _http_response)
        self.register_routes(self.app)
        self.state_cls = models[
            "state_cls"
        ]  # The routes needed a real model, but /schema does not.

    def named_session(self, session_id: str) -> StandIn | None:
        found: StandIn | None = self._sessions.get(session_id)
        return found

    async def end_session(self, session_id: str) -> None:
        await self._destroy_session(session_id)

    async def _create_session(self) -> tuple[str, StandIn]:
        session_id, env = await super()._create_session()
        # A stand-in never blocks, so it needs no thread of its own.
        self._session_executors.pop(session_id).shutdown(wait=False)
        if tell := on_session.get(None):
            tell(env)
        return session_id, env

    async def _run_mcp_client_operation(self, *arguments: Any) -> Any:
        """The worker keeps the real client connected."""
        *_, operation = arguments
        return await operation()


async def _http_response(_: object, failure: Failure) -> Any:
    if "errors" in failure.details:
        return JSONResponse({"detail": failure.details["errors"]}, 422)
    return JSONResponse({"detail": str(failure)}, 503)
