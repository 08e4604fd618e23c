"""The program that a farm runs for Python envs. worker/worker.h describes its life cycle."""

import contextlib
import gc
import io
import os
import sys
import traceback
from collections.abc import Iterator
from typing import NoReturn

from envfarm import _confinement, _host, _shipped, _trainer_settings
from envfarm._worker import debugger, project, shutdown
from envfarm._worker.loaded_files import loaded_files
from envfarm._worker.objects import openenv
from envfarm._worker.objects.rehearsal import rehearse
from envfarm._worker.source import KINDS, NotFound, Source, load, seed_global_generators

_USAGE = "usage: python -m envfarm._worker gymnasium|factory|code SOURCE [MODULE]..."
_ARROW_ALLOCATOR = "JE_ARROW_MALLOC_CONF"


def _pin_working_directory() -> None:
    """Keep its modules importable for an env that changes directory."""
    if "ENVFARM_SYS_PATH" not in os.environ:
        with contextlib.suppress(FileNotFoundError):  # The directory has been removed.
            sys.path[:] = [entry or os.getcwd() for entry in sys.path]


@contextlib.contextmanager
def _without_arrow_thread() -> Iterator[None]:
    """PyArrow, which pandas imports, would start a thread that keeps the template from forking."""
    if _ARROW_ALLOCATOR in os.environ:
        yield
        return
    os.environ[_ARROW_ALLOCATOR] = "background_thread:false"
    yield
    os.environ.pop(_ARROW_ALLOCATOR, None)


def _load(kind: str, name: str, modules: list[str]) -> Source:
    try:
        _pin_working_directory()
        if kind == "code" and os.path.isabs(name):
            modules = [*modules, *project.enter(name)]
            name = ""
        return load(kind, name, modules)
    except NotFound as error:
        sys.exit(str(error))
    except BaseException as error:
        traceback.print_exc()
        sys.exit(f"{type(error).__name__}: {error}")


def main() -> NoReturn:
    if len(sys.argv) < 3 or sys.argv[1] not in KINDS or not _host.begin():
        sys.exit(f"{_USAGE}\nOnly a farm starts this program.")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True, errors="backslashreplace")

    command = [os.fsencode(word) for word in (sys.executable, *sys.orig_argv[1:])]
    _, kind, name, *modules = sys.argv
    del sys.argv[1:]  # Some envs parse the command line.
    _trainer_settings.apply()
    debugger.refuse_breakpoints()
    with _without_arrow_thread():
        source = _load(kind, name, modules)
    openenv.prepare_template()
    if source.pickles:
        _shipped.note_own_specs()
    _host.note_code(os.fsencode(name), *loaded_files())
    _confinement.prepare()
    rehearse()

    shutdown.flush()
    # Otherwise each worker's collector would copy the template's pages by writing to them.
    gc.freeze()
    template = os.getpid()
    _host.become(*command)
    if os.getpid() != template:
        shutdown.forget_exit_handlers()
    _confinement.enter()
    project.enter_confined()
    _trainer_settings.remove_variables()
    seed_global_generators()
    shutdown.end(_host.serve(source, source.pickles))


if __name__ == "__main__":
    main()
