"""What to do about an env's error that comes of something which the farm lacks."""

import contextlib
import os
import re
import shlex
import sys
from collections.abc import Iterator
from typing import Any

from envfarm._worker.project.paths import Paths

# Gymnasium, MuJoCo and NumPy give the path only in the message.
_MISSING_FILE = re.compile(
    r"File (.+) does not exist|Error opening file '(.+?)'|^(.+) not found\.$"
)
_FILES_NAMED = 3


def install_command(libraries: list[Any]) -> str:
    """Each library is a name and a version, which may be empty."""
    # A local version, such as +cpu, is on no public index.
    wanted = (
        f"{name}=={version.partition('+')[0]}" if version else name for name, version in libraries
    )
    return shlex.join([sys.executable, "-m", "pip", "install", *wanted])


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(16):  # A program can link exceptions in a circle.
        if error is not None:
            yield error
            error = error.__cause__ or error.__context__


def _missing_file(error: BaseException) -> str | None:
    if isinstance(error, FileNotFoundError) and isinstance(error.filename, str | os.PathLike):
        return os.fsdecode(error.filename)
    message = error.args[0] if isinstance(error, OSError | ValueError) and error.args else None
    match = _MISSING_FILE.search(message[:4096]) if isinstance(message, str) else None
    return (match[1] or match[2] or match[3]) if match else None


class Remedies:
    def __init__(self, paths: Paths, settings: dict[str, Any]) -> None:
        self._paths = paths
        self._settings = settings
        self._farms_directory = os.curdir
        with contextlib.suppress(FileNotFoundError):  # It has been removed.
            self._farms_directory = os.getcwd()

    def for_error(self, error: BaseException) -> str | None:
        for cause in _causes(error):
            if isinstance(cause, ModuleNotFoundError) and cause.name:
                return self._for_module(cause.name)
            if path := _missing_file(cause):
                return self._for_file(path)
        return None

    def for_files_left_behind(self) -> list[str]:
        """Warnings, since an env may do without a file that it cannot find, and raise nothing."""
        behind = [
            name
            for name in self._settings["unsent"]
            if os.path.isfile(os.path.join(self._farms_directory, name))
        ]
        return [self._for_farms_file(name) for name in behind[:_FILES_NAMED]]

    def _for_farms_file(self, relative: str) -> str:
        return (
            f"envs start in a folder of their own, and do not see {relative} in the farm's "
            f"directory, {self._farms_directory}. If they read it, pass ship=False to run them "
            f'there, or ship=["{relative}"] to send the trainer\'s'
        )

    def _for_module(self, name: str) -> str:
        top = name.partition(".")[0]
        if top not in self._settings["modules"] and (found := self._settings["libraries"].get(top)):
            return f"the farm lacks {name}. Install it there: {install_command(found)}"
        if top in sys.modules or top in self._settings["modules"]:
            return f"{name} is not on the farm. If git ignores its file, name that in ship=[...]"
        return (
            f'{top} is not on the farm. If it is your own, pass ship=["{top}"]. If it is a '
            f"library, install it there: {install_command([(top, '')])}"
        )

    def _for_file(self, path: str) -> str | None:
        directory = self._settings["directory"]
        if os.path.isabs(path):
            trainers = os.path.normpath(path).removeprefix(self._paths.tree)
            if trainers == os.path.normpath(path) and not trainers.startswith(directory + os.sep):
                return None
        else:
            trainers = os.path.normpath(os.path.join(directory, path))
        relative = os.path.relpath(trainers, directory)
        if any(f"{trainers}/".startswith(f"{each}/") for each in self._settings["left_out"]):
            cause = "git ignores it, or it looks like a key"
            return f'{relative} was not shipped, as {cause}. To send it, pass ship=["{relative}"]'
        if not os.path.isabs(path) and os.path.exists(os.path.join(self._farms_directory, path)):
            return self._for_farms_file(relative)
        return f'if the trainer has {relative}, pass ship=["{relative}"] to send it'
