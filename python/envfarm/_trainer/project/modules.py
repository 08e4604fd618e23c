"""Where a top-level module lives, and whether it is the user's own. Nothing is imported."""

import contextlib
import glob
import importlib.util
import json
import os
import sys
import urllib.parse
from collections.abc import Iterator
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


def is_editable_link(path: str) -> bool:
    """A strict editable install is a tree of links in `build`, which git usually ignores."""
    return os.path.basename(os.path.dirname(path)).startswith("__editable__.")


def _editable_source(metadata: str) -> str | None:
    """The folder that was given to `pip install -e`."""
    with (
        contextlib.suppress(OSError, ValueError, KeyError, TypeError),
        open(os.path.join(metadata, "direct_url.json"), "rb") as file,
    ):
        origin = json.load(file)
        if origin["dir_info"]["editable"]:
            return os.path.realpath(urllib.parse.unquote(urllib.parse.urlsplit(origin["url"]).path))
    return None


def editable_metadata(sent: list[Module]) -> Iterator[str]:
    """The files from which `importlib.metadata` tells these their versions and entry points."""
    paths = [os.path.realpath(path) for module in sent for path in module.paths]
    for folder in sys.path if paths else ():
        for name in glob.glob("*.dist-info", root_dir=str(folder) or None):
            metadata = os.path.abspath(os.path.join(folder, name))
            source = _editable_source(metadata)
            if source and any(is_within(path, source) for path in paths):
                files = (os.path.join(metadata, each) for each in ("METADATA", "entry_points.txt"))
                yield from filter(os.path.isfile, files)
