"""What a private farm's workers take from their trainer, by way of environment variables."""

import functools
import itertools
import json
import multiprocessing
import multiprocessing.process
import os
import sys
from typing import Any

from envfarm import _placement
from envfarm.errors import FarmError

_PREFIX = "ENVFARM_TRAINER_"
_PIECE = 100_000  # Linux allows 128 KiB for one variable, and a command line can be longer.
_process: Any = multiprocessing.process


class _Trainer(_process._ParentProcess):  # type: ignore[misc]
    """The trainer as a parent process, whose descriptor is opened only if an env waits on it."""

    def __init__(self, name: str, pid: int) -> None:
        super().__init__(name, pid, None)
        del self._sentinel

    @functools.cached_property
    def _sentinel(self) -> int:
        return os.pidfd_open(self._pid)


class _Worker(multiprocessing.Process):
    """Envs pick ports and seeds by their process's number, which here is that of their slot."""

    def __init__(self) -> None:
        super().__init__()
        del vars(self)["_name"], vars(self)["_identity"]

    def __getattr__(self, name: str) -> Any:
        if name not in ("_name", "_identity"):
            raise AttributeError(name)
        try:
            slot = _placement.slot()
        except FarmError:  # No env is running yet.
            slot = os.getpid()
        return f"envfarm-worker-{slot}" if name == "_name" else (slot + 1,)


def become_child_of(name: str, pid: int) -> None:
    """Have `multiprocessing` take this process for a child of the trainer, as the originals do."""
    _process._current_process = _Worker()
    _process._parent_process = _Trainer(name, pid)


def as_variables() -> dict[str, str]:
    """This process's module path, and what `apply` takes."""
    key = multiprocessing.current_process().authkey
    parent = multiprocessing.current_process().name, os.getpid()
    settings = {"argv": list(map(str, sys.argv)), "authkey": key.hex(), "parent": parent}
    text = json.dumps(settings | {"recursion_limit": sys.getrecursionlimit()})
    pieces = [text[start : start + _PIECE] for start in range(0, len(text), _PIECE)]
    variables = {f"{_PREFIX}{index}": piece for index, piece in enumerate([*pieces, ""])}
    # The command with which the farm starts Python applies this one, before any import.
    path = json.dumps([entry for entry in sys.path if isinstance(entry, str)])
    return variables | {"ENVFARM_SYS_PATH": path}


def apply() -> None:
    """Take the trainer's settings and identity, if this farm is private."""
    pieces = (os.environ.get(f"{_PREFIX}{index}", "") for index in itertools.count())
    if text := "".join(itertools.takewhile(bool, pieces)):
        settings = json.loads(text)
        sys.argv[:] = settings["argv"]
        multiprocessing.current_process().authkey = bytes.fromhex(settings["authkey"])
        sys.setrecursionlimit(settings["recursion_limit"])
        become_child_of(*settings["parent"])


def remove_variables() -> None:
    """Keep the key from the programs that an env runs."""
    # Going through all the variables would make each worker copy the pages that they lie on.
    index = 0
    while os.environ.pop(f"{_PREFIX}{index}", None) is not None:
        index += 1
