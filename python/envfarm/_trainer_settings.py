"""What a private farm's workers take from their trainer, by way of environment variables."""

import itertools
import json
import multiprocessing
import os
import sys

_PREFIX = "ENVFARM_TRAINER_"
_PIECE = 100_000  # Linux allows 128 KiB for one variable, and a command line can be longer.


def as_variables() -> dict[str, str]:
    """This process's module path, command line and `multiprocessing` key."""
    key = multiprocessing.current_process().authkey
    text = json.dumps({"argv": list(map(str, sys.argv)), "authkey": key.hex()})
    pieces = [text[start : start + _PIECE] for start in range(0, len(text), _PIECE)]
    variables = {f"{_PREFIX}{index}": piece for index, piece in enumerate([*pieces, ""])}
    # The command with which the farm starts Python applies this one, before any import.
    path = json.dumps([entry for entry in sys.path if isinstance(entry, str)])
    return variables | {"ENVFARM_SYS_PATH": path}


def apply() -> None:
    """Take the trainer's command line and key, if this farm is private."""
    pieces = (os.environ.get(f"{_PREFIX}{index}", "") for index in itertools.count())
    if text := "".join(itertools.takewhile(bool, pieces)):
        settings = json.loads(text)
        sys.argv[:] = settings["argv"]
        multiprocessing.current_process().authkey = bytes.fromhex(settings["authkey"])


def remove_variables() -> None:
    """Keep the key from the programs that an env runs."""
    for name in [name for name in os.environ if name.startswith(_PREFIX)]:
        del os.environ[name]
