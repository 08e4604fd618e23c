"""Where a top-level module lives, and whether it is the user's own. Nothing is imported."""

import contextlib
import importlib.util
import os
import sys
from typing import NamedTuple

from envfarm import _libraries

_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
_STANDARD_LIBRARY = os.path.dirname(os.__file__)


class Module(NamedTuple):
    name: str
    file: str | None
    """Its own file, or its package's __init__. None for a namespace package."""
    folders: list[str]
    """Empty unless it is a package."""

    @property
    def paths(self) -> list[str]:
        return self.folders or [self.file or ""]


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def locate(name: str) -> Module | None:
    """None unless it is a module with files. envfarm itself never travels."""
    if not name.isidentifier() or name in ("envfarm", "__main__"):
        return None
    spec = None
    with contextlib.suppress(ImportError, ValueError):
        spec = importlib.util.find_spec(name)
    if spec is None:
        return None
    file = os.path.abspath(spec.origin) if spec.origin and spec.has_location else None
    folders = map(os.path.abspath, spec.submodule_search_locations or ())
    module = Module(name, file, list(dict.fromkeys(filter(os.path.isdir, folders))))
    return module if (os.path.isfile(file) if file else module.folders) else None


def _is_installed(name: str, path: str) -> bool:
    return (
        is_within(path, _STANDARD_LIBRARY)
        or not _LIBRARY_FOLDERS.isdisjoint(path.split(os.sep))
        or name in _libraries.installed_in(os.path.dirname(path))
    )


def locate_own(name: str) -> Module | None:
    """None for what the standard library or an installed distribution provides."""
    module = None if name in sys.builtin_module_names else locate(name)
    if module is None:
        return None
    own = [path for path in module.paths if not _is_installed(name, path)]
    if not own:
        return None
    return module._replace(folders=own) if module.folders else module
