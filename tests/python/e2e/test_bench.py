"""The benchmark's method. Speeds themselves are never asserted."""

import itertools
import json
import os
import subprocess
import sys
import types

import pytest
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers.vector import TransformReward
from support import ROOT

from bench import network
from bench.isolated import measure_apart
from bench.paired import Figure, Settings, compare
from bench.publish import fill
from bench.ray_actors import local_ray
from bench.report import Report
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


def test_a_row_that_fails_or_a_section_that_dies_loses_no_other_result():
    def measure(row, settings):
        if row == "dies":
            os._exit(3)
        return {"inverse": [Figure([1 / int(row)], "")]}

    section = types.SimpleNamespace(measure=measure)
    outcomes = dict(measure_apart(section, ["1", "0", "2", "dies", "4"], Settings()))
    assert outcomes["1"] == {"inverse": [Figure([1], "")]}
    assert "ZeroDivisionError" in outcomes["0"]
    assert outcomes["2"] == {"inverse": [Figure([0.5], "")]}
    assert outcomes["dies"] == outcomes["4"] == "the section's process ended with status 3"


def test_ray_is_refused_outside_the_benchmarks_own_network(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)  # It cannot start, even if the guard is broken.
    monkeypatch.delenv(network.OUTER, raising=False)
    with pytest.raises(RuntimeError, match="no route out"), local_ray():
        pass


def test_the_benchmarks_network_counts_as_isolated_only_while_it_has_no_route():
    script = """
from bench import network
network.isolate()
print(network.is_isolated())
with network.link(100):
    print(network.is_isolated())
print(network.is_isolated())
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
    assert output.split() == ["True", "False", "True"]


def test_publishing_replaces_only_what_is_between_the_markers():
    page = (
        "Intro.\n<!-- bench:a -->old<!-- /bench -->\nProse.\n<!-- bench:b -->old<!-- /bench -->\n"
    )
    blocks = {"a": "first", "c": "third"}
    filled = fill(page, blocks)
    text = [line for line in filled.splitlines() if line and not line.startswith("<!--")]
    assert text == ["Intro.", "first", "Prose.", "Not measured in this run.", "## c", "third"]
    assert fill(filled, blocks) == filled


def test_a_saved_run_becomes_tables_and_a_chart(tmp_path):
    settings = Settings(rounds=3)
    report = Report(settings, tmp_path, ["throughput"])
    report.begin_section("throughput", "What was measured.")
    runners = {"AsyncVectorEnv": lambda _: 1000, "envfarm over TCP": lambda _: 2500}
    report.add_row("throughput", "good", compare(runners, settings))
    report.add_row("throughput", "bad", "it broke")

    page = tmp_path / "page.md"
    command = [sys.executable, "-m", "bench.publish", tmp_path, "--page", page]
    subprocess.run(command, cwd=ROOT, check=True)
    text = page.read_text()
    assert "What was measured.\n\n| Multiple" in text
    assert "| `good` | 2.50 |" in text
    assert "| `good` | 1,000 | 2,500 |" in text
    assert '`make bench BENCH="throughput" BENCH_FLAGS="--rounds=3"`' in text
    assert "| Failed | `throughput:bad` |" in text
    assert page.with_suffix(".png").read_bytes().startswith(b"\x89PNG")
