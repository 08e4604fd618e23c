"""The benchmark's method. Speeds themselves are never asserted."""

import itertools
import json
import os
import socket
import subprocess
import sys
import types

import pytest
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers.vector import TransformReward
from support import ROOT

from bench import delay, network
from bench.isolated import measure_apart
from bench.paired import Figure, Settings, compare
from bench.pools.contenders import AUTO, DEFAULT, SYNC, YARDSTICK
from bench.pools.pool import Pool, vector_pool
from bench.publish import fill
from bench.publish import main as publish_main
from bench.ray_actors import local_ray
from bench.report import Report
from bench.sections import episodes, loop
from bench.workload import Workload

pytestmark = pytest.mark.slow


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
    assert text == ["Intro.", "first", "Prose.", "Not measured.", "## c", "third"]
    assert fill(filled, blocks) == filled


def loop_row(rates):
    row = compare({name: lambda _, rate=rate: rate for name, rate in rates.items()}, Settings(3))
    loop.add_multiples(row)
    return row


def save_run(directory, sections, only=""):
    report = Report(Settings(rounds=3, only=only), directory, list(sections))
    for name, rows in sections.items():
        report.begin_section(name, "What was measured.")
        for row, figures in rows.items():
            report.add_row(name, row, figures)
    return directory


def publish(monkeypatch, directory, *runs):
    page, readme = directory / "page.md", directory / "README.md"
    arguments = ["publish", *runs, "--page", page, "--readme", readme]
    monkeypatch.setattr(sys, "argv", list(map(str, arguments)))
    publish_main()
    return page.read_text(), readme.read_text()


def test_saved_runs_become_tables_a_chart_and_a_headline_with_its_losses(tmp_path, monkeypatch):
    rates = {SYNC: 100, "EnvPool": 400, YARDSTICK: 800, DEFAULT: 50, AUTO: 200}
    runners = {"AsyncVectorEnv": lambda _: 1000, "envfarm over TCP": lambda _: 2500}
    earlier = {
        "throughput": {"good": compare(runners, Settings(3))},
        "loop": {"lost": loop_row(rates), "won": "it broke", "bad": loop_row(rates)},
    }
    later = {"loop": {"won": loop_row(rates | {"EnvPool": 80}), "bad": "it broke"}}
    runs = save_run(tmp_path / "earlier", earlier), save_run(tmp_path / "later", later)

    page, readme = publish(monkeypatch, tmp_path, *runs)
    assert "| `lost` | EnvPool | 0.500 | 0.125 | 2.00 |" in readme
    assert "| `won` | SyncVectorEnv | 2.00 | 0.500 | 2.00 |" in readme
    assert "`bad`" not in readme + page
    assert "| `lost` | 0.0625 | 0.250 |" in page
    assert "What was measured.\n\n| Multiple" in page
    assert "| `good` | 2.50 |" in page
    assert "| `good` | 1,000 | 2,500 |" in page
    assert '`make bench BENCH="throughput loop" BENCH_FLAGS="--rounds=3"`' in page
    assert [line for line in page.splitlines() if "Failed" in line] == ["| Failed | `loop:bad` |"]
    assert (tmp_path / "page.png").read_bytes().startswith(b"\x89PNG")


def test_a_loop_without_all_its_contenders_is_not_published(tmp_path, monkeypatch, capsys):
    run = save_run(tmp_path, {"loop": {"row": loop_row({SYNC: 1, AUTO: 2})}}, only="sync,auto")
    with pytest.raises(SystemExit):
        publish(monkeypatch, tmp_path, run)
    assert "was run with --only" in capsys.readouterr().err
    assert not (tmp_path / "README.md").exists()


def test_the_whole_loop_runs_the_chosen_contenders(tmp_path):
    command = [sys.executable, "-m", "bench", "--rounds=1", "--round-seconds=0.01"]
    command += ["--only=sync,yardstick,auto", "--output", tmp_path, "loop:cartpole-8"]
    subprocess.run(command, cwd=ROOT, check=True)
    (path,) = tmp_path.glob("*.json")
    row = json.loads(path.read_text())["sections"]["loop"]["cartpole-8"]
    assert list(row) == [SYNC, YARDSTICK, AUTO]
    assert [figure["unit"] for figure in row[AUTO][2:]] == ["x yardstick", "x SyncVectorEnv"]


def test_a_pool_that_gives_other_observations_is_not_timed():
    workload = Workload("CartPole-v1", 2)
    right = vector_pool(SyncVectorEnv(workload.env_fns))
    stale = Pool(right.observations, lambda actions: right.observations)
    with pytest.raises(AssertionError, match="at step 0"):
        stale.verify(workload, Settings())


def test_episodes_that_run_at_once_take_no_thread_or_descriptor_each(monkeypatch):
    monkeypatch.setattr(episodes, "EPISODES", 70)
    monkeypatch.setattr(episodes, "STEP_SECONDS", 0.01)
    threads, descriptors = (len(os.listdir(f"/proc/self/{name}")) for name in ("task", "fd"))
    row = episodes.measure("local", Settings())
    assert 0 < row["trainer's threads"][0].median - threads < 11
    assert 0 < row["trainer's descriptors"][0].median - descriptors < 60


def test_the_relay_holds_bytes_for_the_whole_round_trip():
    with (
        delay.echo_server("127.0.0.1") as echo,
        delay.delayed("127.0.0.1", echo, round_trip=0.02) as address,
        socket.create_connection(address) as connection,
    ):
        assert min(delay.ping(connection) for _ in range(3)) >= 0.02
