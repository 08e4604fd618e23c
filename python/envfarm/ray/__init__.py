"""Farms on a Ray cluster. Ray places them and reserves their CPUs; steps do not go through it."""

import atexit
import json
import numbers
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, Self

try:
    import ray
except ModuleNotFoundError as error:
    if error.name != "ray":
        raise
    raise ModuleNotFoundError("envfarm.ray needs Ray: pip install ray", name="ray") from None

from envfarm._trainer.options import FOREVER, Path, seconds
from envfarm.errors import ConfigError, UsageError
from envfarm.ray._actor import FarmSpec
from envfarm.ray._fleet import Fleet

__all__ = ["Farms", "launch"]

_KEYED = "every launch has a fresh key of its own"
_OWN_SETTINGS = {
    "env": "give it as the first argument",
    "capacity": "give it as a keyword of its own",
    "cpus": "give cpus_per_farm",
    "listen": "a farm listens on its node's address, at a free port",
    "keyfile": _KEYED,
    "keys": _KEYED,
    "insecure": _KEYED,
    "gpus": "a farm deals out those that actor_options={'num_gpus': N} reserves",
    "python": "farms use their actors' interpreter, which runtime_env chooses",
}
_UNNAMED = "the actors belong to this launch alone"
_OWN_ACTOR_OPTIONS = {
    "num_cpus": "give cpus_per_farm",
    "lifetime": "farms end with the process that launched them",
    "max_restarts": "lost farms are always restarted",
    "max_task_retries": "lost farms are always restarted",
    "max_concurrency": "it has no effect on a farm",
    "name": _UNNAMED,
    "get_if_exists": _UNNAMED,
}


class Farms(os.PathLike[str]):
    """What `launch` returns. As a path, it is a farm list that names the farms' key.

    The farms run until `close`, or until this process ends, even if nothing refers to this object.
    """

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._owner = os.getpid()
        atexit.register(self.close)

    @property
    def addresses(self) -> tuple[str, ...]:
        """The farms that are up now, as "host:port"."""
        return self._fleet.addresses()

    def close(self) -> None:
        """Stop the farms, give their CPUs back and remove the key. In a fork, do nothing."""
        if os.getpid() == self._owner:
            self._fleet.close()
            atexit.unregister(self.close)

    def __fspath__(self) -> str:
        if self._fleet.closed:
            raise UsageError("these Ray farms have been closed")
        return self._fleet.list_path

    def __str__(self) -> str:
        return self._fleet.list_path

    def __repr__(self) -> str:
        return f"<envfarm.ray.Farms {'closed' if self._fleet.closed else list(self.addresses)}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "Ray farms cannot be pickled, since their list and key are files on this machine: "
            "call envfarm.ray.launch in the task or actor that trains"
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _count(name: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if int(value) < least:
        raise UsageError(f"{name} must be at least {least}, not {value}")
    return int(value)


def _mapping(name: str, value: object) -> dict[str, Any]:
    if value is None:
        return {}
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise TypeError(f"{name} must be a mapping of names to values, not {value!r}")
    return dict(value)


def _sources(env: Any) -> list[str]:
    if env is None:
        return []
    sources = env if isinstance(env, Sequence) and not isinstance(env, str) else [env]
    if not all(isinstance(source, str | os.PathLike) for source in sources):
        raise TypeError(
            f"env must be a name or a list of names, not {env!r}; to run your own factories, "
            "leave it out and give them to FarmVectorEnv"
        )
    return [os.fsdecode(source) for source in sources]


def _config(settings: dict[str, Any], names_an_env: bool) -> str:
    """The text of the farms' config file. The farm checks it."""
    given = set()
    for name in settings:
        folded = re.sub("[-_ ]", "", name.lower())  # As the farm compares them.
        if folded in _OWN_SETTINGS:
            raise ConfigError(f"settings cannot have {name!r}: {_OWN_SETTINGS[folded]}")
        given.add(folded)
    defaults: dict[str, Any] = {}
    if "loglevel" not in given:
        defaults["log_level"] = "warning"
    if not names_an_env and not given & {"factory", "allowcode"}:
        defaults["allow_code"] = True
    try:
        return json.dumps(defaults | settings, default=os.fspath, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"settings must hold only what JSON can: {error}") from None


def _actor_options(given: dict[str, Any], cpus: int) -> dict[str, Any]:
    for name in given:
        if name in _OWN_ACTOR_OPTIONS:
            raise UsageError(f"actor_options cannot have {name!r}: {_OWN_ACTOR_OPTIONS[name]}")
    return {"scheduling_strategy": "SPREAD", **given, "num_cpus": cpus}


def launch(
    env: Path | Sequence[Path] | None = None,
    *,
    num_farms: int = 1,
    cpus_per_farm: int = 1,
    capacity: int | None = None,
    min_farms: int | None = None,
    timeout: float | None = 120.0,
    settings: Mapping[str, Any] | None = None,
    actor_options: Mapping[str, Any] | None = None,
) -> Farms:
    """Start keyed farms on the cluster that `ray.init` has joined, and restart any that are lost.

    Args:
        env: What `farm serve --env` takes, or a list of such. With None, the farms run the
            factories that the trainer sends.
        num_farms: How many farms to keep up. They are spread over the nodes.
        cpus_per_farm: The CPUs that each reserves in Ray, and sizes itself by.
        capacity: Slots in each farm. None means `cpus_per_farm`.
        min_farms: Return once this many are up, and let the rest join later. None means all.
        timeout: Seconds to wait for them. None is no limit.
        settings: Other keys of a farm's config file, such as `{"step_timeout": "90s"}`.
        actor_options: Ray's options for each farm's actor, such as `num_gpus` or `runtime_env`.

    Raises:
        ConfigError: A farm could not start. The message is the farm's own, or Ray's.
        Unavailable: Too few were up in time. After any failure, nothing stays reserved.
    """
    wanted = _count("num_farms", num_farms, 1)
    needed = wanted if min_farms is None else _count("min_farms", min_farms, 0)
    if needed > wanted:
        raise UsageError(f"min_farms is {needed}, which is more than num_farms, {wanted}")
    cpus = _count("cpus_per_farm", cpus_per_farm, 1)
    slots = cpus if capacity is None else _count("capacity", capacity, 1)
    wait_seconds = seconds(timeout)
    sources = _sources(env)
    spec = FarmSpec(sources, cpus, slots, _config(_mapping("settings", settings), bool(sources)))
    options = _actor_options(_mapping("actor_options", actor_options), cpus)
    if not ray.is_initialized():
        raise UsageError("call ray.init() before envfarm.ray.launch()")

    fleet = Fleet(spec, options, wanted)
    farms = Farms(fleet)
    try:
        fleet.start(needed, None if wait_seconds == FOREVER else wait_seconds)
    except BaseException:
        farms.close()
        raise
    return farms
