"""Says that workers compute with one thread, where the originals' have one for each core."""

import logging
import os
import sys

from envfarm._trainer.lost_state.reach import Reach

_THREADED = "numba", "scipy.linalg", "sklearn"
_MESSAGE = "workers run %s on one thread, which can change speed and rounding. To choose, %s"

_log = logging.getLogger("envfarm")


def note_one_thread(reach: Reach, inherits: bool) -> None:
    """It is a warning only for envs that use a library which is made for many threads."""
    is_chosen = "OMP_NUM_THREADS" in os.environ
    torch = sys.modules["torch"] if "torch" in reach.modules else None
    if torch and torch.get_num_threads() > 1 and "set_num_threads" not in reach.names:
        if inherits or not is_chosen:
            _log.warning(_MESSAGE, "PyTorch", "call torch.set_num_threads in the factory")
    elif not (inherits or is_chosen):  # In a fork, libraries that are loaded keep their setting.
        used = " and ".join(name for name in _THREADED if name in reach.modules)
        level = logging.WARNING if used else logging.INFO
        _log.log(level, _MESSAGE, used or "math libraries", "set OMP_NUM_THREADS")
