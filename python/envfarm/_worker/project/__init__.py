"""Sets a template up in the farm's copy of a trainer's project.

The copy mirrors the trainer's file system, so that every relative path means what it does there.
`_trainer.project.gather` writes the settings, whose paths are the trainer's.
"""

import contextlib
import filecmp
import importlib.machinery
import importlib.util
import json
import os
import sys
from collections.abc import Iterator
from typing import Any

from envfarm import _host, _libraries, _shipped
from envfarm._worker.project.paths import Paths
from envfarm._worker.project.remedies import Remedies, install_command

_SETTINGS_FILE = ".envfarm.json"
_FILES_NAMED = 3


class _Finder:
    """Finds the modules that come from the project, ahead of all other finders."""

    def __init__(self) -> None:
        self.places: dict[str, tuple[str | None, list[str]]] = {}

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        if name not in self.places:
            return None
        file, folders = self.places[name]
        if file:
            return importlib.util.spec_from_file_location(
                name, file, submodule_search_locations=list(folders) or None
            )
        spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = list(folders)
        return spec


def _farms_own_copy(name: str) -> str | None:
    """Its folder, or its one file. A bare folder of that name is no copy."""
    try:
        spec = importlib.util.find_spec(name) if name.isidentifier() else None
    except (ImportError, ValueError):
        return None
    if spec is None or not spec.origin or not spec.has_location:
        return None
    return os.path.dirname(spec.origin) if spec.submodule_search_locations else spec.origin


def _differing_files(shipped: str, own: str) -> Iterator[str]:
    if not os.path.isdir(shipped):
        if not (os.path.isfile(own) and filecmp.cmp(shipped, own, shallow=False)):
            yield own
        return
    for name in sorted(set(os.listdir(shipped)) - {"__pycache__"}):
        yield from _differing_files(os.path.join(shipped, name), os.path.join(own, name))


class Project:
    def __init__(self, tree: str) -> None:
        with open(os.path.join(tree, _SETTINGS_FILE), encoding="utf-8") as file:
            self._settings: dict[str, Any] = json.load(file)
        self.paths = Paths(tree, self._settings)
        self.remedies = Remedies(self.paths, self._settings)
        self.preload: list[str] = self._settings["preload"]
        self._warnings: list[str] = []
        # A worker that is executed afresh starts in the working folder, and needs the same path.
        os.environ["ENVFARM_SYS_PATH"] = json.dumps(sys.path)
        self._other_versions = self._compare_versions()
        self._finder = _Finder()
        self._choose_modules()
        self._directory = self.paths.here(self._settings["directory"])
        for folder in self._settings["folders"] + self._settings["empty_folders"]:
            os.makedirs(self.paths.here(folder), exist_ok=True)

    def make_importable(self) -> None:
        _shipped.loads = self.paths.loads
        sys.meta_path.insert(0, self._finder)
        sys.path += filter(os.path.isdir, map(self.paths.here, self._settings["path"]))

    def move_in(self) -> None:
        self._warnings += self.remedies.for_files_left_behind()
        os.chdir(self._directory)
        os.environ["PWD"] = self._directory

    def link_into(self, folder: str) -> None:
        """Makes the project's files appear in another working folder. Empty folders are made."""
        sent = set(map(self.paths.here, self._settings["folders"]))
        for here, folders, files in os.walk(self._directory):
            there = os.path.join(folder, os.path.relpath(here, self._directory))
            os.makedirs(there, exist_ok=True)
            linked = {name for name in folders if os.path.join(here, name) in sent}
            folders[:] = set(folders) - linked
            for name in linked.union(files):
                with contextlib.suppress(FileExistsError):
                    os.symlink(os.path.join(here, name), os.path.join(there, name))

    def _choose_modules(self) -> None:
        for name, module in self._settings["modules"].items():
            file = module["file"] and self.paths.here(module["file"])
            folders = [self.paths.here(each) for each in module["folders"]]
            own = _farms_own_copy(name)
            if own is None or (module["wins"] and name not in sys.modules):
                self._finder.places[name] = file, folders
                self._other_versions.pop(name, None)
            else:
                self._compare_copies(name, folders[0] if folders else file, own)

    def _compare_copies(self, name: str, shipped: str, own: str) -> None:
        if not (files := list(_differing_files(shipped, own))):
            return
        more = f" and {len(files) - _FILES_NAMED} more" if len(files) > _FILES_NAMED else ""
        if name in sys.modules:
            remedy = "envfarm itself imports it, so update the farm's copy"
        else:
            remedy = f"Pass ship=[\"{name}\"] to use the trainer's, or update or remove the farm's"
        self._warnings.append(
            f"the farm runs its own copy of {name}, which differs from the trainer's in "
            f"{', '.join(files[:_FILES_NAMED])}{more}. {remedy}"
        )

    def _compare_versions(self) -> dict[str, str]:
        """A warning for each module whose library differs, should the env turn out to use it."""
        warnings = {}
        for module, libraries in _libraries.installed().items():
            trainers = dict(self._settings["libraries"].get(module, ()))
            for name, version in libraries:
                if name != "envfarm" and trainers.get(name, version) != version:
                    warnings[module] = (
                        f"the farm has {name} {version}, and the trainer has {trainers[name]}. "
                        f"To match, run there: {install_command([(name, trainers[name])])}"
                    )
        return warnings

    def warnings(self) -> list[str]:
        """How the code that this process has loaded differs from the trainer's."""
        used = {text for module, text in self._other_versions.items() if module in sys.modules}
        return self._warnings + sorted(used)


current: Project | None = None


def enter(tree: str) -> list[str]:
    """Returns the modules to import before any worker is forked."""
    global current
    current = Project(os.path.realpath(tree))
    if _host.confine_wants_paths():
        _host.confine_allow(os.fsencode(tree), False)
    if _host.confine_wants_paths() or _host.confine_scratch():
        return []  # A template is not confined, so it must run nothing that the trainer chooses.
    current.move_in()
    current.make_importable()
    return current.preload


def enter_confined() -> None:
    """In a worker. A confined one works in its scratch folder, and can only read the project."""
    if current and (scratch := _host.confine_scratch()):
        current.link_into(scratch)
        current.make_importable()


def warnings() -> list[str]:
    """For an env's description, from which the trainer logs them."""
    return current.warnings() if current else []


def with_trainers_paths(value: dict[str, Any]) -> dict[str, Any]:
    """For an env's arguments, which must compare equal wherever the env was made."""
    return dict(current.paths.moved_back(value)) if current else value
