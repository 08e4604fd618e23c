"""A worker has no terminal, so a debugger that starts in one says where it would work."""

import os
import sys
from typing import NoReturn

_ADVICE = (
    "breakpoint() and pdb need a terminal, and a worker has none: "
    'pass context="inline" to run the envs in the trainer'
)


def _refuse(*_args: object, **_kwargs: object) -> NoReturn:
    raise RuntimeError(_ADVICE)


def refuse_breakpoints() -> None:
    if not os.environ.get("PYTHONBREAKPOINT"):  # It may name a remote debugger, or none.
        sys.breakpointhook = _refuse


def explained(error: BaseException) -> BaseException:
    """The error, or the advice if it comes from a pdb that found no input."""
    if (bdb := sys.modules.get("bdb")) and isinstance(error, bdb.BdbQuit):
        return RuntimeError(_ADVICE).with_traceback(error.__traceback__)
    return error
