"""The package's exceptions."""

import multiprocessing


class FarmError(Exception):
    """The base of every exception that envfarm defines."""

    status: str | None = None
    """The protocol's name for the cause, such as "full". None if no farm was involved."""

    env_index: int | None = None
    """The env of a vector env that failed, if it was one env's failure."""


class UsageError(FarmError, ValueError):
    """A value was refused, and the lease is still good.

    If it was an argument, nothing ran. If it was a result, the env has run and the result is lost.
    """


class ConfigError(FarmError, ValueError):
    """A farm list, key file or setting is wrong."""


class AccessDenied(FarmError, PermissionError):
    """The key is wrong or missing, or the farm does not allow what was asked."""


class Unavailable(FarmError):
    """No slot could be had. The message says what was wrong with each farm."""


class FarmsFull(Unavailable):
    """The farms that offer the env have too few free slots."""


class FarmTimeout(FarmError, TimeoutError, multiprocessing.TimeoutError):
    """The caller's time ran out. The envs go on, and their results can still be waited for."""


class LeaseEnded(FarmError):
    """The lease had already ended, so the call did not run."""


class EnvError(FarmError):
    """The env's own code raised an exception whose type cannot be rebuilt in this process."""

    message: str | None = None
    """That exception's own text, without its type or where it was raised."""


class EnvFault(FarmError):
    """An env is beyond use: its worker died or hung, or its farm was lost.

    Env code raises this to have itself replaced, as when its simulator's server is gone.
    """


class RemoteTraceback(Exception):
    """Stands as the cause of an env's exception, so that both tracebacks are printed."""


def raised_by_env(error: BaseException) -> bool:
    """Whether the env's own code raised this, in a method or in its constructor.

    It is False for every failure of envfarm's, such as a lost worker or a value that cannot travel.
    """
    if isinstance(error, FarmError) and error.status is not None:
        return isinstance(error, EnvError)
    return isinstance(error.__cause__, RemoteTraceback)
