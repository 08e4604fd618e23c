"""Commands in a clean environment, and the places that envfarm is installed into."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("ENVFARM_BUILD", ROOT / "build"))
TOOLCHAIN = BUILD / "toolchain"
NEWER_PYTHON = BUILD / "newer-python"
SYSROOT = TOOLCHAIN / f"{platform.machine()}-conda-linux-gnu/sysroot"
VERSION = re.search(r'FARMER_VERSION "(.+)"', (ROOT / "include/farmer.h").read_text())[1]

# What would lead back to the checkout, or to the make that runs these tests.
LEFT_OUT = re.compile(
    r"ENVFARM_.*|PYTHON.*|MAKE.*|MFLAGS|BUILD|VENV|SANITIZE|PREFIX|DESTDIR|LD_LIBRARY_PATH"
)


def attempt(*command, cwd=None, **variables):
    """Run a command. Both its outputs are in the result's `stdout`."""
    kept = {name: value for name, value in os.environ.items() if not LEFT_OUT.fullmatch(name)}
    return subprocess.run(
        command,
        cwd=cwd,
        env=kept | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def run(*command, **options):
    result = attempt(*command, **options)
    assert result.returncode == 0, f"{command}:\n{result.stdout}"
    return result.stdout


def refusal(*command, **options):
    """The output of a command that must fail."""
    result = attempt(*command, **options)
    assert result.returncode != 0, f"{command} succeeded:\n{result.stdout}"
    return result.stdout


def make(checkout, *arguments, **variables):
    return run("make", f"-j{len(os.sched_getaffinity(0))}", *arguments, cwd=checkout, **variables)


def files_under(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}


def dynamic_entries(path, kind):
    """The values of an ELF file's dynamic entries whose kind matches, such as NEEDED."""
    return re.findall(rf"\((?:{kind})\).*\[(.*)\]", run("readelf", "--dynamic", path))


def defined_symbols(path, *flags):
    rows = map(str.split, run("nm", "--defined-only", *flags, path).splitlines())
    return {row[2].partition("@")[0] for row in rows if len(row) == 3 and row[1] != "A"}


def sandbox(*arguments):
    """The start of a command that has its own files, and no network but loopback."""
    own = "--unshare-net", "--unshare-pid", "--die-with-parent", "--proc", "/proc", "--dev", "/dev"
    return NEWER_PYTHON / "bin/bwrap", *arguments, *own


class Venv:
    """A new virtual environment, with a working folder beside it that holds the scripts of jobs/.

    All its commands start with `within`. pip takes packages from `wheelhouse` alone.
    """

    def __init__(self, folder, wheelhouse, python=sys.executable, within=()):
        self.prefix, self.work = folder / "venv", folder / "work"
        self.bin = self.prefix / "bin"
        self.python = self.bin / "python"
        self._wheelhouse, self._within = wheelhouse, within
        shutil.copytree(Path(__file__).parent / "jobs", self.work)
        self.run(python, "-m", "venv", self.prefix)

    def run(self, *command, **variables):
        return run(*self._within, *command, cwd=self.work, **variables)

    def pip_install(self, *arguments):
        """The command, for run() or refusal()."""
        sources = "--no-index", "--no-cache-dir", "--find-links", self._wheelhouse
        return self.python, "-m", "pip", "install", "--no-compile", *sources, *arguments

    def job(self, script, *arguments, **variables):
        """Run a script of jobs/, and return the JSON of its last line."""
        output = self.run(self.python, script, *arguments, **variables)
        return json.loads(output.splitlines()[-1])
