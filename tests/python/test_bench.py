"""The benchmark's method. Speeds themselves are never asserted."""

import itertools
import json
import subprocess
import sys

import pytest
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers.vector import TransformReward
from support import ROOT

from bench.paired import Settings, compare
from bench.workload import Workload


def test_ratios_are_taken_within_a_round_so_drift_cancels():
    def drifting(speed):
        drift = itertools.count(1)
        return lambda seconds: speed * next(drift)

    row = compare({"slow": drifting(10), "fast": drifting(30)}, Settings(rounds=5))
    rates, ratios = row["fast"]
    assert rates.samples == [90, 120, 150, 180, 210]
    assert ratios.summary() == {"median": 3, "p10": 3, "p90": 3}


def test_a_system_that_gives_other_results_is_not_timed():
    workload = Workload("CartPole-v1", 2)
    wrong = TransformReward(SyncVectorEnv(workload.env_fns), lambda rewards: rewards + 1e-12)
    with pytest.raises(AssertionError, match="wrong, at step 0"):
        workload.verified_runners({"wrong": wrong}, Settings())


def test_a_run_prints_and_saves_the_chosen_row(tmp_path):
    command = [sys.executable, "-m", "bench", "--rounds", "2", "--output", tmp_path, "waiting"]
    assert "release to grant" in subprocess.check_output(command, cwd=ROOT, text=True)
    (path,) = tmp_path.glob("*.json")
    saved = json.loads(path.read_text())
    assert list(saved["sections"]) == ["waiting"]
    (figure,) = saved["sections"]["waiting"]["cartpole"]["release to grant"]
    assert len(figure["samples"]) == 2
