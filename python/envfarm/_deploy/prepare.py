"""python prepare.py look|install REQUIREMENTS

Runs on a host, in a copy that `farmer up` has unpacked, and so imports only the standard library.
It gets what the host lacks into folders of that copy, checks that envfarm runs, and answers as
farmer/ssh/host.sh does. The host's own Python is never changed.
"""

import ctypes
import hashlib
import os
import platform
import re
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

_COPY = Path(__file__).absolute().parents[3]
_OLDEST = {"cloudpickle": [3], "gymnasium": [1, 1], "numpy": [1, 23, 2]}


def _answer(name: str, value: str) -> None:
    print(f"\nenvfarm: {name} {value}")


def _has_package(name: str) -> bool:
    try:
        version = metadata.version(name)
    except metadata.PackageNotFoundError:
        return False
    return [int(part) for part in re.findall(r"\d+", version)] >= _OLDEST.get(name, [])


def _has_library(name: str) -> bool:
    try:
        ctypes.CDLL(name)
    except OSError:
        return False
    return True


def _folder_for(kind: str, items: list[str]) -> Path:
    """Hosts that share a home may lack different things, so the name says what is inside."""
    words = " ".join([sysconfig.get_config_var("SOABI"), *items])
    return _COPY / f"{kind}-{hashlib.sha256(words.encode()).hexdigest()[:12]}"


def _make_whole(folder: Path, fill: Callable[[Path], None]) -> None:
    """The folder gets its name only when it is full."""
    if folder.exists():
        return
    with tempfile.TemporaryDirectory(prefix="partial.", dir=_COPY) as scratch:
        partial = Path(scratch, "content")
        partial.mkdir()
        fill(partial)
        try:
            partial.rename(folder)
        except OSError:
            if not folder.exists():  # Or else a host that shares this home was quicker.
                raise


def _run(command: list[str], variables: dict[str, str]) -> str | None:
    """Return the end of what a command printed if it fails, or None."""
    environment = dict(os.environ)
    for name, value in variables.items():
        environment[name] = ":".join(filter(None, [value, environment.get(name)]))
    try:
        done = subprocess.run(command, env=environment, capture_output=True, errors="replace")
    except OSError as error:
        return str(error)
    lines = done.stderr.strip().splitlines()[-3:] or [f"{command[0]} gave code {done.returncode}"]
    return "\n".join(lines) if done.returncode else None


def _install(packages: list[str], folder: Path) -> None:
    pip = [sys.executable, "-m", "pip", "install"]
    flags = ["--no-deps", "--no-input", "--no-user", "--disable-pip-version-check", "--retries=1"]
    if failure := _run([*pip, *flags, "--target", str(folder), *packages], {}):
        sys.exit(
            f"{sys.executable} lacks {', '.join(packages)}, and pip failed:\n{failure}\n"
            f"Run `{shlex.join([*pip, *packages])}` there, or name another Python with --python."
        )


def _link(libraries: list[str], folder: Path) -> None:
    for name in libraries:
        (folder / name).symlink_to(_COPY / "libraries" / name)


def _check(variables: dict[str, str]) -> None:
    farm = [str(_COPY / "python/envfarm/bin/farm"), "--version"]
    worker = [sys.executable, "-P", "-c", "import envfarm._worker.__main__"]
    failure = _run(farm, variables) or _run(worker, variables)
    if failure and re.search("version `.*' not found", failure):
        sys.exit(
            f"its system, with {' '.join(platform.libc_ver())}, is too old for this build of "
            f"envfarm:\n{failure}\n"
            "Install here the wheel that `make wheel` builds, which needs only glibc 2.28."
        )
    if failure:
        sys.exit(f"envfarm does not run there:\n{failure}")


def main(request: str, requirements: str) -> None:
    modules, libraries = [_COPY / "python"], ""
    pins = requirements.split()
    if packages := [pin for pin in pins if not _has_package(pin.partition("==")[0])]:
        modules.append(_folder_for("packages", packages))
        if request == "look" and not modules[-1].exists():
            return _answer("lacking", " ".join(packages))
        _make_whole(modules[-1], lambda folder: _install(packages, folder))

    # Only those that the host lacks are used, since its Python must find its own OpenSSL.
    names = sorted(path.name for path in _COPY.glob("libraries/*") if not _has_library(path.name))
    if names:
        libraries = str(_folder_for("libraries", names))
        _make_whole(Path(libraries), lambda folder: _link(names, folder))

    module_path = ":".join(map(str, modules))
    _check({"PYTHONPATH": module_path, "LD_LIBRARY_PATH": libraries})
    _answer("modules", module_path)
    _answer("libraries", libraries)


if __name__ == "__main__":
    main(*sys.argv[1:])
