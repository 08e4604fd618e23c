"""Finds the project that some factories need, and has the library read it."""

import json
import os
import re
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

from envfarm import _client, _libraries
from envfarm._trainer.options import Ship
from envfarm._trainer.project import modules
from envfarm._trainer.project.files import Selection
from envfarm._trainer.project.needs import Needs
from envfarm.errors import UsageError

_MOST_LEFT_OUT = 1000
_RELATIVE_FILE = re.compile(r"[\w.][\w./-]*\.(?!py$)\w+")


class Named(NamedTuple):
    """What `ship=` names."""

    paths: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()


class Project(NamedTuple):
    content: object
    """The library's copy of the files."""
    directory: str
    """The trainer's working directory, which the envs' working folder stands for."""


def read_names(ship: Ship) -> Named | None:
    """None for `ship=False`. A name that is both a path and a module stands for both."""
    if ship is False:
        return None
    if not isinstance(ship, Iterable | os.PathLike | None):
        raise TypeError(f"ship takes a list of packages, folders and files, or False: not {ship!r}")
    paths, names = [], []
    for each in [ship] if isinstance(ship, str | os.PathLike) else ship or ():
        text = os.fsdecode(each)
        exists = os.path.isfile(text) or os.path.isdir(text)
        is_name = isinstance(each, str) and all(map(str.isidentifier, text.split(".")))
        module = modules.locate(text.partition(".")[0]) if is_name else None
        if module and ("." not in text or not exists):
            names.append(module.name)
            paths += module.paths
        elif not exists:
            raise UsageError(
                f"ship names {text!r}, which is neither a module that can be shipped, nor a file "
                f"or folder in {os.getcwd()}"
            )
        if exists:
            paths.append(os.path.abspath(text))
    return Named(tuple(paths), tuple(names))


def _entries_named_by(words: Iterable[str], folder: str) -> list[str]:
    names = {word.removeprefix("./").strip("/").partition("/")[0] for word in words}
    wanted = names.intersection(os.listdir(folder)) - {"__pycache__"}
    paths = (os.path.join(folder, name) for name in sorted(wanted) if not name.startswith("."))
    return [path for path in paths if os.path.isfile(path) or os.path.isdir(path)]


def files_beside_scripts(needs: Needs) -> frozenset[str]:
    """What the factories name beside a script whose `__file__` they use."""
    folders = (os.path.dirname(os.path.abspath(each)) for each in needs.scripts)
    return frozenset(
        path
        for folder in filter(os.path.isdir, folders)
        for path in _entries_named_by(filter(_is_relative, needs.words), folder)
    )


def _is_relative(word: str) -> bool:
    return not os.path.isabs(word)


class _Search:
    """Follows imports from module to module, for as long as they are the user's own."""

    def __init__(self, named: Named) -> None:
        self.selection = Selection()
        self.modules: dict[str, modules.Module] = {}
        self.named = named
        self.words: set[str] = set()
        self._wanted = set(named.modules)
        self._seen: set[str] = set()
        for path in named.paths:
            self._wanted.add(os.path.basename(path).removesuffix(".py"))
            self.add(path, named=True)

    def follow(self, names: Iterable[str]) -> None:
        self._wanted.update(names)
        while unseen := self._wanted - self._seen:
            self._seen |= unseen
            for name in sorted(unseen):
                find = modules.locate if name in self.named.modules else modules.locate_own
                if module := find(name):
                    self._add_module(module)

    def is_named(self, path: str) -> bool:
        return any(modules.is_within(path, each) for each in self.named.paths)

    def _add_module(self, module: modules.Module) -> None:
        for path in module.paths:
            self.add(path, named=modules.is_editable_link(path))
        if module.file in self.selection.files or not module.file:
            self.modules[module.name] = module
        if module.file in self.selection.files and not module.folders:
            self._add_files_beside(module.paths[0])

    def _add_files_beside(self, path: str) -> None:
        """A module that is one file has no folder of its own, so it gets what its text names."""
        if "__file__" in (text := _source_of(path)):
            needs = Needs()
            needs.add_source(text)
            for each in _entries_named_by(needs.words, os.path.dirname(path)):
                self.add(each, named=False)

    def add(self, path: str, named: bool) -> None:
        needs = Needs()
        for file in self.selection.add(path, named):
            needs.add_source(_source_of(file))
        self._wanted |= needs.modules
        self.words |= needs.words


def _source_of(path: str) -> str:
    if not path.endswith(".py"):
        return ""
    with open(path, encoding="utf-8", errors="replace") as file:
        return file.read()


def _folders_named_by(words: Iterable[str]) -> set[str]:
    """A script often makes the folder that its envs are to write in. It is made on farms too."""
    paths = {each for word in words for each in (word, os.path.dirname(word))}
    return {os.path.abspath(each) for each in filter(_is_relative, paths) if os.path.isdir(each)}


def _anchors(search: _Search, needs: Needs) -> set[str]:
    """Paths that were not sent, but from which a script finds its way to some that were."""
    anchors = {each for each in needs.scripts if os.path.isabs(each)}
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    for folder in os.getcwd(), os.path.dirname(os.path.abspath(script or "script")):
        if any(modules.is_within(path, folder) for path in search.named.paths):
            anchors.add(folder)
    return anchors - {os.sep}


def _unsent_files(search: _Search, needs: Needs) -> list[str]:
    """Words of the code that look like relative paths of files, of which none was sent."""
    sent = set(map(os.path.basename, search.selection.files))
    words = filter(_RELATIVE_FILE.fullmatch, needs.words | search.words)
    return sorted(word for word in words if os.path.basename(word) not in sent)


def _settings(search: _Search, needs: Needs, preload: list[str]) -> dict[str, Any]:
    """What `_worker.project` reads."""
    selection = search.selection
    path = [os.path.abspath(each) for each in sys.path if isinstance(each, str)]
    anchors = _anchors(search, needs)
    empty_folders = {os.getcwd(), *map(os.path.dirname, anchors), *_folders_named_by(needs.words)}
    movable = sorted(selection.files | selection.folders | anchors)
    return {
        "directory": os.getcwd(),
        "folders": sorted(selection.folders),
        "empty_folders": sorted(empty_folders),
        "anchors": sorted(anchors),
        "prefix": os.path.commonpath(movable) if movable else None,
        "modules": {
            name: {
                "file": each.file,
                "folders": each.folders,
                "wins": search.is_named(each.paths[0]),
            }
            for name, each in sorted(search.modules.items())
        },
        "path": path,
        "preload": preload,
        "libraries": dict(sorted(_libraries.installed().items())),
        "left_out": sorted(selection.left_out - selection.files)[:_MOST_LEFT_OUT],
        "unsent": _unsent_files(search, needs)[:_MOST_LEFT_OUT],
    }


def gather(named: Named, needs: Needs, preload: list[str]) -> Project:
    """The project as it is now. `preload` are the modules that its template is to import."""
    search = _Search(named)
    for path in files_beside_scripts(needs):
        search.add(path, named=False)
    search.follow(needs.modules)
    settings = json.dumps(_settings(search, needs, preload)).encode()
    files = search.selection.files.union(modules.editable_metadata(list(search.modules.values())))
    paths = tuple(map(os.fsencode, sorted(files)))
    return Project(_client.read_project(paths, settings, bool(named.paths)), os.getcwd())
