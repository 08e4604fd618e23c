"""A trainer's connection to its farms."""

import atexit
import contextlib
import functools
import json
import os
from collections.abc import Iterable, Mapping
from typing import Any, Self, TypeAlias, TypedDict, Unpack

from envfarm import _client
from envfarm._trainer import private_farm
from envfarm._trainer.handles.lease_plan import EnvSource, plan_lease
from envfarm._trainer.options import (
    ACQUIRE_TIMEOUT,
    FarmList,
    Path,
    SingleOptions,
    as_text,
    log_level,
)
from envfarm._trainer.project.output import Output, unique_name
from envfarm._trainer.project.shipper import Shipper
from envfarm.errors import ConfigError, FarmsFull

atexit.register(_client.close_all)

Report: TypeAlias = dict[str, Any]
"""Plain data, as `farmer COMMAND --json` prints it."""


class ConfinementRules(TypedDict, total=False):
    allow_read: Path | Iterable[Path]
    allow_write: Path | Iterable[Path]
    allow_env: str | Iterable[str]
    allow_network: bool
    memory_limit: int | str


class LogOptions(TypedDict, total=False):
    lease: int | None
    limit: int | None
    after: str | None
    timeout: float | None


def _list_text(farms: FarmList | None) -> bytes | None:
    if farms is None:
        return None
    if isinstance(farms, str):
        return os.fsencode(farms)
    if isinstance(farms, os.PathLike):
        return os.fsencode(os.path.abspath(farms))  # An absolute path cannot be taken for JSON.
    entries = dict(farms) if isinstance(farms, Mapping) else list(farms)
    return json.dumps(entries, default=os.fspath).encode()


class Farmer:
    """Leases envs from a list of farms. Threads may share it.

    Args:
        farms: The path of a farm list or of a folder that farms register in, or the list itself,
            such as `["node7", "node8:20100"]`. None means `$ENVFARM_LIST`, or else `farmlist.json`.
        key_file: The farms' key. None means `$ENVFARM_KEY_FILE`, or else no key.
        name: What the farms call this trainer in their logs.
        connect_timeout: Seconds to wait for a farm to answer.
        compression: False forbids LZ4, which farms otherwise use where it pays.
        show_output: Copy what this farmer's envs print to standard error.
    """

    _output: Output | None = None

    def __init__(
        self,
        farms: FarmList | None = None,
        *,
        key_file: Path | None = None,
        name: str | None = None,
        connect_timeout: float | None = None,
        compression: bool = True,
        show_output: bool = False,
    ) -> None:
        name = unique_name(name) if show_output else name
        options = {
            "key_file": key_file,
            "name": name,
            "connect_timeout": connect_timeout,
            "compression": compression,
        }
        connect = functools.partial(
            _client.open_listed, _list_text(farms), as_text(options), log_level()
        )
        self._farmer = connect()
        self._shipper: Shipper | None = Shipper(self._farmer, connect)
        self._is_local = False
        if name and show_output:
            self._output = Output(connect(), name)

    @classmethod
    def local(
        cls,
        capacity: int | None = None,
        *,
        confine: bool = False,
        **rules: Unpack[ConfinementRules],
    ) -> Self:
        """Start a private farm, which ends with this farmer, in place of a list.

        It runs any factory, Gymnasium id or C env, for `acquire` and for vector envs that are given
        `farms=` this farmer. Workers get `sys.path`, the environment and the working directory as
        they are now.

        Args:
            capacity: How many envs it runs at once. By default one for each CPU.
            confine: Keep each lease to a scratch folder of its own, with no network and few of
                the environment's variables. It guards against accidents, not attackers.
            rules: What confined envs may also use, and their memory limit, which is "4G".
        """
        farmer = cls.__new__(cls)
        farmer._farmer = private_farm.open_local(
            {"capacity": capacity, "confine": confine, **rules}
        )
        farmer._is_local = True
        farmer._shipper = None
        if confine:
            farmer._require_started()
        return farmer

    def _require_started(self) -> None:
        """A farm that cannot confine its workers says so now, and not at the first lease."""
        try:
            (farm,) = self.status(timeout=ACQUIRE_TIMEOUT)["farms"]
            if farm["error"]:
                raise ConfigError(f"cannot start a confined farm: {farm['error']}")
        except BaseException:
            self.close()
            raise

    def acquire(
        self,
        env: EnvSource,
        timeout: float | None = ACQUIRE_TIMEOUT,
        **options: Unpack[SingleOptions],
    ) -> Any:
        """Lease a slot and build `env` in it, waiting up to `timeout` seconds for the slot.

        `env` is a name that the farms offer, or a function or class that makes the env. Listed
        farms need `--allow-code` for that. A local farm's names are Gymnasium's ids and C envs.

        Returns:
            A `FarmEnv` for an env with spaces, a `ParallelEnv` or an `AECEnv` for a PettingZoo
            game, and a `FarmObject` for any other object.
        """
        with contextlib.closing(plan_lease(env, timeout, options, self._shipper)) as plan:
            return plan.handle(self._farmer.lease(plan.request))

    def try_acquire(self, env: EnvSource, **options: Unpack[SingleOptions]) -> Any:
        """Ask each farm once. None if they are full; other failures raise."""
        try:
            return self.acquire(env, 0, **options)
        except FarmsFull:
            return None

    def reload(self) -> None:
        """Read the farm list now. If it is wrong, this raises and the old list stays in force."""
        self._farmer.reload()

    def _query(self, topic: str, **options: object) -> Report:
        report: Report = json.loads(self._farmer.ask(topic, as_text(options)))
        return report

    def status(self, farm: str | None = None, *, timeout: float | None = None) -> Report:
        """Each farm's state, slots and speed under "farms", and the pool's "totals"."""
        return self._query("status", farm=farm, timeout=timeout)

    def leases(self, farm: str | None = None, *, timeout: float | None = None) -> Report:
        """Who holds what, under "leases"."""
        return self._query("leases", farm=farm, timeout=timeout)

    def logs(self, farm: str | None = None, **options: Unpack[LogOptions]) -> Report:
        """Workers' output, under "entries". To follow, pass the last "cursor" as `after`."""
        return self._query("logs", farm=farm, **options)

    def errors(self, farm: str | None = None, **options: Unpack[LogOptions]) -> Report:
        """Recent crashes, timeouts and exceptions, in the form that `logs` gives."""
        return self._query("errors", farm=farm, **options)

    def trace(
        self, seconds: float, farm: str | None = None, *, timeout: float | None = None
    ) -> Report:
        """Record every worker for `seconds`. Saved as JSON, the result opens in Perfetto."""
        return self._query("trace", seconds=seconds, farm=farm, timeout=timeout)

    def check(
        self, farm: str | None = None, *, env: str | None = None, timeout: float | None = None
    ) -> Report:
        """What is wrong with the farms and how to mend it, under "problems"."""
        return self._query("check", farm=farm, env=env, timeout=timeout)

    def drain(self, farm: str, *, undo: bool = False, timeout: float | None = None) -> Report:
        """Have `farm` grant no leases, and vector envs move off it as their episodes end."""
        return self._query("drain", farm=farm, undo=undo, timeout=timeout)

    def restart(
        self,
        farm: str,
        *,
        capacity: int | None = None,
        force: bool = False,
        timeout: float | None = None,
    ) -> Report:
        """Replace all workers of `farm`. If leases are held, `force` ends them; else it raises."""
        return self._query("restart", farm=farm, capacity=capacity, force=force, timeout=timeout)

    def close(self) -> None:
        """Give back every slot. Envs that are still open raise `LeaseEnded` from then on."""
        self._farmer.close()
        if self._output:
            self._output.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def is_local(farms: object) -> bool:
    """Whether the `farms` of a vector env came from `Farmer.local`."""
    return isinstance(farms, Farmer) and farms._is_local
