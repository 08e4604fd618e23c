"""The programs that the package carries, and the commands that run them."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def program_path(name: str) -> str:
    """Return the path of `farm`, `farm-worker` or `farmer`."""
    path = Path(__file__).absolute().parent / "bin" / name
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing: reinstall envfarm, or run `make python`")
    return str(path)


def _become(name: str) -> NoReturn:
    # One that is inherited is from some other farm, whose envs may start this one.
    os.environ["ENVFARM_PYTHON"] = sys.executable
    # Python ignores these two as it starts, and an ignored signal stays so across exec.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    try:
        path = program_path(name)
        os.execv(path, [path, *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"{name}: {error}")


def farm() -> NoReturn:
    """Replace this process with `farm`, whose Python workers will use this interpreter."""
    _become("farm")


def farmer() -> NoReturn:
    """Replace this process with `farmer`."""
    _become("farmer")
