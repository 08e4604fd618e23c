"""Keeps a number of farms up on Ray, and a farm list that says where they are."""

import concurrent.futures
import dataclasses
import enum
import json
import logging
import math
import os
import shutil
import subprocess
import tempfile
import threading
import time
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import ray

from envfarm._programs import program_path
from envfarm.errors import ConfigError, FarmError, Unavailable
from envfarm.ray._actor import FarmActor, FarmSpec, StartFailure

_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 30.0
_STEADY_SECONDS = (
    60.0  # A farm that has served this long is restarted after the shortest pause again.
)
_STOP_SECONDS = 15.0  # A little over a farm's default time for closing an env.
_KEY_NAME = "farm.key"

_log = logging.getLogger("envfarm")


class _Stage(enum.Enum):
    BACKING_OFF = "waiting to be restarted"
    PLACING = "waiting for Ray to start an actor"
    STARTING = "loading the env"
    SERVING = "up"


@dataclasses.dataclass
class _Replica:
    """One of the farms that were asked for, through all its restarts.

    BACKING_OFF -> PLACING -> STARTING -> SERVING. A failure leads back to BACKING_OFF. If only
    the farm ended, its actor and so its CPUs are kept, and PLACING is over at once.
    """

    number: int
    stage: _Stage = _Stage.BACKING_OFF
    actor: Any = None
    call: Future[str] | None = None  # Its result ends the stage. None while BACKING_OFF.
    place: str = ""  # The host, and once SERVING the port too.
    since: float = 0.0
    pause: float = 0.0
    last_failure: str = ""


def _connection() -> tuple[str, str] | None:
    """Tells one `ray.init` from the next. Without any, a call to Ray would start a new cluster."""
    if not ray.is_initialized():
        return None
    context = ray.get_runtime_context()
    return context.get_node_id(), context.get_job_id()


def _is_actor_death(error: BaseException) -> bool:
    """Whether an actor or its node died, which says nothing against what was asked."""
    return isinstance(error, ray.exceptions.RayActorError) and not error.actor_init_failed


def _cause(error: BaseException) -> str:
    if _is_actor_death(error):
        return "its actor was lost: " + " ".join(str(error).split())
    cause = getattr(error, "cause", None)
    return str(cause if isinstance(cause, StartFailure) else error)


def _resource_report(options: dict[str, Any]) -> str:
    asked = {
        "CPU": options["num_cpus"],
        "GPU": options.get("num_gpus"),
        "memory": options.get("memory"),
        **(options.get("resources") or {}),
    }
    free = ray.available_resources()
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    lines = []
    for name, amount in asked.items():
        if amount:
            sizes = [node.get(name, 0) for node in nodes]
            lines.append(
                f"Each farm asks for {amount:g} {name}; the cluster has {free.get(name, 0):g} free "
                f"of {sum(sizes):g}, and its largest node has {max(sizes, default=0):g}."
            )
    return "\n".join(lines)


class Fleet:
    """After `start`, a thread of its own places and restarts the farms, until `close`."""

    def __init__(self, spec: FarmSpec, options: dict[str, Any], count: int) -> None:
        self._spec = spec
        self._options = options
        self._actor_class = ray.remote(FarmActor).options(**options, max_concurrency=2)
        self._connection = _connection()
        self._replicas = [_Replica(number + 1) for number in range(count)]
        self._changed = threading.Condition()  # Guards the replicas and the next two.
        self._launched = False
        self._failure: FarmError | None = None
        self._closing: Future[str] = Future()
        self._folder = Path(tempfile.mkdtemp(prefix="envfarm-ray-"))
        self._key = b""
        self.list_path = str(self._folder / "farmlist.json")

    @property
    def closed(self) -> bool:
        return self._closing.done()

    @property
    def _connected(self) -> bool:
        """Whether the `ray.init` of the launch is in force. If not, Ray has ended the actors."""
        return _connection() == self._connection

    def addresses(self) -> tuple[str, ...]:
        with self._changed:
            replicas = self._replicas if self._connected else []
            return tuple(replica.place for replica in replicas if replica.stage is _Stage.SERVING)

    def start(self, needed: int, timeout: float | None) -> None:
        """Return once `needed` farms are up. After an exception, the caller must `close`."""
        self._make_key()
        with self._changed:
            self._write_list()
            for replica in self._replicas:
                self._place(replica)
            threading.Thread(target=self._supervise, name="envfarm-ray", daemon=True).start()
            in_time = self._changed.wait_for(
                lambda: self._failure or len(self.addresses()) >= needed,
                timeout and min(timeout, threading.TIMEOUT_MAX),
            )
            if self._failure:
                raise self._failure
            if not in_time:
                raise Unavailable(self._timeout_report(needed, timeout))
            self._launched = True

    def close(self) -> None:
        with self._changed:
            if self.closed:
                return
            self._closing.set_result("")
            try:
                if self._connected:
                    self._stop_farms()
            finally:
                self._replicas = []
                shutil.rmtree(self._folder, ignore_errors=True)

    def _stop_farms(self) -> None:
        try:
            serving = [
                replica.actor for replica in self._replicas if replica.stage is _Stage.SERVING
            ]
            stops = [actor.stop.remote().future() for actor in serving]
            concurrent.futures.wait(stops, _STOP_SECONDS)
        finally:
            for replica in self._replicas:
                self._kill_actor(replica)

    def _make_key(self) -> None:
        path = self._folder / _KEY_NAME
        made = subprocess.run([program_path("farm"), "keygen", path], capture_output=True)
        if made.returncode:
            raise FarmError(f"cannot make a key: {made.stderr.decode(errors='replace').strip()}")
        self._key = path.read_bytes()

    def _restore_key(self) -> None:
        """Write the key again if it is gone: systems remove old temporary files during a run."""
        path = self._folder / _KEY_NAME
        self._folder.mkdir(0o700, exist_ok=True)
        if self._folder.lstat().st_uid != os.geteuid():
            raise PermissionError(f"{self._folder} has been replaced by another user's")
        if not path.exists():
            path.touch(0o600, exist_ok=False)
            path.write_bytes(self._key)

    def _write_list(self) -> None:
        entries = [{"host": address, "key_file": _KEY_NAME} for address in self.addresses()]
        self._restore_key()
        draft = self._folder / "farmlist.new"
        draft.write_text(json.dumps({"growing": True, "farms": entries}))
        draft.replace(self.list_path)

    def _timeout_report(self, needed: int, timeout: float | None) -> str:
        lines = [
            f"{len(self.addresses())} of the {needed} farms needed were up after {timeout:g} s:"
        ]
        for stage in _Stage.PLACING, _Stage.STARTING, _Stage.BACKING_OFF:
            if count := sum(replica.stage is stage for replica in self._replicas):
                lines.append(f"  {count} {stage.value}")
        lines += [
            f"  farm {replica.number}: {replica.last_failure}"
            for replica in self._replicas
            if replica.last_failure
        ][:3]
        lines.append(_resource_report(self._options))
        if ray.util.get_current_placement_group() and self._options["scheduling_strategy"]:
            lines.append(
                "The caller is in a placement group. To put farms in its bundles, give "
                "actor_options={'scheduling_strategy': None}."
            )
        lines.append("On a cluster that grows, raise timeout or lower min_farms.")
        return "\n".join(lines)

    def _supervise(self) -> None:
        listed: tuple[str, ...] = ()
        while True:
            with self._changed:
                if self.closed or not self._connected:
                    return
                for replica in self._replicas:
                    self._update(replica)
                if listed != self.addresses() and self._publish():
                    listed = self.addresses()
                self._changed.notify_all()
                calls = [replica.call for replica in self._replicas if replica.call]
                wake = min(map(self._due, self._replicas))
            # The upper limit retries a list that could not be written, and notices Ray's shutdown.
            timeout = min(max(wake - time.monotonic(), 0), _LONGEST_PAUSE)
            concurrent.futures.wait([self._closing, *calls], timeout, "FIRST_COMPLETED")

    def _publish(self) -> bool:
        try:
            self._write_list()
        except OSError as error:
            message = f"cannot write the list of Ray farms: {error}"
            self._failure = self._failure or FarmError(message)
            _log.warning("%s", message)
            return False
        return True

    @staticmethod
    def _due(replica: _Replica) -> float:
        return replica.since + replica.pause if replica.stage is _Stage.BACKING_OFF else math.inf

    def _update(self, replica: _Replica) -> None:
        try:
            if replica.call and replica.call.done():
                self._advance(replica, replica.call.result())
            elif time.monotonic() >= self._due(replica):
                self._place(replica)
        except Exception as error:
            self._kill_actor(replica)
            if not self._launched and not _is_actor_death(error):
                where = f" on {replica.place}" if replica.place else ""
                failure = ConfigError(f"a farm cannot start{where}: {_cause(error)}")
                self._failure = self._failure or failure
            self._back_off(replica, _cause(error))

    def _place(self, replica: _Replica) -> None:
        if replica.actor is None:
            replica.actor = self._actor_class.remote(self._spec)
        self._enter(replica, _Stage.PLACING, "", replica.actor.host.remote())

    def _advance(self, replica: _Replica, answer: str) -> None:
        if replica.stage is _Stage.PLACING:
            # The key goes in a call, because Ray would store a constructor's arguments.
            self._enter(replica, _Stage.STARTING, answer, replica.actor.start.remote(self._key))
        elif replica.stage is _Stage.STARTING:
            self._enter(replica, _Stage.SERVING, answer, replica.actor.watch.remote())
            _log.info("Ray farm %d is up at %s", replica.number, answer)
        else:
            self._back_off(replica, answer)

    def _back_off(self, replica: _Replica, last_failure: str) -> None:
        served = replica.stage is _Stage.SERVING
        if served and time.monotonic() - replica.since >= _STEADY_SECONDS:
            replica.pause = 0
        replica.pause = min(max(2 * replica.pause, _FIRST_PAUSE), _LONGEST_PAUSE)
        replica.last_failure = last_failure
        if self._launched or not self._failure:  # Otherwise `start` is about to raise it.
            event = f"at {replica.place} is gone" if served else "did not start"
            retry = f"starting it again in {replica.pause:g} s"
            _log.warning("Ray farm %d %s, %s: %s", replica.number, event, retry, last_failure)
        self._enter(replica, _Stage.BACKING_OFF, "", None)

    @staticmethod
    def _enter(replica: _Replica, stage: _Stage, place: str, call: Any) -> None:
        replica.call = None if call is None else call.future()
        replica.stage, replica.place, replica.since = stage, place, time.monotonic()

    @staticmethod
    def _kill_actor(replica: _Replica) -> None:
        actor, replica.actor = replica.actor, None
        if actor is not None:
            ray.kill(actor)
