"""The distributions that are installed, by the top-level modules that they provide.

importlib.metadata can tell the same, but takes ten times as long, and every launch asks.
"""

import collections
import contextlib
import functools
import os
import re
import sys
from typing import NamedTuple

_TOP_LEVEL = re.compile(rb"\n([A-Za-z_]\w*)(?:/|\.py,|[.\w-]*\.so,)")


class Library(NamedTuple):
    name: str
    version: str


def _modules_of(record: str) -> set[str]:
    with contextlib.suppress(OSError), open(record, "rb") as file:
        return set(map(bytes.decode, set(_TOP_LEVEL.findall(b"\n" + file.read()))))
    return set()


@functools.lru_cache(maxsize=256)
def _read_folder(folder: str, _changed: int) -> dict[str, list[Library]]:
    found = collections.defaultdict(list)
    for entry in os.listdir(folder):
        if entry.endswith(".dist-info"):
            name, _, version = entry.removesuffix(".dist-info").partition("-")
            for module in _modules_of(os.path.join(folder, entry, "RECORD")) - {"__pycache__"}:
                found[module].append(Library(name.lower().replace("_", "-"), version))
    return dict(found)


def installed_in(folder: str) -> dict[str, list[Library]]:
    """Those whose files are in this folder, which an editable install's are not."""
    try:
        return _read_folder(folder, os.stat(folder).st_mtime_ns)
    except OSError:
        return {}


def installed() -> dict[str, list[Library]]:
    """Those that this process would import. Several can share a module."""
    found: dict[str, list[Library]] = {}
    for folder in reversed(sys.path):
        if isinstance(folder, str):
            found |= installed_in(folder or os.curdir)
    return found
