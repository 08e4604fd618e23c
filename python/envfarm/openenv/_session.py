"""One client's lease, from its first request until it is lost, idle or closed."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from openenv.core.env_server import WSErrorCode
from pydantic import ValidationError

from envfarm import aio
from envfarm.errors import EnvError, FarmError, Unavailable, UsageError, raised_by_env
from envfarm.openenv._kinds import Hosted
from envfarm.openenv._settings import Settings

_log = logging.getLogger("envfarm")


class Failure(Exception):
    """A request has failed. `details` are the `data` of OpenEnv's error message."""

    def __init__(self, code: Any, message: str, **more: Any) -> None:
        super().__init__(message)
        self.details = {"message": message, "code": code, **more}


@dataclass(frozen=True)
class Service:
    """What all of a gateway's sessions share."""

    settings: Settings
    farmer: aio.Farmer
    kind: type[Hosted]
    description: dict[str, Any]


def _for_the_client(error: Exception) -> Exception:
    """An exception that has left the env usable, as OpenEnv's server would have met it."""
    errors = getattr(error, "validation_errors", None)
    if isinstance(error, ValidationError):
        errors = json.loads(error.json())
    if errors is not None:
        return Failure(WSErrorCode.VALIDATION_ERROR, "Invalid message", errors=errors)
    if isinstance(error, EnvError) and error.message is not None:
        return RuntimeError(error.message)
    return error


def _is_fatal(error: Exception) -> bool:
    is_ours = isinstance(error, FarmError) and not raised_by_env(error)
    return is_ours and not isinstance(error, UsageError)


class Session:
    """It takes a slot at its first request. Once that is lost, only a reset takes another."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._settings = service.settings
        self._leased: Hosted | None = None
        self._why_lost: str | None = None
        self._is_closed = False
        self._turn = asyncio.Lock()
        self._deadline: asyncio.Timeout | None = None
        self._idle_timer: asyncio.TimerHandle | None = None

    async def run(self, request: Callable[[Hosted], Awaitable[Any]], is_reset: bool = False) -> Any:
        """Make a request of the env. Within the reply timeout, it returns or raises."""
        due = asyncio.get_running_loop().time() + self._settings.reply_timeout
        async with self._turn:  # HTTP requests that name a session may overlap.
            if self._is_closed or (self._why_lost and not is_reset):
                raise self._lost()
            if self._idle_timer:
                self._idle_timer.cancel()
            try:
                async with asyncio.timeout_at(due) as self._deadline:
                    result = await request(self._leased or await self._acquire(due))
                self._why_lost = None
                return result
            except Exception as error:
                raise self._explain(error) from None
            finally:
                self._deadline = None
                self._await_next_request()

    def close(self) -> None:
        """Give the slot back, and end any request. It never waits."""
        self._is_closed = True
        self._why_lost = "the session is closed"
        self._release()
        if self._deadline and not self._deadline.expired():
            self._deadline.reschedule(0)

    async def _acquire(self, due: float) -> Hosted:
        # The farmer gives up first, since it can say what was wrong with each farm.
        patience = 0.95 * (due - asyncio.get_running_loop().time())
        options = self._settings.lease_options()
        env = await self._service.farmer.acquire(self._settings.name, patience, **options)
        self._leased = self._service.kind(env)
        return self._leased

    def _explain(self, error: Exception) -> Exception:
        if self._is_closed:
            self._release()  # The slot may have been granted just as the session closed.
            return self._lost()
        is_late = self._deadline is not None and self._deadline.expired()
        limit = f"{self._settings.reply_timeout:g} s, the gateway's --reply-timeout"
        if not self._leased:
            return self._not_leased(TimeoutError(f"it took over {limit}") if is_late else error)
        if not is_late and not _is_fatal(error):
            return _for_the_client(error)
        self._lose(f"the env did not answer within {limit}" if is_late else str(error))
        return self._lost()

    def _not_leased(self, error: Exception) -> Failure:
        name = self._settings.name
        if isinstance(error, Unavailable):
            failure = Failure(WSErrorCode.CAPACITY_REACHED, f"no slot came free: {error}")
        else:
            message = f"{name} could not be built: {type(error).__name__}: {error}"
            failure = Failure(WSErrorCode.FACTORY_ERROR, message, factory_name=name)
        _log.warning("%s", failure)
        return failure

    def _lost(self) -> Failure:
        message = f"the episode is lost, and a reset starts another: {self._why_lost}"
        return Failure(WSErrorCode.SESSION_ERROR, message)

    def _lose(self, why: str) -> None:
        _log.warning("a session has lost its env: %s", why)
        self._why_lost = why
        self._release()

    def _await_next_request(self) -> None:
        if self._leased:
            seconds = self._settings.idle_timeout
            why = f"its client sent nothing for {seconds:g} s, the gateway's --idle-timeout"
            self._idle_timer = asyncio.get_running_loop().call_later(seconds, self._lose, why)

    def _release(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
        if self._leased:
            self._leased.env._lease.close()
            self._leased = None
