"""Learns what a worker's import of some modules gives, by importing them again in a brief fork.

The fork keeps the libraries that are loaded, so it takes milliseconds. It gives up before an import
writes a file, starts a program or uses the network, because that must not happen once more.
"""

import contextlib
import gc
import importlib
import logging
import os
import pickle
import signal
import sys
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

from envfarm._trainer.lost_state import digests, origins

_CPU_SECONDS = 1
_WALL_SECONDS = 5
_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT
# Prefixes of the audit events that change something outside the process.
_EFFECTS = (
    *("os.chmod", "os.chown", "os.exec", "os.fork", "os.kill", "os.link", "os.posix_spawn"),
    *("os.remove", "os.rename", "os.rmdir", "os.symlink", "os.system", "os.truncate"),
    *("socket.bind", "socket.connect", "socket.send", "sqlite3.connect", "subprocess."),
)

Digests = dict[str, digests.Digest]


def _exit_before_effects(event: str, args: tuple[Any, ...]) -> None:
    if (
        event.startswith(_EFFECTS)
        or (event == "open" and args[2] & _WRITES and args[0] != os.devnull)
        or (event == "os.mkdir" and not os.path.isdir(args[0]))
    ):
        os._exit(1)


def _isolate() -> None:
    gc.disable()  # Collecting the trainer's garbage would run its finalizers.
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)) or number in (signal.SIGPROF, signal.SIGALRM):
            signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS)
    signal.alarm(_WALL_SECONDS)
    nothing = os.open(os.devnull, os.O_RDWR)
    for standard in range(3):
        os.dup2(nothing, standard)
    sys.stdin = sys.stdout = sys.stderr = open(os.devnull, "r+")  # noqa: SIM115
    sys.dont_write_bytecode = True
    logging.disable()
    warnings.simplefilter("ignore")
    sys.addaudithook(_exit_before_effects)


def _import_again(wanted: Mapping[str, Iterable[str]], replaced: list[object]) -> Digests:
    """`replaced` keeps the former modules alive, so that none of their finalizers runs."""
    for name in list(sys.modules):
        if isinstance(name, str) and (name in wanted or origins.is_own(name)):
            replaced.append(sys.modules.pop(name))
    for name in sorted(wanted):
        importlib.import_module(name)
    return digests.of_globals(wanted)


def _run_fork(wanted: Mapping[str, Iterable[str]], pipe: int) -> NoReturn:
    try:
        with open(pipe, "wb") as out:
            _isolate()
            replaced: list[object] = []
            first = second = _import_again(wanted, replaced)
            if any(each.generators for each in first.values()):
                second = _import_again(wanted, replaced)
            for path, each in first.items():
                if each != second.get(path):  # Its generators are unseeded.
                    first[path] = each._replace(generators=())
            out.write(pickle.dumps(first))
    finally:
        os._exit(0)


def digests_of(wanted: Mapping[str, Iterable[str]]) -> Digests | None:
    """As `digests.of_globals` after a new import. None if that fails, is slow or has effects."""
    reading, writing = os.pipe()
    with open(reading, "rb") as pipe:
        try:
            with warnings.catch_warnings(action="ignore"):  # Of threads, for which it has a limit.
                child = os.fork()
            if child == 0:
                _run_fork(wanted, writing)
        except OSError:
            return None
        finally:
            os.close(writing)
        try:
            found: Digests = pickle.load(pipe)
        except (EOFError, pickle.UnpicklingError):
            return None
        finally:
            with contextlib.suppress(ChildProcessError):  # The trainer may ignore SIGCHLD.
                if os.waitpid(child, os.WNOHANG)[0] == 0:
                    os.kill(child, signal.SIGKILL)
                    os.waitpid(child, 0)
    return found
