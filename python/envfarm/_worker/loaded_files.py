"""Finds the files that hold the code of a loaded env, which the farm watches for changes."""

import contextlib
import os
import sys

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_ENVFARM = os.path.dirname(os.path.dirname(__file__)) + os.sep


def _is_env_code(path: str) -> bool:
    if path.startswith(_STANDARD_LIBRARY):
        top = path.removeprefix(_STANDARD_LIBRARY).partition(os.sep)[0]
        if top not in ("site-packages", "dist-packages"):
            return False
    return not path.startswith(_ENVFARM) and os.path.isfile(path)


def loaded_files() -> list[bytes]:
    """The files, sorted by module name so that the order is the same in every installation."""
    modules = sys.modules.copy()
    names = list(modules)
    # Modules are listed as they finish loading. Those up to `site` are an installation's hooks.
    start = names.index("site") if "site" in modules else 0
    files = []
    for name in sorted(name for name in names[start:] if isinstance(name, str)):
        # Asking a lazy module for an attribute would load it.
        with contextlib.suppress(AttributeError):
            path = object.__getattribute__(modules[name], "__dict__").get("__file__")
            if isinstance(path, str) and _is_env_code(path):
                files.append(os.fsencode(os.path.abspath(path)))
    return files
