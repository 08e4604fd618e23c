"""Farms on loopback, started as an operator would start them."""

import contextlib
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from envfarm._programs import program_path

ROOT = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class Farm:
    address: str
    pid: int


@contextlib.contextmanager
def serve(
    env: str, capacity: int, *flags: str, host: str = "127.0.0.1", via: Sequence[str] = ()
) -> Iterator[Farm]:
    """Run a farm that offers `env`, through the command `via`. Its log is shown only on failure."""
    command = [*via, program_path("farm"), "serve", "--env", env, "--capacity", str(capacity)]
    command += ["--listen", f"{host}:0", "--python", sys.executable, *flags]
    with (
        tempfile.NamedTemporaryFile("r", errors="replace") as log,
        open(log.name, "ab") as sink,
        subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=sink) as process,
    ):
        try:
            assert process.stdout is not None
            line = process.stdout.readline().decode()
            if not line.startswith("listening on "):
                raise RuntimeError(f"the farm for {env} did not start")
            yield Farm(line.split()[2], process.pid)
        except Exception as error:
            error.add_note(f"The farm's log ends:\n{log.read()[-4000:]}")
            raise
        finally:
            process.terminate()


@contextlib.contextmanager
def new_key() -> Iterator[str]:
    """Give the path of a key file."""
    with tempfile.TemporaryDirectory() as directory:
        path = f"{directory}/farm.key"
        subprocess.run([program_path("farm"), "keygen", path], check=True, capture_output=True)
        yield path
