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


@pytest.mark.timeout(400)
def test_a_trainer_that_is_killed_and_resumed_ends_with_the_weights_of_an_unbroken_run(tmp_path):
    def start(checkpoint, updates):
        command = [sys.executable, ROOT / "examples" / "resume.py", "--updates", str(updates)]
        command += ["--checkpoint", tmp_path / checkpoint]
        return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)

    def finish(checkpoint, updates):
        with start(checkpoint, updates) as trainer:
            lines = trainer.stdout.read().splitlines()
        assert trainer.returncode == 0
        return lines

    with start("broken.pt", 10**6) as trainer:
        assert trainer.stdout.readline().startswith("Saved update 10 ")
        trainer.kill()
        updates = 60 + 10 * len(trainer.stdout.readlines())
    resumed, unbroken = finish("broken.pt", updates), finish("unbroken.pt", updates)
    assert 10 <= int(resumed[0].removeprefix("Resuming after update ")) < updates
    assert "SHA-256" in resumed[-1] and resumed[-1] == unbroken[-1]


def test_the_trainer_of_simple_spread_runs_and_saves_its_curve(tmp_path):
    output, _ = run_example("simple_spread", tmp_path, "--steps", "4800")
    first, last = map(float, re.findall(r"average (-[\d.]+)", output))
    assert -40 < first < -15 and -40 < last < -15  # Random actions get about -26.
