"""Where an env runs: what its own code may ask of its worker.

A factory that uses these functions is pickled with this module's name, so the name may not change.
"""

import os
import sys
from typing import Any

from envfarm.errors import FarmError

# Whether any env of this process has asked where it is.
was_asked = False


def _note_question() -> None:
    global was_asked
    was_asked = True


def _ask(question: str) -> Any:
    _note_question()
    # Only a worker has any reason to load the extension.
    host = sys.modules.get("envfarm._host")
    if host is None or host.slot() is None:
        raise FarmError(f"envfarm.{question}() works only in an env that a farm runs")
    try:
        return getattr(host, question)()
    except OSError as error:
        raise FarmError(str(error)) from None


def slot() -> int:
    """The number of the farm's slot that the calling env occupies."""
    return int(_ask("slot"))


def ports() -> range:
    """Ports that no other env on this machine is given until the calling env is closed."""
    first, count = _ask("ports")
    return range(first, first + count)


def gpu() -> str | None:
    """The GPU that the farm assigned to this worker, or None."""
    _note_question()
    return os.environ.get("ENVFARM_GPU") or None
