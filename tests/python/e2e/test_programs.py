"""The `farm` and `farmer` commands that pip installs."""

import os
import signal
import subprocess
import sys

import pytest

from envfarm._programs import program_path


def run_in_place_of_farm(program, *args, **variables):
    """Call the `farm` entry point with `program` standing in for the binary."""
    script = (
        "from envfarm import _programs\n"
        f"_programs.program_path = lambda name: {program!r}\n"
        "_programs.farm()"
    )
    env = {name: value for name, value in os.environ.items() if name != "ENVFARM_PYTHON"}
    command = [sys.executable, "-c", script, *args]
    return subprocess.run(command, env=env | variables, capture_output=True, text=True)


@pytest.mark.parametrize("name", ["farm", "farmer"])
def test_an_entry_point_runs_its_program_with_the_arguments(name):
    script = f"from envfarm._programs import {name}; {name}()"
    through = subprocess.check_output([sys.executable, "-c", script, "--help"], text=True)
    assert through == subprocess.check_output([program_path(name), "--help"], text=True)
    assert name in through


@pytest.mark.parametrize("inherited", [{}, {"ENVFARM_PYTHON": "/another/farms/python"}])
def test_workers_get_the_interpreter_that_envfarm_is_installed_in(inherited):
    result = run_in_place_of_farm("/usr/bin/printenv", "ENVFARM_PYTHON", **inherited)
    assert result.stdout.strip() == sys.executable


@pytest.mark.parametrize("number", [signal.SIGPIPE, signal.SIGXFSZ])
def test_a_signal_that_python_ignores_is_not_left_ignored(number):
    result = run_in_place_of_farm("/bin/grep", "SigIgn", "/proc/self/status")
    ignored = int(result.stdout.split()[1], 16)
    assert not ignored & 1 << (number - 1)


def test_a_missing_program_is_named():
    with pytest.raises(FileNotFoundError, match="bin/tractor is missing"):
        program_path("tractor")
    result = run_in_place_of_farm("/nowhere/farm")
    assert result.returncode == 1
    assert result.stderr.startswith("farm: ")
