"""python -m envfarm._exec_farm PARENT WORD...

Executes `farm WORD...`, which the kernel kills when the thread that started it ends. Ray's actors
use this module. It lies outside `envfarm.ray` so that running it does not import Ray.
"""

import ctypes
import os
import signal
import sys
from typing import NoReturn

from envfarm import _programs

_PR_SET_PDEATHSIG = 1


def main() -> NoReturn:
    _, parent, *words = sys.argv
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL)) != 0:
        sys.exit(f"farm: cannot be tied to its parent: {os.strerror(ctypes.get_errno())}")
    if os.getppid() != int(parent):
        sys.exit("farm: its parent has already ended")
    signal.pthread_sigmask(signal.SIG_SETMASK, [])  # Ray blocks SIGINT in all that it starts.
    sys.argv[1:] = words
    _programs.farm()


if __name__ == "__main__":
    main()
