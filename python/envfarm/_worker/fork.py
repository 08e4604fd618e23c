"""Python's part in the fork of a worker that makes a clone of its env."""

import random
from collections.abc import Callable

from envfarm._worker import shutdown


def prepare() -> Callable[[], None]:
    """Runs in the parent before the fork, and returns what the clone runs after it."""
    shutdown.flush()
    state = random.getstate()

    def enter_clone() -> None:
        random.setstate(state)  # Python reseeds it in the child of every fork.
        shutdown.forget_exit_handlers()

    return enter_clone
