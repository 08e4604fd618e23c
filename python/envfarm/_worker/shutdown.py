"""How a worker ends. Python's own way would wait for every thread that an env left running."""

import atexit
import contextlib
import os
import sys
import threading
from typing import NoReturn

_EXIT_HANDLER_SECONDS = 2.0


def flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()


def forget_exit_handlers() -> None:
    """Drops a forked worker's inherited handlers, which would free what other processes use."""
    atexit._clear()
    # multiprocessing registers one handler, at its import, for all later clean-up. Each of its
    # finalizers runs only in the process that made it.
    if util := sys.modules.get("multiprocessing.util"):
        atexit.register(util._run_finalizers)


def end(code: object) -> NoReturn:
    """Runs the exit handlers for a limited time, and exits. `code` is as for sys.exit()."""
    if not isinstance(code, int | None):
        print(code, file=sys.stderr)
    status = code & 0xFF if isinstance(code, int) else int(code is not None)
    flush()
    with contextlib.suppress(BaseException):
        threading.Timer(_EXIT_HANDLER_SECONDS, os._exit, [status]).start()
        atexit._run_exitfuncs()
        flush()
    os._exit(status)
