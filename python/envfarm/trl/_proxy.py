"""A class with the public functions of an env's class and no others, as TRL makes tools of them."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from envfarm._trainer.handles.object_env import FarmObject
from envfarm.trl._remote import Remote

# A handle keeps `close` for ending the lease, so a tool of that name is called by another.
_CLOSE_TOOL = "_envfarm_close_tool"


def _call(remote: Remote, name: str, /, *args: Any, **kwargs: Any) -> Any:
    def request(env: FarmObject) -> Any:
        if name == "reset":
            env._batch.drain()
            return env._begin_reset(*args, **kwargs)
        if name == "step":
            return env._begin_step(*args, **kwargs)
        return env._begin_call(_CLOSE_TOOL if name == "close" else name, *args, **kwargs)

    return {"reset": remote.reset, "get_reward": remote.score}.get(name, remote.run)(request)


def _forwarding(kind: type, name: str) -> Callable[..., Any]:
    """A method with the signature, docstring and asyncness of the class's function."""

    def blocking(self: Proxy, /, *args: Any, **kwargs: Any) -> Any:
        return _call(self._envfarm_remote, name, *args, **kwargs)

    async def awaitable(self: Proxy, /, *args: Any, **kwargs: Any) -> Any:
        return await self._envfarm_remote.in_thread(lambda: blocking(self, *args, **kwargs))

    original = getattr(kind, name)
    method: Any = awaitable if inspect.iscoroutinefunction(original) else blocking
    functools.update_wrapper(method, original)
    method.__doc__ = _docstring(kind, name)
    if isinstance(inspect.getattr_static(kind, name), staticmethod):
        signature = inspect.signature(original)
        receiver = inspect.Parameter("_self", inspect.Parameter.POSITIONAL_ONLY)
        parameters = [receiver, *signature.parameters.values()]
        method.__signature__ = signature.replace(parameters=parameters)
    forwarding: Callable[..., Any] = method
    return forwarding


def _docstring(kind: type, name: str) -> str | None:
    """A function without one inherits it, as in `inspect.getdoc`."""
    docs = (getattr(base, name).__doc__ for base in kind.__mro__ if hasattr(base, name))
    return next(filter(None, docs), None)


class Proxy:
    """Whatever is not a tool is looked up on the farm, for reward functions that read the env."""

    _envfarm_class: type
    _envfarm_remote: Remote

    def __init__(self, remote: Remote) -> None:
        vars(self)["_envfarm_remote"] = remote

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("__", "_envfarm_")):
            raise AttributeError(name)
        member = inspect.getattr_static(self._envfarm_class, name, None)
        if isinstance(member, classmethod):
            return functools.partial(_call, self._envfarm_remote, name)
        if inspect.isfunction(member) or isinstance(member, staticmethod):
            return functools.partial(_forwarding(self._envfarm_class, name), self)
        return self._envfarm_remote.run(lambda env: env._begin_get_attr(name))

    def __setattr__(self, name: str, value: Any) -> None:
        self._envfarm_remote.run(lambda env: env._begin_set_attr(name, value))


@functools.cache  # TRL gives each class a column of rewards.
def proxy_class(kind: type) -> type[Proxy]:
    functions = inspect.getmembers(kind, inspect.isfunction)
    members = {name: _forwarding(kind, name) for name, _ in functions if not name.startswith("_")}
    return type(
        kind.__name__, (Proxy,), {**members, "__doc__": kind.__doc__, "_envfarm_class": kind}
    )


def class_for_workers(kind: type) -> type:
    """The class itself, unless it needs a second name for its `close`."""
    if not inspect.isfunction(getattr(kind, "close", None)):
        return kind
    members = {_CLOSE_TOOL: inspect.getattr_static(kind, "close"), "__module__": kind.__module__}
    return type(kind)(kind.__name__, (kind,), members)


def fault(env: object) -> Exception | None:
    """Why this rollout's env was lost, or None, as it always is for an env that is on no farm."""
    return env._envfarm_remote.fault if isinstance(env, Proxy) else None
