"""python -m envfarm._deploy.bundle describe|pack NAME

Describes this envfarm, or writes it as an archive that runs on another machine:

    python/envfarm/        the package, with its programs
    python/envfarm.libs/   the libraries of a wheel, where its binaries look for them
    libraries/             the system's libraries that it links, for a host that lacks them
"""

import hashlib
import io
import os
import re
import subprocess
import sys
import tarfile
from importlib import metadata
from pathlib import Path

from envfarm import _client, _programs

_PACKAGE = Path(__file__).absolute().parents[1]
_WHEEL_LIBRARIES = _PACKAGE.with_name("envfarm.libs")
_DEPENDENCIES = ["cloudpickle", "gymnasium", "numpy"]
# These work only with the loader that they came with.
_GLIBC = re.compile(r"ld-|lib(c|m|dl|rt|pthread|util|anl)\.so")


def _files_in(folder: Path) -> dict[str, Path]:
    return {
        f"python/{path.relative_to(folder.parent)}": path
        for path in folder.rglob("*")
        if path.is_file() and "__pycache__" not in path.relative_to(folder).parts
    }


def _system_libraries() -> dict[str, Path]:
    binaries = [_programs.program_path("farm"), *map(str, _PACKAGE.glob("*.so"))]
    listing = subprocess.run(["ldd", *binaries], capture_output=True, text=True, check=True).stdout
    return {
        f"libraries/{name}": Path(path)
        for name, path in re.findall(r"^\s+(\S+) => (/.*) \(0x", listing, re.MULTILINE)
        if not _GLIBC.match(Path(name).name) and not (_WHEEL_LIBRARIES / name).exists()
    }


def _requirements() -> list[str]:
    """The packages that envfarm depends on, pinned as they are installed here."""
    versions: dict[str, str] = {}
    names = list(_DEPENDENCIES)
    for name in names:
        try:
            distribution = metadata.distribution(name)
        except metadata.PackageNotFoundError:  # Only another Python or system needs it.
            continue
        if distribution.name not in versions:
            versions[distribution.name] = distribution.version
            needs = [need for need in distribution.requires or [] if "extra" not in need]
            names += [re.split(r"[^\w.-]", need)[0] for need in needs]
    return [f"{name}=={version}" for name, version in sorted(versions.items())]


def _contents() -> dict[str, bytes]:
    files = _files_in(_PACKAGE) | _files_in(_WHEEL_LIBRARIES) | _system_libraries()
    return {name: path.read_bytes() for name, path in sorted(files.items())}


def _name(contents: dict[str, bytes]) -> str:
    """Only envfarm's own files count, so that an update of the system makes no other build."""
    digest = hashlib.sha256()
    for name, data in contents.items():
        if name.startswith("python/"):
            digest.update(os.fsencode(f"{name} {len(data)}\n") + data)
    return f"{_client.VERSION}-{digest.hexdigest()[:12]}"


def _describe(contents: dict[str, bytes]) -> None:
    version = "{}.{}".format(*sys.version_info)
    print("name", _name(contents))
    print("system", os.uname().sysname, os.uname().machine)
    print("python", sys.executable)
    print("version", version)
    print("requirements", *_requirements())
    # Only the portable wheel is sure to have been built with the oldest Python's headers.
    print("oldest", "3.11" if _WHEEL_LIBRARIES.exists() else version)


def _pack(contents: dict[str, bytes]) -> None:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as archive:
        for name, data in contents.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            member.mode = 0o755 if name.startswith("python/envfarm/bin/") else 0o644
            archive.addfile(member, io.BytesIO(data))
    sys.stdout.buffer.write(packed.getvalue())


def main(request: str, name: str) -> None:
    contents = _contents()
    if request == "describe":
        _describe(contents)
    elif _name(contents) == name:
        _pack(contents)
    else:
        sys.exit(f"{_PACKAGE} has changed since this command began. Run it again.")


if __name__ == "__main__":
    main(*sys.argv[1:])
