"""The Python examples, run small, as a user would run them."""

import re
import subprocess
import sys

import pytest
from support import ROOT

pytestmark = pytest.mark.slow

PNG = b"\x89PNG"


def run_example(name, directory, *flags):
    command = [sys.executable, ROOT / "examples" / f"{name}.py", *flags]
    done = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "100%" in done.stderr
    assert (directory / f"{name}.png").read_bytes().startswith(PNG)
    return done.stdout, [float(mean) for mean in re.findall(r"average ([\d.]+)", done.stdout)]


@pytest.mark.timeout(400)
def test_ppo_ends_with_the_same_weights_as_on_subproc_vec_env(tmp_path):
    output, (ours, theirs) = run_example("sb3_ppo", tmp_path, "--steps", "2048", "--compare")
    assert re.search(r"All \d{4,} weights are identical", output)
    assert ours == theirs


def test_the_first_ready_trainer_learns(tmp_path):
    _, (mean,) = run_example("first_ready", tmp_path, "--steps", "20000")
    assert mean > 50  # Random actions get 22.
