"""One client's lease, from its first request until it is lost, idle or closed."""

import asyncio
import json
import logging
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from time import monotonic
from typing import Any

from openenv.core.env_server import WSErrorCode
from pydantic import ValidationError

from envfarm import aio
from envfarm.errors import EnvError, FarmError, Unavailable, UsageError, raised_by_env
from envfarm.openenv._kinds import Hosted
from envfarm.openenv._settings import Settings

_log = logging.getLogger("envfarm")

_QUEUE_SHARE = 0.9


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


class _Alarm:
    """A deadline that moves twice in each request, which mostly needs no new timer."""

    def __init__(self, ring: Callable[[str], None]) -> None:
        self._ring = ring
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = self._due = math.inf
        self._reason = ""

    def set(self, due: float, reason: str) -> None:
        self._due, self._reason = due, reason
        if due < self._timer_due:
            self.cancel()
            self._timer = asyncio.get_running_loop().call_later(due - monotonic(), self._check)
            self._timer_due = due

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._timer_due = None, math.inf

    def _check(self) -> None:
        self.cancel()
        if monotonic() < self._due:
            self.set(self._due, self._reason)
        else:
            self._ring(self._reason)


class Session:
    """It takes a slot at its first request. Once that is lost, only a reset takes another."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._settings = settings = service.settings
        self._leased: Hosted | None = None
        self._why_lost: str | None = None
        self._is_closed = False
        self._turn = asyncio.Lock()
        self._acquiring: asyncio.Timeout | None = None
        self._alarm = _Alarm(self._lose)
        self._too_slow = (
            f"the env did not answer within {settings.reply_timeout:g} s of the request, "
            "the gateway's --reply-timeout"
        )
        self._too_silent = (
            f"its client sent nothing for {settings.idle_timeout:g} s, the gateway's --idle-timeout"
        )

    async def run(self, request: Callable[[Hosted], Awaitable[Any]], is_reset: bool = False) -> Any:
        """Make a request of the env. Within the reply timeout, it returns or raises."""
        due = monotonic() + self._settings.reply_timeout
        async with self._turn:  # HTTP requests that name a session may overlap.
            if self._is_closed or (self._why_lost and not is_reset):
                raise self._lost()
            leased = self._leased or await self._acquire(due)
            self._alarm.set(due, self._too_slow)
            try:
                result = await request(leased)
            except Exception as error:
                raise self._explain(error) from None
            finally:
                if self._leased:
                    self._alarm.set(monotonic() + self._settings.idle_timeout, self._too_silent)
            self._why_lost = None
            return result

    def close(self) -> None:
        """Give back the slot or the place in the queue, and end any request. It never waits."""
        self._is_closed = True
        self._release("the session is closed")
        if self._acquiring and not self._acquiring.expired():
            self._acquiring.reschedule(0)

    async def _acquire(self, due: float) -> Hosted:
        name, options = self._settings.name, self._settings.lease_options()
        seconds = due - monotonic()
        try:
            async with asyncio.timeout(seconds) as self._acquiring:
                # The farmer gives up first, which leaves time to build the env and to run it.
                env = await self._service.farmer.acquire(name, _QUEUE_SHARE * seconds, **options)
        except Exception as error:
            raise (self._lost() if self._is_closed else self._not_leased(error)) from None
        finally:
            self._acquiring = None
        if self._is_closed:
            await env.close()
            raise self._lost()
        self._leased = self._service.kind(env)
        return self._leased

    def _not_leased(self, error: Exception) -> Failure:
        name = self._settings.name
        if isinstance(error, Unavailable):
            failure = Failure(WSErrorCode.CAPACITY_REACHED, f"no slot came free: {error}")
        else:
            is_late = self._acquiring and self._acquiring.expired()
            cause = self._too_slow if is_late else f"{type(error).__name__}: {error}"
            message = f"{name} could not be built: {cause}"
            failure = Failure(WSErrorCode.FACTORY_ERROR, message, factory_name=name)
        _log.warning("%s", failure)
        return failure

    def _explain(self, error: Exception) -> Exception:
        if self._leased and _is_fatal(error):
            self._lose(str(error))
        return _for_the_client(error) if self._leased else self._lost()

    def _lost(self) -> Failure:
        message = f"the episode is lost, and a reset starts another: {self._why_lost}"
        return Failure(WSErrorCode.SESSION_ERROR, message)

    def _lose(self, why: str) -> None:
        _log.warning("a session has lost its env: %s", why)
        self._release(why)

    def _release(self, why: str) -> None:
        """A request that is running then raises, and its worker is killed."""
        self._why_lost = why
        self._alarm.cancel()
        if self._leased:
            self._leased.env._lease.close()
            self._leased = None
