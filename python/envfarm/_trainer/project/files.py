"""Chooses the files below a path: all but keys, dot files and what git ignores."""

import logging
import os
import re
import subprocess
from collections.abc import Iterator

from envfarm.errors import UsageError

_log = logging.getLogger("envfarm")

_KEY_NAME = re.compile(r".*\.(key|pem|p12|pfx|ppk|jks)|id_(rsa|dsa|ecdsa|ed25519)(_sk)?")
_FARM_KEY_SIZE = 32
_LARGEST_KEY = 16 << 10


def _is_key(path: str) -> bool:
    if _KEY_NAME.fullmatch(os.path.basename(path)):
        return True
    status = os.stat(path)
    if status.st_size > _LARGEST_KEY or path.endswith(".py"):
        return False
    with open(path, "rb", buffering=0) as file:
        content = file.read()
    # A farm reads a key that has gained a line end, so that is a key too.
    fits = len(content) >= _FARM_KEY_SIZE and not content[_FARM_KEY_SIZE:].strip(b"\r\n")
    if fits and not status.st_mode & 0o066:
        return not content.isascii()
    return b"PRIVATE KEY-----" in content


def _is_in_repository(folder: str) -> bool:
    while not os.path.exists(os.path.join(folder, ".git")):
        if folder == (folder := os.path.dirname(folder)):
            return False
    return True


def _ask_git(folder: str, *arguments: str) -> bytes:
    """Its answer, which is empty outside a repository."""
    if not _is_in_repository(os.path.realpath(folder)):
        return b""
    try:
        done = subprocess.run(
            ["git", *arguments], cwd=folder, stdin=subprocess.DEVNULL, capture_output=True
        )
    except OSError as error:
        cause = str(error)
    else:
        if done.returncode in (0, 1):
            return done.stdout
        cause = done.stderr.decode(errors="replace").strip()
    _log.warning("git cannot tell what it ignores in %s, so that is shipped too: %s", folder, cause)
    return b""


def is_ignored(path: str) -> bool:
    folder, name = os.path.split(path)
    return bool(_ask_git(folder, "check-ignore", "--", f"./{name}"))


def _ignored_below(folder: str) -> set[str]:
    if is_ignored(os.path.realpath(folder)):  # Then it was asked for, with all that it holds.
        return set()
    flags = "-z", "--others", "--ignored", "--exclude-standard", "--directory"
    listed = os.fsdecode(_ask_git(folder, "ls-files", *flags)).split("\0")
    return {os.path.join(folder, name.rstrip("/")) for name in listed if name}


class Selection:
    """Absolute paths. Links are followed, so the farm gets what they point to."""

    def __init__(self) -> None:
        self.files: set[str] = set()
        self.folders: set[str] = set()
        self.left_out: set[str] = set()
        """What a user might miss: keys, and what git ignores."""

    def add(self, path: str, named: bool) -> list[str]:
        """Returns the files that are new. What the user has `named` goes whatever it is."""
        if path in self.files or path in self.folders:
            return []
        try:
            if not named and (is_ignored(path) or (os.path.isfile(path) and _is_key(path))):
                self.left_out.add(path)
                return []
            found = (
                list(self._walk(path, _ignored_below(path), ())) if os.path.isdir(path) else [path]
            )
        except OSError as error:
            raise UsageError(
                f"cannot ship {error.filename}: {error.strerror}. If the envs do not need it, "
                "have git ignore it"
            ) from None
        new = [each for each in found if each not in self.files]
        self.files.update(new)
        return new

    def _walk(self, folder: str, ignored: set[str], above: tuple[str, ...]) -> Iterator[str]:
        if (real := os.path.realpath(folder)) in above:
            return
        self.folders.add(folder)
        with os.scandir(folder) as listing:
            entries = list(listing)
        if above and (os.path.islink(folder) or any(each.name == ".git" for each in entries)):
            ignored = _ignored_below(folder)  # Another repository's rules may hold here.
        for entry in entries:
            if entry.name.startswith(".") or entry.name == "__pycache__":
                continue
            if entry.path in ignored or (entry.is_file() and _is_key(entry.path)):
                self.left_out.add(entry.path)
            elif entry.is_dir():
                yield from self._walk(entry.path, ignored, (*above, real))
            elif entry.is_file():
                yield entry.path
