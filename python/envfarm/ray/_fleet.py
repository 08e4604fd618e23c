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
from envfarm.ray._actor import FarmActor, Recipe, StartFailure

_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 30.0
_STEADY_SECONDS = 60.0  # A farm that has served this long is restarted at the first pace again.
_STOP_SECONDS = 15.0  # A little over a farm's default time for closing an env.
_KEY_NAME = "farm.key"

_log = logging.getLogger("envfarm")


class _Stage(enum.Enum):
    RESTING = "waiting to be restarted"
    PLACING = "waiting for Ray to start an actor"
    STARTING = "loading the env"
    SERVING = "up"


@dataclasses.dataclass
class _Post:
    """One of the farms that were asked for, through all its restarts.

    RESTING -> PLACING -> STARTING -> SERVING. A failure leads back to RESTING. If only the farm
    ended, its actor and so its CPUs are kept, and PLACING is over at once.
    """

    number: int
    stage: _Stage = _Stage.RESTING
    actor: Any = None
    call: Future[str] | None = None  # Its result ends the stage. None while RESTING.
    place: str = ""  # The host, and once SERVING the port too.
    since: float = 0.0
    pause: float = 0.0
    loss: str = ""


def _connection() -> tuple[str, str] | None:
    """Tells one `ray.init` from the next. Without any, a call to Ray would start a new cluster."""
    if not ray.is_initialized():
        return None
    context = ray.get_runtime_context()
    return context.get_node_id(), context.get_job_id()


def _is_bad_luck(error: BaseException) -> bool:
    """Whether an actor or its node died, which says nothing against what was asked."""
    return isinstance(error, ray.exceptions.RayActorError) and not error.actor_init_failed


def _cause(error: BaseException) -> str:
    if _is_bad_luck(error):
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
    """After `start`, a thread of its own moves the posts along, until `close`."""

    def __init__(self, recipe: Recipe, options: dict[str, Any], count: int) -> None:
        self._recipe = recipe
        self._options = options
        self._actor_class = ray.remote(FarmActor).options(**options, max_concurrency=2)
        self._connection = _connection()
        self._posts = [_Post(number + 1) for number in range(count)]
        self._changed = threading.Condition()  # Guards the posts and the next two.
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
        """Once this is false, Ray has ended the actors."""
        return _connection() == self._connection

    def addresses(self) -> tuple[str, ...]:
        with self._changed:
            posts = self._posts if self._connected else []
            return tuple(post.place for post in posts if post.stage is _Stage.SERVING)

    def start(self, needed: int, timeout: float | None) -> None:
        """Return once `needed` farms are up. After an exception, the caller must `close`."""
        self._make_key()
        with self._changed:
            self._write_list()
            for post in self._posts:
                self._place(post)
            threading.Thread(target=self._keep, name="envfarm-ray", daemon=True).start()
            in_time = self._changed.wait_for(
                lambda: self._failure or len(self.addresses()) >= needed,
                timeout and min(timeout, threading.TIMEOUT_MAX),
            )
            if self._failure:
                raise self._failure
            if not in_time:
                raise Unavailable(self._shortfall(needed, timeout))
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
                self._posts = []
                shutil.rmtree(self._folder, ignore_errors=True)

    def _stop_farms(self) -> None:
        try:
            serving = [post.actor for post in self._posts if post.stage is _Stage.SERVING]
            stops = [actor.stop.remote().future() for actor in serving]
            concurrent.futures.wait(stops, _STOP_SECONDS)
        finally:
            for post in self._posts:
                self._dismiss(post)

    def _make_key(self) -> None:
        path = self._folder / _KEY_NAME
        made = subprocess.run([program_path("farm"), "keygen", path], capture_output=True)
        if made.returncode:
            raise FarmError(f"cannot make a key: {made.stderr.decode(errors='replace').strip()}")
        self._key = path.read_bytes()

    def _restore_key(self) -> None:
        """Systems clear old temporary files away, even in the course of a run."""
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

    def _shortfall(self, needed: int, timeout: float | None) -> str:
        lines = [
            f"{len(self.addresses())} of the {needed} farms needed were up after {timeout:g} s:"
        ]
        for stage in _Stage.PLACING, _Stage.STARTING, _Stage.RESTING:
            if count := sum(post.stage is stage for post in self._posts):
                lines.append(f"  {count} {stage.value}")
        lines += [f"  farm {post.number}: {post.loss}" for post in self._posts if post.loss][:3]
        lines.append(_resource_report(self._options))
        if ray.util.get_current_placement_group() and self._options["scheduling_strategy"]:
            lines.append(
                "The caller is in a placement group. To put farms in its bundles, give "
                "actor_options={'scheduling_strategy': None}."
            )
        lines.append("On a cluster that grows, raise timeout or lower min_farms.")
        return "\n".join(lines)

    def _keep(self) -> None:
        listed: tuple[str, ...] = ()
        while True:
            with self._changed:
                if self.closed or not self._connected:
                    return
                for post in self._posts:
                    self._tend(post)
                if listed != self.addresses() and self._publish():
                    listed = self.addresses()
                self._changed.notify_all()
                calls = [post.call for post in self._posts if post.call]
                wake = min(map(self._due, self._posts))
            # The limit is for a list that could not be written, and for Ray's shutdown.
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
    def _due(post: _Post) -> float:
        return post.since + post.pause if post.stage is _Stage.RESTING else math.inf

    def _tend(self, post: _Post) -> None:
        try:
            if post.call and post.call.done():
                self._advance(post, post.call.result())
            elif time.monotonic() >= self._due(post):
                self._place(post)
        except Exception as error:
            self._dismiss(post)
            if not self._launched and not _is_bad_luck(error):
                where = f" on {post.place}" if post.place else ""
                failure = ConfigError(f"a farm cannot start{where}: {_cause(error)}")
                self._failure = self._failure or failure
            self._rest(post, _cause(error))

    def _place(self, post: _Post) -> None:
        if post.actor is None:
            post.actor = self._actor_class.remote(self._recipe)
        self._enter(post, _Stage.PLACING, "", post.actor.host.remote())

    def _advance(self, post: _Post, answer: str) -> None:
        if post.stage is _Stage.PLACING:
            # A call goes straight to the actor. Ray would store a constructor's arguments.
            self._enter(post, _Stage.STARTING, answer, post.actor.start.remote(self._key))
        elif post.stage is _Stage.STARTING:
            self._enter(post, _Stage.SERVING, answer, post.actor.watch.remote())
            _log.info("Ray farm %d is up at %s", post.number, answer)
        else:
            self._rest(post, answer)

    def _rest(self, post: _Post, loss: str) -> None:
        served = post.stage is _Stage.SERVING
        if served and time.monotonic() - post.since >= _STEADY_SECONDS:
            post.pause = 0
        post.pause = min(max(2 * post.pause, _FIRST_PAUSE), _LONGEST_PAUSE)
        post.loss = loss
        if self._launched or not self._failure:  # Otherwise `start` is about to raise it.
            event = f"at {post.place} is gone" if served else "did not start"
            pace = f"starting it again in {post.pause:g} s"
            _log.warning("Ray farm %d %s, %s: %s", post.number, event, pace, loss)
        self._enter(post, _Stage.RESTING, "", None)

    @staticmethod
    def _enter(post: _Post, stage: _Stage, place: str, call: Any) -> None:
        post.call = None if call is None else call.future()
        post.stage, post.place, post.since = stage, place, time.monotonic()

    @staticmethod
    def _dismiss(post: _Post) -> None:
        actor, post.actor = post.actor, None
        if actor is not None:
            ray.kill(actor)
