"""Makes the exceptions that the extension raises."""

import sys
from typing import Any, cast

import gymnasium.error

from envfarm import errors
from envfarm._codec.exceptions import rebuild

_BUILD_FAILED = 17
_ENV_RAISED = 16, _BUILD_FAILED
# How a worker of release 0.1.0 fails to host an env that has no spaces.
_OLD_FARM_REFUSALS = (
    "which is not a gymnasium.Env",
    "builtins.NoneType is not a Gymnasium space",
    "gymnasium.spaces.space.Space is a custom space",
    "has no attribute 'observation_space'",
)

# By the numbers of `enum farm_status`.
_CLASSES: dict[int, type[errors.FarmError]] = {
    1: errors.UsageError,
    2: errors.ConfigError,
    7: errors.AccessDenied,
    8: errors.UsageError,
    9: errors.Unavailable,
    10: errors.FarmsFull,
    11: errors.Unavailable,
    12: errors.Unavailable,
    13: errors.LeaseEnded,
    14: errors.UsageError,
    **dict.fromkeys(_ENV_RAISED, errors.EnvError),
    18: errors.EnvFault,
    19: errors.EnvFault,
    20: errors.FarmTimeout,
}


class AlreadyPending(errors.FarmError, gymnasium.error.AlreadyPendingCallError):
    pass


class NotPending(errors.FarmError, gymnasium.error.NoAsyncCallError):
    pass


class Closed(errors.LeaseEnded, gymnasium.error.ClosedEnvironmentError):
    pass


def from_status(number: int, name: str, message: bytes, details: Any, env: int) -> BaseException:
    """`details` are what the env's host said of the failure, and `env` is an index or -1."""
    details = details if isinstance(details, dict) else {}
    if (inline := sys.modules.get("envfarm._worker.inline")) and (
        original := inline.take_exception(details)
    ) is not None:
        original.add_note(f"envfarm: raised in {f'env {env}' if env >= 0 else 'an env'}")
        return cast(BaseException, original)
    traceback = details.get("traceback")
    traceback = traceback.rstrip() if isinstance(traceback, str) else ""
    # The library's message quotes the traceback, which the cause is to show.
    text = message.decode(errors="replace")
    text = text.replace(f"\n{traceback}", "").rstrip() if traceback else text

    exception = rebuild(details) if details and number in _ENV_RAISED else None
    if exception is None:
        exception = _CLASSES.get(number, errors.FarmError)(text)
        exception.status = name
        exception.env_index = env if env >= 0 else None
        if isinstance(exception, errors.EnvError) and isinstance(details.get("message"), str):
            exception.message = details["message"]
    else:
        exception.add_note(f"envfarm: {text}")
    if number == _BUILD_FAILED and any(words in text for words in _OLD_FARM_REFUSALS):
        exception.add_note("envfarm: an env without spaces needs a farm that is newer than 0.1.0")

    if traceback:
        where = f"env {env}" if env >= 0 else "the env"
        exception.__cause__ = errors.RemoteTraceback(f"in the worker of {where}:\n{traceback}")
    return exception


def already_pending(attempt: str, pending: str, single: bool) -> Exception:
    if single:
        remedy = "it was interrupted, so call `reset`"
    else:
        collect = "recv" if pending == "send" else f"{pending}_wait"
        remedy = f"call `{collect}` for its result, or `reset` to drop it"
    return AlreadyPending(f"cannot {attempt} while a {pending} is pending: {remedy}", pending)


def not_pending(wanted: str) -> Exception:
    start = "send" if wanted == "send" else f"{wanted}_async"
    return NotPending(f"no {wanted} is pending: call `{start}` first", wanted)


def closed() -> Exception:
    return Closed("the env is closed")


def farmer_closed() -> Exception:
    return Closed("the farmer is closed")


def in_use() -> Exception:
    return errors.UsageError("the env is in another call: it belongs to one thread at a time")


def never_reset(env: int) -> Exception:
    return errors.UsageError(f"env {env} has no observation yet: reset every env first")


def no_such_env(index: object, count: int) -> Exception:
    return errors.UsageError(f"there is no env {index}: indices run from 0 to {count - 1}")


def wrong_count(what: str, given: int, wanted: int) -> Exception:
    return errors.UsageError(f"got {given} {what} for {wanted} envs")


def wrong_batch_size(size: object, sent: int) -> Exception:
    return errors.UsageError(f"batch_size is {size}, but must be from 1 to the {sent} steps sent")


def wrong_out(part: str, problem: str) -> Exception:
    return errors.UsageError(f"{part} {problem}")


def wrong_out_type(part: str, wanted: str, given: object) -> Exception:
    return TypeError(f"{part} must be {wanted}, not {type(given).__name__}")
