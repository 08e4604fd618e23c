"""OpenEnv's own server, and the gateway with one farm, under 32 of OpenEnv's clients.

Each row names the CPU time of a step, spent in Python. The stock server runs sessions as threads of
one process. The clients share one process, and they, the gateway and the farm all share the
machine's cores.
"""

import functools
import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from bench.farms import ROOT
from bench.isolated import section_scope
from bench.paired import Row, Settings, compare
from envfarm._programs import program_path

PYTHON = str(ROOT / "build/agents-venv/bin/python")
PARTS = "bench.openenv_parts"
CPU_SECONDS = {"10-ms": 0.01, "0-ms": 0.0}
ROWS = tuple(CPU_SECONDS)
VARIABLES = {
    "GRADIO_ANALYTICS_ENABLED": "False",
    "HF_HUB_OFFLINE": "1",
    "PYTHONDONTWRITEBYTECODE": "",  # OpenEnv is installed without its bytecode.
}


@contextmanager
def running(*command: str) -> Iterator[subprocess.Popen[str]]:
    pipe, variables = subprocess.PIPE, {**os.environ, **VARIABLES}
    with subprocess.Popen(
        command, cwd=ROOT, env=variables, stdin=pipe, stdout=pipe, text=True
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


def start(*command: str) -> subprocess.Popen[str]:
    return section_scope.enter_context(running(*command))


def last_word(process: subprocess.Popen[str]) -> str:
    """Of the next line that it prints, which is its address or a rate."""
    assert process.stdout is not None
    if not (words := process.stdout.readline().split()):
        raise RuntimeError(f"{process.args!r} has ended; the run's log has its standard error")
    return words[-1]


@functools.cache
def start_all() -> tuple[dict[str, str], subprocess.Popen[str]]:
    """Each server's address, and the clients."""
    listen = "--listen", "127.0.0.1:0"
    offer = "--factory", f"worker={PARTS}:Worker", "--capacity", "32", "--python", PYTHON
    stock = start(PYTHON, "-m", PARTS, "serve")
    farms = json.dumps([last_word(start(program_path("farm"), "serve", *offer, *listen))])
    gateway = start(PYTHON, "-m", "envfarm.openenv", "worker", "--list", farms, *listen)
    clients = start(PYTHON, "-m", PARTS, "drive")
    return {"stock server": last_word(stock), "gateway": last_word(gateway)}, clients


def measure(row: str, settings: Settings) -> Row:
    addresses, clients = start_all()

    def rate(address: str, seconds: float) -> float:
        print(address, seconds, CPU_SECONDS[row], file=clients.stdin, flush=True)
        return float(last_word(clients))

    runners = {name: functools.partial(rate, address) for name, address in addresses.items()}
    return compare(runners, settings.at_most(rounds=7), stretch=10 if CPU_SECONDS[row] else 5)
