"""From making a vector env to its first reset, with a project of 1,000 files and 100 MB.

The farm is on loopback, with TLS. The first line is of a farm that was given the project by hand,
has imported it already, and is sent nothing. "added" is the second line less the first.
"""

import contextlib
import functools
import importlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import envfarm
from bench.farms import new_key, serve
from bench.paired import Figure, Row, Settings, take_turns

ROWS = {"1000-files": 1000}
PACKAGE = "shipped_rover"
BYTES = 100_000_000
ENVS = 4
ROUNDS = 7
BY_HAND, UNCHANGED = "copied by hand", "sent before, unchanged"

ENV = """
from pathlib import Path
import gymnasium

class Rover(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(1000)

    def reset(self, *, seed=None, options=None):
        return int(Path(__file__).with_name("start.txt").read_text()), {}
"""


def write_project(package: Path, files: int) -> None:
    """A fifth of the files are modules of 500 lines, and the rest are random data."""
    modules = files // 5
    assets = files - modules - 2
    (package / "assets").mkdir(parents=True)
    (package / "__init__.py").write_text(ENV)
    (package / "start.txt").write_text("0")
    for number in range(modules):
        lines = (f"def f{each}(x):\n    return x + {number}\n" for each in range(250))
        (package / f"part{number}.py").write_text("import os\n" + "".join(lines))
    for number in range(assets):
        (package / f"assets/{number}.bin").write_bytes(os.urandom(BYTES // assets))
    subprocess.run(["git", "init", "-q", package.parent], check=True)


@contextlib.contextmanager
def importable(folder: str) -> Iterator[None]:
    sys.path.append(folder)
    try:
        yield
    finally:
        sys.path.remove(folder)


def launch(start: Path, **options: Any) -> list[float]:
    factories = [importlib.import_module(PACKAGE).Rover] * ENVS
    began = time.perf_counter()
    with envfarm.FarmVectorEnv(factories, **options) as envs:
        observations = envs.reset()[0]
        seconds = time.perf_counter() - began
    if list(observations) != [int(start.read_text())] * ENVS:
        raise AssertionError("the envs ran another version of the project")
    return [seconds]


def launch_edited(start: Path, **options: Any) -> list[float]:
    start.write_text(str(int(start.read_text()) + 1))
    return launch(start, **options)


def measure(row: str, settings: Settings) -> Row:
    with contextlib.ExitStack() as stack:
        folder, cache = (stack.enter_context(tempfile.TemporaryDirectory()) for _ in range(2))
        write_project(Path(folder, PACKAGE), ROWS[row])
        stack.enter_context(importable(folder))
        start, key = Path(folder, PACKAGE, "start.txt"), stack.enter_context(new_key())

        def farm(*more: str, via: tuple[str, ...] = ()) -> dict[str, Any]:
            flags = "--allow-code", "--key-file", key, "--cache-dir", cache, *more
            started = stack.enter_context(serve("cartpole", 2 * ENVS, *flags, via=via))
            return {"farms": [started.address], "key_file": key}

        bare, equipped = farm(), farm("--preload", PACKAGE, via=("env", "-C", folder))
        first = launch(start, **bare)
        trials = {
            BY_HAND: functools.partial(launch, start, ship=False, **equipped),
            UNCHANGED: functools.partial(launch, start, **bare),
        }
        times = take_turns(trials, settings.at_most(rounds=ROUNDS), ["s"], warm_up=1)
        edited = launch_edited(start, **bare)
    added = np.subtract(times[UNCHANGED][0].samples, times[BY_HAND][0].samples)
    return {name: figures[:1] for name, figures in times.items()} | {
        "added": [Figure(added.tolist(), "s")],
        "one file edited": [Figure(edited, "s")],
        "never sent before": [Figure(first, "s")],
    }
