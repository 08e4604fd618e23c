"""envfarm.check finds each kind of flaw, says where it shows, and finds none in a sound env."""

import subprocess
import sys

import pytest
from envs import flawed
from support import TESTS

import envfarm


def answers(report):
    return {name: finding.holds for name, finding in report.findings.items()}


def failures(report):
    return {name for name, holds in answers(report).items() if holds is False}


def run_check(*arguments):
    command = [sys.executable, "-m", "envfarm.check", *arguments]
    return subprocess.run(command, cwd=TESTS, capture_output=True, text=True)


def test_a_timer_in_the_info_is_no_flaw():
    report = envfarm.check(flawed.Sound)
    assert report.ok and all(answers(report).values()), report
    assert "info['seconds'] varies" in report.findings["deterministic"].detail


def test_text_in_an_info_that_differs_is_found_at_its_step():
    report = envfarm.check(flawed.Unseeded)
    assert not report.ok and answers(report)["recycled"] is None
    assert "step 3 of episode 1: info['board']" in report.findings["deterministic"].detail
    assert "self.np_random" in str(report)


def test_a_global_generator_rules_out_only_packing():
    report = envfarm.check(flawed.GloballyRandom)
    assert failures(report) == {"packed"}, report
    assert "envs_per_worker" in report.findings["packed"].remedy


def test_state_that_a_verified_replay_would_lose_is_found():
    report = envfarm.check(flawed.Hidden)
    assert failures(report) == {"recycled", "replayed"}, report
    assert "step 12 of episode 2: reward" in report.findings["replayed"].detail
    assert "envfarm_save" in str(report)


def test_a_plain_object_is_checked_with_a_policy():
    with pytest.raises(envfarm.UsageError, match="give check a `policy`"):
        envfarm.check(flawed.Guess)
    report = envfarm.check(flawed.Guess, policy=lambda result: "crane")
    assert report.ok and "20 steps" in report.title, report


def test_the_module_is_the_function_too():
    code = "import envfarm.check; assert envfarm.check('cartpole').ok"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "status", "words"),
    [
        ("CartPole-v1", 0, "replayed      yes"),
        ("HalfCheetah-v5", 0, "replayed      yes"),
        ("envs.flawed:Hidden", 1, "recycled      NO"),
        ("BipedalWalker-v3", 1, "recycled      NO"),
        ("CartPoel-v1", 2, "Did you mean: `CartPole`"),
    ],
)
def test_the_command_exits_by_what_it_finds(name, status, words):
    done = run_check(name)
    assert done.returncode == status and words in done.stdout + done.stderr, done
