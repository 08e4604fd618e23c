"""A template that is a fork of the trainer. Its workers start as multiprocessing's forks do."""

import atexit
import contextlib
import functools
import gc
import io
import multiprocessing
import multiprocessing.process
import multiprocessing.util
import os
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from envfarm import _host, _trainer_settings
from envfarm._codec import pickling
from envfarm._worker import debugger, shutdown
from envfarm._worker.carry.streams import global_generators
from envfarm._worker.objects.rehearsal import study_usual_wrappers
from envfarm._worker.source import Source, seed_global_generators

_factories: list[Callable[[], Any]] = []
_made: dict[int, object] = {}


def make(index: int) -> Any:
    """Call the trainer's factory of that index."""
    env = _factories[index]()
    core = getattr(env, "unwrapped", env)
    if id(core) in _made:
        raise ValueError(
            f"env_fns[{index}] returned the same object as another factory in its worker. "
            "Build a new env in each factory, or pass envs_per_worker=1"
        )
    _made[id(core)] = core
    return env


@functools.cache
def prepare_trainer() -> None:
    """Before the first fork, write to the pages that each worker would otherwise copy."""
    with contextlib.suppress(Exception):  # The trainer may have patched those wrappers.
        study_usual_wrappers()
    _host.prepare_heap()


def _drop_signal_handlers() -> None:
    """The trainer's handlers would save its checkpoint, or wake its event loop, from a worker."""
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def _prepare_template() -> None:
    shutdown.forget_exit_handlers()
    _drop_signal_handlers()
    debugger.refuse_breakpoints()
    sys.stdin = open(os.devnull)  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            with contextlib.suppress(OSError, ValueError):
                stream.reconfigure(line_buffering=True)
    # OpenMP's threads do not survive a fork, and a parallel operation would wait for them for ever.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)


def _become_multiprocessing_child(trainer_pid: int) -> None:
    """Renew queues, locks and proxies, and disown the trainer's children, as Process does."""
    process: Any = multiprocessing.process
    util: Any = multiprocessing.util
    trainer = process._current_process
    _trainer_settings.become_child_of(trainer.name, trainer_pid)
    process._children = set()
    util._finalizer_registry.clear()
    util._run_after_forkers()
    del trainer  # Its finalizers are gone by now.
    atexit.register(util._exit_function)  # It sends what a queue still holds.


def _serve(
    source: Source, reseeds: bool, trainer_pid: int, descriptors: tuple[int, ...]
) -> NoReturn:
    if not _host.begin_inherited(reseeds, *descriptors):
        raise OSError("the fork of the trainer cannot take its farm's descriptors")
    _prepare_template()
    _host.note_code(b"")
    shutdown.flush()
    gc.freeze()
    _host.become(os.fsencode(sys.executable))
    shutdown.forget_exit_handlers()
    _become_multiprocessing_child(trainer_pid)
    global_generators.forget_draws()
    if reseeds:
        seed_global_generators()
    shutdown.end(_host.serve(source, source.pickles))


def run_template(
    factories: Sequence[Callable[[], Any]],
    source: Source,
    classes: dict[int, tuple[type, str]],
    reseeds: bool,
    trainer_pid: int,
    *descriptors: int,
) -> NoReturn:
    """Runs in the fork, and never returns to the trainer's code."""
    try:
        # Collecting the trainer's garbage would run its finalizers, and copy its pages.
        gc.freeze()
        _factories[:] = factories
        _made.clear()
        pickling.inherited_classes.update(classes)
        _serve(source, reseeds, trainer_pid, descriptors)
    except BaseException:
        os.write(2, traceback.format_exc().encode(errors="backslashreplace"))
    finally:
        os._exit(1)
