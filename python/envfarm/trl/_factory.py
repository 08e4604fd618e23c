"""The `environment_factory`."""

import inspect
import os
import pickle
import threading
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, Self, Unpack

import cloudpickle

from envfarm._trainer import exceptions
from envfarm._trainer.farmer import ConfinementRules, Farmer
from envfarm._trainer.handles.object_env import FarmObject
from envfarm._trainer.options import ACQUIRE_TIMEOUT, FarmList, Path, SingleOptions, check_names
from envfarm.errors import UsageError
from envfarm.trl._proxy import class_for_workers, proxy_class
from envfarm.trl._remote import Remote

# A trainer does not say how many envs it will make, and a slot costs nothing until it is used.
_PRIVATE_CAPACITY = 4096


class _Plan(NamedTuple):
    env_class: type
    farms: FarmList | None
    key_file: Path | None
    confine: bool | ConfinementRules
    stops: bool
    acquire_timeout: float | None
    options: SingleOptions

    def open_farmer(self) -> Farmer:
        if self.farms is not None:
            return Farmer(self.farms, key_file=self.key_file)
        if isinstance(self.confine, Mapping):
            return Farmer.local(_PRIVATE_CAPACITY, confine=True, **self.confine)
        return Farmer.local(_PRIVATE_CAPACITY, confine=self.confine)


def _unpickle(data: bytes) -> "Factory":
    return Factory(pickle.loads(data))


class Factory:
    """What `factory` returns. Each call leases an env.

    It opens its farmer at the first call in each process, so a pickled copy shares nothing.
    """

    def __init__(self, plan: _Plan) -> None:
        self._plan = plan
        self._shipped_class = class_for_workers(plan.env_class)
        self._opening = threading.Lock()
        self._farmers: dict[int, Farmer] = {}
        self._is_closed = False

    def __call__(self) -> Any:
        kind = self._plan.env_class
        return proxy_class(kind)(Remote(kind.__name__, self._acquire, self._plan.stops))

    def close(self) -> None:
        """Give back every env's slot now, and not when the trainer is collected or exits."""
        with self._opening:
            self._is_closed = True
            if farmer := self._farmers.pop(os.getpid(), None):
                farmer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (cloudpickle.dumps(self._plan),)

    def _farmer(self) -> Farmer:
        with self._opening:
            if self._is_closed:
                raise exceptions.farmer_closed()
            if os.getpid() not in self._farmers:
                self._farmers[os.getpid()] = self._plan.open_farmer()
            return self._farmers[os.getpid()]

    def _acquire(self) -> FarmObject:
        plan = self._plan
        env = self._farmer().acquire(self._shipped_class, plan.acquire_timeout, **plan.options)
        if not isinstance(env, FarmObject):
            env.close()
            raise UsageError(
                f"{plan.env_class.__name__} has spaces, so its reset cannot take a row of "
                "data: hold it in a class whose public methods are the tools"
            )
        return env


def _check_class(kind: object) -> None:
    if not inspect.isclass(kind):
        raise TypeError(
            f"the tools are read from a class, and {kind!r} is none: give the env's class, and "
            "its arguments in env_kwargs"
        )
    if not inspect.isfunction(getattr(kind, "reset", None)):
        raise TypeError(f"{kind.__name__} has no reset method, which TRL requires")
    if any(base.__module__ == "openenv.core.env_server.interfaces" for base in kind.__mro__):
        raise TypeError(
            f"{kind.__name__} is an OpenEnv Environment, whose methods are no tools: hold it in a "
            "class whose public methods are"
        )


def factory(
    env_class: type,
    *,
    farms: FarmList | None = None,
    key_file: Path | None = None,
    confine: bool | ConfinementRules = False,
    on_lost: Literal["stop", "skip"] = "stop",
    acquire_timeout: float | None = ACQUIRE_TIMEOUT,
    **options: Unpack[SingleOptions],
) -> Factory:
    """An `environment_factory` for TRL, each of whose envs has a process of its own.

    Args:
        env_class: The class that TRL would have been given.
        farms: A farm list, whose farms need `--allow-code`. By default a private farm.
        key_file: The key of `farms`.
        confine: True, or the rules of `Farmer.local`, to confine the envs of a private farm.
        on_lost: For an env that is lost and not replayed. "stop" raises `RolloutLost` out of the
            trainer. "skip" logs a warning, and has the rollout's `get_reward` return None.
        acquire_timeout: Seconds to wait for a slot.
        options: Those of `Farmer.acquire`, such as `env_kwargs`, `step_timeout` and `on_fault`.
    """
    _check_class(env_class)
    check_names(options, SingleOptions.__annotations__)
    if on_lost not in ("stop", "skip"):
        raise UsageError(f'on_lost is "stop" or "skip", not {on_lost!r}')
    if isinstance(farms, Farmer):
        raise TypeError("farms cannot be an open Farmer, which would not pickle: give its list")
    if farms is None and key_file is not None:
        raise UsageError("key_file needs farms: a private farm has no key")
    if farms is not None and confine is not False:
        raise UsageError("confine is for a private farm: start listed farms with --confine")
    stops = on_lost == "stop"
    return Factory(_Plan(env_class, farms, key_file, confine, stops, acquire_timeout, options))
