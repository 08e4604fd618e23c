"""Brings home the files that envs have written."""

import contextlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

from envfarm import _client
from envfarm._trainer.exceptions import Closed
from envfarm._trainer.project.gather import Project
from envfarm.errors import UsageError

Location: TypeAlias = str | os.PathLike[str]
Fetch: TypeAlias = Callable[[Location, Location | None], list[Path]]


def _as_given(paths: list[Path], like: Location) -> list[Path]:
    """Relative to the working directory, if the user's own path was."""
    return sorted(path if os.path.isabs(like) else Path(os.path.relpath(path)) for path in paths)


def from_farms(
    project: Project, farmer: _client.Farmer, reopen: Callable[[], _client.Farmer]
) -> Fetch:
    """Videos are finished when their envs close, so this must work after the farmer has too."""

    def fetch(path: Location, to: Location | None) -> list[Path]:
        if os.path.isabs(path):
            raise UsageError(
                f"cannot fetch {os.fspath(path)}: only the envs' working folder can be fetched "
                "from, so give the envs and fetch a relative path"
            )
        wanted = os.fsencode(os.path.normpath(os.path.join(project.directory, path)))
        destination = [] if to is None else [os.fsencode(os.path.abspath(to))]
        written = None
        with contextlib.suppress(Closed):
            written = farmer.fetch(project.content, wanted, *destination)
        if written is None:
            with contextlib.closing(reopen()) as another:
                written = another.fetch(project.content, wanted, *destination)
        paths = [Path(os.fsdecode(each)) for each in written.split(b"\0") if each]
        return _as_given(paths, path if to is None else to)

    return fetch


def from_this_host() -> Fetch:
    """For envs that write in the trainer's own working directory, as it is now."""
    directory = Path()
    with contextlib.suppress(FileNotFoundError):  # It has been removed.
        directory = Path.cwd()

    def fetch(path: Location, to: Location | None) -> list[Path]:
        wanted = directory / path
        folder = wanted.parent if wanted.is_file() else wanted
        files = [wanted] if wanted.is_file() else list(filter(Path.is_file, wanted.rglob("*")))
        if to is None:
            return _as_given(files, path)
        destination = Path(to, "local").absolute()
        files = [file for file in files if not file.is_relative_to(destination)]
        copies = [destination / file.relative_to(folder) for file in files]
        for file, copy in zip(files, copies, strict=True):
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
        return _as_given(copies, to)

    return fetch


def from_nowhere(path: Location, _to: Location | None) -> list[Path]:
    raise UsageError(
        f"cannot fetch {os.fspath(path)}: these envs run in the farm's own directory. Only envs "
        "from factories, without ship=False, have a working folder"
    )


class Fetching:
    """What every env and vector env has."""

    _fetch: Fetch = staticmethod(from_nowhere)

    def fetch(self, path: Location, to: Location | None = None) -> list[Path]:
        """Bring home the files that envs have written at or below `path`, even after `close`.

        Each farm's go into a folder named after the farm, in `to` or else in `path`. Those of
        envs on this host are here already, and are copied only if `to` is given.

        Returns:
            The paths of the files.
        """
        return self._fetch(path, to)
