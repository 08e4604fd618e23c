"""What a worker's envs are made from, and how their failures are reported."""

import contextlib
import functools
import importlib
import pickle
import platform
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs import registration

from envfarm import _game_ids, _host
from envfarm._codec import exceptions
from envfarm._worker import debugger, project, sb3_monitor, shutdown
from envfarm._worker.calls import InvalidRequest
from envfarm._worker.carry.streams import global_generators
from envfarm._worker.games.hosted_game import HostedGame
from envfarm._worker.hosted_env import HostedEnv
from envfarm._worker.hosted_shard import HostedShard
from envfarm._worker.objects import openenv
from envfarm._worker.objects.event_loop import EventLoop
from envfarm._worker.objects.hosted_object import HostedObject, has_spaces
from envfarm._worker.wrapper_state import is_game
from envfarm.errors import EnvFault

KINDS = ("gymnasium", "factory", "code")


class NotFound(Exception):
    """The operator named something that does not exist. No traceback would help."""


def seed_global_generators() -> None:
    """Workers fork from one template, and would all draw the same numbers."""
    global_generators.seed_afresh()


def _versions() -> dict[str, str]:
    import cloudpickle  # A worker that is sent no code is smaller without it.

    return {
        "Python": platform.python_version(),
        "cloudpickle": cloudpickle.__version__,
        "envfarm": _host.VERSION,
        "gymnasium": gymnasium.__version__,
        "numpy": np.__version__,
    }


def _unpickle(code: bytes) -> Any:
    """The factory. Its large arrays stay in the shared data, until the env writes to them."""
    shared = _host.map_shared_data()
    if shared is None:
        return pickle.loads(code)
    extents, pickled = _host.unpack(code)
    pairs = zip(extents[::2], extents[1::2], strict=True)
    return pickle.loads(pickled, buffers=[shared[start : start + size] for start, size in pairs])


class Source:
    """Makes envs. With no factory, each request brings a pickled one, and pickles are allowed."""

    def __init__(
        self, factory: Callable[..., Any] | None, shard_factory: Callable[..., Any] | None = None
    ) -> None:
        self._factory = factory
        self._shard_factory = shard_factory or factory
        self.pickles = factory is None
        self._building = False

    def factory_for(self, code: bytes) -> Any:
        return _unpickle(code)

    def make(
        self, kwargs: object, code: bytes | None, shard: bool = False, rows: int = 0
    ) -> HostedEnv | HostedObject | HostedShard:
        kwargs = {} if kwargs is None else kwargs
        if not isinstance(kwargs, dict) or not all(isinstance(name, str) for name in kwargs):
            raise InvalidRequest("env_kwargs must be a map with text keys")
        if self._factory is None and not code:
            raise InvalidRequest("this source runs the trainer's code, and none was sent")

        self._building = True
        if shard:
            return self._make_shard(kwargs, code, rows)
        global_generators.used()  # Other envs' draws count, but this constructor's will not.
        loop = EventLoop()
        with sb3_monitor.deferring_logs() as logs:
            env = loop.resolve((self._factory or self.factory_for(code or b""))(**kwargs))
        hosted: HostedEnv | HostedObject
        if has_spaces(env):
            hosted = HostedEnv(env, logs, self.pickles)
        elif is_game(env):
            hosted = HostedGame(env, self.pickles)
        elif openenv.is_environment(env):
            hosted = openenv.host(env, loop, self.pickles)
        else:
            hosted = HostedObject(env, loop, self.pickles)
        self._building = False
        return hosted

    def _make_shard(self, kwargs: dict[str, Any], code: bytes | None, rows: int) -> HostedShard:
        if rows:
            if "num_envs" in kwargs:
                raise InvalidRequest("env_kwargs cannot hold num_envs: that is the shard's rows")
            kwargs = {**kwargs, "num_envs": rows}
        made = (self._shard_factory or self.factory_for(code or b""))(**kwargs)
        hosted = HostedShard(made, rows, self.pickles)
        self._building = False
        return hosted

    def explain(self, error: BaseException, fault_on: Any, status: int) -> tuple[int, str, bytes]:
        """The failure's final status, one line about it, and its packed details."""
        building, self._building = self._building, False
        if isinstance(error, SystemExit):
            shutdown.end(error.code)
        if isinstance(error, InvalidRequest):
            return _host.REFUSED, _one_line(str(error)), b""

        error = debugger.explained(error)
        details = exceptions.describe(error, self.pickles)
        faults = fault_on if isinstance(fault_on, list | tuple) else ()
        if status == _host.RAISED and (
            isinstance(error, EnvFault) or any(name in faults for name in details["mro"])
        ):
            status = _host.FAULT
        message = _one_line(details["message"])
        if status != _host.REFUSED:
            message = f"{details['type']}: {message}".removesuffix(": ")
        if project.current and (remedy := project.current.remedies.for_error(error)):
            message += f"; {_one_line(remedy)}"
        if building and self.pickles:
            details["versions"] = _versions()
            listed = ", ".join(" ".join(pair) for pair in details["versions"].items())
            message += f" (the worker has {listed})"
        return status, message, _host.pack(details, self.pickles)


def _one_line(text: str) -> str:
    line = " ".join(text[:1000].replace("\0", " ").splitlines())
    return line.encode("utf-8", "backslashreplace").decode()


def _import(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise NotFound(error) from None
        raise


def _make_by_spec(spec: registration.EnvSpec, /, **kwargs: Any) -> Any:
    if "id" in kwargs:
        raise InvalidRequest("env_kwargs cannot hold an id: the farm's operator chooses the env")
    return gymnasium.make(spec, **kwargs)


def _make_shard_by_spec(spec: registration.EnvSpec, /, **kwargs: Any) -> Any:
    if chosen := kwargs.keys() & {"id", "vectorization_mode", "vector_kwargs", "wrappers"}:
        raise InvalidRequest(f"env_kwargs cannot hold {min(chosen)}: the operator chooses the env")
    return gymnasium.make_vec(spec, vectorization_mode="vector_entry_point", **kwargs)


def _load_id(name: str) -> Source:
    module, _, env_id = name.rpartition(":")
    if module:
        _import(module)
    if _game_ids.is_game_id(name):
        return Source(_game_ids.factory_of(name))
    try:
        # Unlike gymnasium.spec(), this finds the newest version of an id that names none.
        spec = registration._find_spec(env_id)
    except gymnasium.error.Error as error:
        raise NotFound(error) from None
    for each in (spec, *spec.additional_wrappers):
        if isinstance(entry_point := getattr(each, "entry_point", None), str):
            registration.load_env_creator(entry_point)
    return Source(
        functools.partial(_make_by_spec, spec), functools.partial(_make_shard_by_spec, spec)
    )


def _load_factory(name: str) -> Callable[..., Any]:
    module, _, path = name.partition(":")
    if not module or not path:
        raise NotFound("a factory is written MODULE:CALLABLE")
    namespace = _import(module)
    try:
        factory: Callable[..., Any] = functools.reduce(getattr, path.split("."), namespace)
    except AttributeError as error:
        raise NotFound(error) from None
    if not callable(factory):
        raise NotFound(f"{path} is not callable")
    return factory


def load(kind: str, name: str, modules: list[str]) -> Source:
    """Imports all that the source needs, and makes no env."""
    if kind == "code":
        modules = [*modules, *name.split()[1:]]  # A local farm's names end in their modules.
    for module in modules:
        # For shipped code the modules are a guess. A factory that needs one will fail by itself.
        with contextlib.suppress(*((Exception, SystemExit) if kind == "code" else ())):
            _import(module)
    if kind == "code":
        return Source(None)
    return _load_id(name) if kind == "gymnasium" else Source(_load_factory(name))
