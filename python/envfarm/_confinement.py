"""Python's part in `--confine`: saying where its code is, and moving into the scratch folder."""

import contextlib
import importlib.machinery
import multiprocessing
import os
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

from envfarm import _host

# An installation can be a project's own folder, as after `python -m venv .`.
_INSTALLED = ("bin", "include", "lib", "lib64", "libexec", "share", "ssl", "pyvenv.cfg")
_MODULE_SUFFIXES = tuple(importlib.machinery.all_suffixes())
_PACKAGE_SUFFIXES = ("__pycache__", ".dist-info", ".egg-info", ".libs")


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError:
        return []


def _is_package(path: str) -> bool:
    return path.endswith(_PACKAGE_SUFFIXES) or os.path.isfile(os.path.join(path, "__init__.py"))


def _code_in(folder: str, levels: int) -> Iterator[str]:
    """Its modules and packages. Any other subfolder may be a namespace package, or a data set."""
    for entry in _entries(folder):
        if not os.path.isdir(entry):
            if entry.name.endswith(_MODULE_SUFFIXES):
                yield entry.path
        elif _is_package(entry.path):
            yield entry.path
        elif levels and entry.name.isidentifier():
            yield from _code_in(entry.path, levels - 1)


def _loaded_code() -> Iterator[str]:
    """This finds what import hooks have loaded from outside the module path."""
    for name, module in sys.modules.copy().items():
        # Asking a lazy module for an attribute would load it.
        with contextlib.suppress(AttributeError):
            members = object.__getattribute__(module, "__dict__")
            if isinstance(path := members.get("__file__"), str):
                is_package = os.path.basename(path) == "__init__.py"
                yield os.path.dirname(path) if is_package else path
            if name.startswith("__editable__"):  # It is the finder of `pip install -e`.
                for target in members.get("MAPPING", {}).values():
                    yield from (target, f"{target}.py")


def _pin_module_path() -> None:
    """The working folder is about to change."""
    sys.path[:] = [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]


def _allow(path: str, only_listing: bool = False) -> None:
    _host.confine_allow(os.fsencode(path), only_listing)


def _allow_code() -> None:
    """In a template, let confined workers read the interpreter and whatever can be imported."""
    prefixes = {sys.prefix, sys.exec_prefix, sys.base_prefix, sys.base_exec_prefix}
    installed = [os.path.join(prefix, name) for prefix in prefixes for name in _INSTALLED]
    for path in installed:
        _allow(path)
    # A new interpreter starts from PYTHONPATH, which a trainer may have dropped from sys.path.
    at_start = filter(os.path.isabs, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    for entry in dict.fromkeys([*sys.path, *at_start]):
        if entry.startswith(tuple(path + os.sep for path in installed)):
            continue
        if os.path.isfile(entry) or os.path.basename(entry) in ("site-packages", "dist-packages"):
            _allow(entry)
            continue
        _allow(entry, only_listing=True)
        for path in _code_in(entry, levels=1):
            _allow(path)
    for path in sorted(_loaded_code()):
        _allow(path)


def prepare() -> None:
    """Call it when the source has loaded."""
    if _host.confine_wants_paths() or _host.confine_scratch():
        _pin_module_path()
    if _host.confine_wants_paths():
        _allow_code()


def enter() -> None:
    """In a confined worker, replace what Python remembers of the template's folders."""
    if (scratch := _host.confine_scratch()) is None:
        return
    os.environ.update(dict.fromkeys(("HOME", "PWD", "TMPDIR"), scratch))
    tempfile.tempdir = None
    process: Any = multiprocessing.current_process()
    process._config.pop("tempdir", None)
    # Another `python` on the PATH may be one that cannot be read.
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
