"""From the launch of a new Python process to its first step, and its whole tree's PSS after it.

envfarm runs a private farm. Libraries that the benchmark has loaded too count only in part.
"""

import compileall
import functools
import os
import subprocess
import sys
import time

import envfarm
from bench.farms import ROOT
from bench.paired import Row, Settings, take_turns
from bench.processes import mebibytes, tree
from bench.workload import Workload, require_equal

ROWS = {"halfcheetah-8": Workload("HalfCheetah-v5", 8)}
SYSTEMS = {
    "AsyncVectorEnv": "async",
    "envfarm, a process per env": "1",
    "envfarm, auto": "auto",
    "envfarm, inherit": "inherit",
}
# This is bench.first_step with context="inherit".
INHERITING = """
import functools, runpy, envfarm
envfarm.make_vec = functools.partial(envfarm.make_vec, context="inherit")
runpy.run_module("bench.first_step", run_name="__main__")
"""


def command_for(workload: Workload, system: str) -> list[str]:
    envs = workload.env, str(workload.count)
    if system == "inherit":
        return [sys.executable, "-c", INHERITING, *envs, "1"]
    return [sys.executable, "-m", "bench.first_step", *envs, system]


def launch(workload: Workload, system: str) -> tuple[bytes, float, list[float]]:
    """Give the first step's digest, the seconds until it, and each process's PSS."""
    command = command_for(workload, system)
    start = time.perf_counter()
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:
        digest = next((line for line in run.stdout or () if line.startswith(b"digest")), None)
        seconds = time.perf_counter() - start
        if digest is None:
            raise RuntimeError(f"{' '.join(command)} took no step")
        sizes = [mebibytes(pid, "Pss") for pid in tree(run.pid)]
        run.communicate()
    return digest, seconds, sizes


def least_processes(workload: Workload, system: str) -> int:
    if system == "async":
        return 1 + workload.count
    cpus = len(os.sched_getaffinity(0))
    workers = min(cpus, workload.count) if system == "auto" else workload.count
    return 3 + workers  # With the trainer, the farm and its template.


def measure(row: str, settings: Settings) -> Row:
    workload = ROWS[row]
    # pip has compiled the peer. A checkout has no bytecode if PYTHONDONTWRITEBYTECODE is set.
    compileall.compile_dir(os.path.dirname(envfarm.__file__), quiet=2)
    expected = launch(workload, "sync")[0]

    def trial(system: str) -> tuple[float, float]:
        digest, seconds, sizes = launch(workload, system)
        require_equal(digest, expected, f"the first step of {system}")
        if len(sizes) < least_processes(workload, system):
            raise AssertionError(f"a tree of {len(sizes)} processes cannot hold all the workers")
        return seconds, sum(sizes)

    trials = {name: functools.partial(trial, system) for name, system in SYSTEMS.items()}
    return take_turns(trials, settings, ["s", "MiB"], warm_up=1)
