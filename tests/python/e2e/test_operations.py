"""Watching and steering a pool, through the `farmer` commands and `Farmer`'s methods."""

import json
import logging
import os
import pty
import re
import shutil
import signal
import socket
import unicodedata

import numpy as np
import pytest
from dialogue import IDLE, PRINT, MockFarm, Raw, make_key, probe
from operating import (
    HOSTILE_SHOWN,
    ROVER,
    closed_port,
    farmer,
    findings,
    hostile_holder,
    report,
    running,
    training,
)
from support import ISOLATED, built_plugin, wait_until

import envfarm

LOOKING = "status", "leases", "logs", "errors", "check"
COMMANDS = *LOOKING, "trace", "drain", "restart", "dashboard"


@pytest.fixture
def farm(start_farm):
    return start_farm("--env", probe(), "--capacity", 2)


@pytest.fixture
def holder(farm):
    with envfarm.Farmer([farm.address], name="ppo") as opened:
        yield opened


def lease_printing(holder, lines):
    env = holder.acquire("probe")
    env.reset()
    env.step(IDLE + np.array([lines, PRINT]))
    return env


def texts(journal):
    return [entry["text"] for entry in journal["entries"]]


def trace_of_steps(pool, path):
    """None if the trainer was held up for too much of it."""
    trace = report(pool, "trace", "--seconds", 1, "-o", path)
    return trace if sum(worker["steps"] > 1 for worker in trace["workers"]) >= 3 else None


def test_the_commands_name_a_slow_env_a_crashing_env_and_a_farm_that_is_down(start_farm, tmp_path):
    pool = slow, crashing, down = [
        start_farm("--env", ROVER, "--capacity", 2, env={"AILMENT": ailment})
        for ailment in ("slow", "crashing", "")
    ]
    down.kill()
    with training(pool, "rover", 4):
        wait_until(lambda: report(pool, "errors")["entries"], timeout=60)
        status, errors, check = (farmer(pool, name) for name in ("status", "errors", "check"))
        leases = report(pool, "leases")["leases"]
        trace = wait_until(lambda: trace_of_steps(pool, tmp_path / "trace.json"), timeout=60)

    assert (status.returncode, errors.returncode, check.returncode) == (1, 1, 1)
    assert re.search(rf"^{down.address} +unreachable$", status.stdout, re.MULTILINE)
    assert f"problem: {down.address}: refused the connection" in check.stdout
    assert "Start `farm serve` there" in check.stdout

    assert f"hint: {crashing.address}: rover has had" in status.stdout
    assert re.search(
        rf"{crashing.address}  rover  lease \d+  crash  .*{os.getpid()}", errors.stdout
    )
    assert "| solver: contact buffer overflow" in errors.stdout
    assert slow.address not in errors.stdout

    assert f"hint: {slow.address}: rover takes" in status.stdout
    assert max(leases, key=lambda lease: lease["step_time"] or 0)["farm"] == slow.address
    assert [worker["farm"] for worker in trace["workers"][:2]] == [slow.address] * 2

    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    farms = {e["args"]["name"]: e["pid"] for e in events if e["name"] == "process_name"}
    named = {(e["pid"], e["tid"]) for e in events if e["name"] == "thread_name"}
    spans = [e for e in events if e["ph"] == "X"]
    assert set(farms) == {slow.address, crashing.address}
    assert {(e["pid"], e["tid"]) for e in spans} == named
    assert {e["name"] for e in spans} >= {"queue", "step", "send"}
    slow_steps = [e for e in spans if (e["pid"], e["name"]) == (farms[slow.address], "step")]
    assert min(e["dur"] for e in slow_steps) >= 200_000


def test_a_healthy_pool_is_no_trouble_and_its_totals_add_up(farm, holder, start_farm):
    pool = [farm, start_farm("--env", probe(), "--capacity", 3)]
    with lease_printing(holder, 1):
        assert [farmer(pool, name).returncode for name in LOOKING] == [0] * len(LOOKING)
        status = report(pool, "status")
        assert re.search(r"^total +2 of 2 up .* 4/5 ", farmer(pool, "status").stdout, re.MULTILINE)
    totals = status["totals"]
    assert (totals["capacity"], totals["leased"], totals["counters"]["steps"]) == (5, 1, 1)
    assert totals["memory"] == sum(row["memory"] for row in status["farms"]) > 0
    assert all(row["round_trip"] > 0 for row in report(pool, "check")["farms"])


def test_python_gets_the_data_that_json_prints(farm, holder):
    with lease_printing(holder, 2):
        wait_until(lambda: len(holder.logs()["entries"]) == 2)
        for name in LOOKING:
            assert getattr(holder, name)().keys() == report([farm], name).keys()
        assert holder.logs() == report([farm], "logs")
        [lease] = holder.leases()["leases"]
        assert (lease["farm"], lease["steps"]) == (farm.address, 1)
        assert (lease["holder"]["name"], lease["holder"]["pid"]) == ("ppo", os.getpid())
        assert holder.trace(0.05)["traceEvents"][0]["args"] == {"name": farm.address}
    with pytest.raises(envfarm.errors.UsageError, match="leese"):
        holder.logs(leese=1)


@pytest.mark.parametrize("command", LOOKING)
def test_a_silent_farm_is_a_row_beside_the_others(farm, command):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        silent = f"127.0.0.1:{listener.getsockname()[1]}"
        answer = report([silent, farm], command, "--timeout", "1s")
    assert [row["error"] for row in answer["farms"]] == ["no answer within 1 s", None]
    assert findings(answer["problems"]) == {("silent", silent)}


def test_a_signal_ends_the_wait_for_a_silent_farm():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        silent = f"127.0.0.1:{listener.getsockname()[1]}"
        with running([silent], "status", "--timeout", "1h") as status, listener.accept()[0]:
            status.send_signal(signal.SIGINT)
            assert status.wait(5) == 128 + signal.SIGINT


def test_check_tells_ports_keys_and_versions_apart(farm, start_farm, tmp_path):
    keyed = start_farm("--env", probe(), "--key-file", make_key(tmp_path / "key"))
    with (
        closed_port() as closed,
        MockFarm(hello={**MockFarm.GREETING, "version": 2}) as newer,
        MockFarm(hello=Raw(b"HTTP/1.1 400 Bad Request\r\n\r\n")) as web,
    ):
        problems = report([farm, closed, keyed, newer, web], "check")["problems"]
    assert findings(problems) == {
        ("port", closed),
        ("key", keyed.address),
        ("version", newer.address),
        ("port", web.address),
    }
    assert len({problem["remedy"] for problem in problems}) == 4


def test_check_tells_a_wrong_name_from_a_missing_route():
    problems = report(["nowhere.invalid", "192.0.2.1"], "check", within=ISOLATED)["problems"]
    assert findings(problems) == {("name", "nowhere.invalid:20099"), ("network", "192.0.2.1:20099")}


def test_check_blames_its_own_machine_when_descriptors_run_out():
    farms = [f"127.0.0.1:{port}" for port in range(1, 41)]
    problems = report(farms, "check", within=(*ISOLATED, "prlimit", "--nofile=30"))["problems"]
    assert {problem["kind"] for problem in problems} == {"port", "local"}


def test_check_names_the_farm_whose_envs_differ_from_the_rest(start_farm):
    odd = start_farm("--env", "probe=pendulum")
    pool = [odd, *(start_farm("--env", probe(), "--env", "cartpole") for _ in range(2))]
    assert findings(report(pool, "check")["problems"]) == {
        (kind, odd.address) for kind in ("env", "spaces", "code")
    }
    assert findings(report(pool, "check", "--env", "cartpole")["problems"]) == {
        ("env", odd.address)
    }
    assert findings(report(pool, "status")["hints"]) == {("code", odd.address)}
    assert len(report(pool, "check", "--env", "walker")["problems"]) == 3


def test_check_judges_the_code_that_is_on_disk_now(start_farm, tmp_path):
    def start(name):
        (tmp_path / name).mkdir()
        shutil.copy(built_plugin("probe"), tmp_path / name / "env.so")
        return start_farm("--env", f"probe={tmp_path / name / 'env.so'}")

    pool = [start("first"), start("second")]
    (tmp_path / "new.so").write_bytes((tmp_path / "second/env.so").read_bytes() + b"\0")
    (tmp_path / "new.so").replace(tmp_path / "second/env.so")
    assert findings(report(pool, "check")["problems"]) == {("code", pool[1].address)}


def test_check_suggests_the_env_that_was_meant(farm):
    [problem] = report([farm], "check", "--env", "prboe")["problems"]
    assert problem["remedy"].startswith('Did you mean "probe"?')


@pytest.mark.parametrize("answer", [None, [], {"envs": 7, "entries": [1, {"time": 1e300}]}])
def test_nonsense_from_a_farm_still_gives_a_report(answer):
    odd = {"farm": "other", "envs": [{"name": 3}, None], "leases": [{b"\xff": 2**64 - 1}, "x"]}
    with MockFarm(status=answer, logs=answer, errors=answer, leases=odd) as mock:
        for command in LOOKING:
            assert report([mock], command)["farms"][0]["farm"] == mock.address
            assert farmer([mock], command).returncode in (0, 1)


def width(text):
    return sum(2 if unicodedata.east_asian_width(c) == "W" else 1 for c in text)


def test_foreign_text_stays_text_and_columns_stay_aligned(start_farm):
    farm = start_farm("--env", ROVER, "--env", "倒立振子=pendulum")
    with hostile_holder(farm):
        wait_until(lambda: report([farm], "logs")["entries"])
        for command in "leases", "logs", "errors":
            printed = farmer([farm], command).stdout
            assert HOSTILE_SHOWN in printed
            assert printed.replace("\n", "").isprintable()
            assert json.dumps(HOSTILE_SHOWN)[1:-1] in json.dumps(report([farm], command))
    envs = farmer([farm], "status").stdout.split("\n\n")[1].splitlines()
    assert "倒立振子" in envs[2]
    assert len({width(line) for line in envs}) == 1


def test_logs_are_chosen_by_lease_and_outlive_their_workers(farm, holder):
    with lease_printing(holder, 1), lease_printing(holder, 3):
        wait_until(lambda: len(holder.logs()["entries"]) == 4)
    wait_until(lambda: holder.status()["totals"]["workers"] == 0)
    assert texts(report([farm], "logs", "--lease", 1)) == ["probe line 1"]
    assert texts(report([farm], "logs", "--farm", farm.host, "--limit", 1)) == ["probe line 3"]


def test_following_prints_each_line_once_even_across_a_new_boot(farm, holder, start_farm):
    def next_lines(count):
        return [logs.stdout.readline().split("  ")[-1].strip() for _ in range(count)]

    with running([farm], "logs", "-f") as logs:
        for count in 2, 3:
            lease_printing(holder, count).close()
            assert next_lines(count) == [f"probe line {n + 1}" for n in range(count)]
        farm.kill()
        start_farm("--env", probe(), "--listen", farm.address)
        with envfarm.Farmer([farm.address]) as later, lease_printing(later, 1):
            assert next_lines(1) == ["probe line 1"]


def test_watching_shows_changes(farm, holder):
    with running([farm], "status", "--watch", "--json") as watch:
        leased = (json.loads(line)["totals"]["leased"] for line in watch.stdout)
        assert next(leased) == 0
        with holder.acquire("probe"):
            assert 1 in leased


def test_a_drained_farm_grants_no_lease_until_that_is_undone(farm, holder):
    assert "is draining" in farmer([farm], "drain", farm.address).stdout
    assert holder.status()["farms"][0]["state"] == "draining"
    assert ("draining", farm.address) in findings(holder.check()["hints"])
    assert holder.try_acquire("probe") is None
    assert farmer([farm], "drain", farm.address, "--undo").returncode == 0
    with holder.acquire("probe"):
        assert holder.drain(farm.address)["farms"][0]["leased"] == 1


def restart_on_a_terminal(farm, typed):
    keyboard, terminal = pty.openpty()
    with open(keyboard, "wb", buffering=0) as keys, open(terminal, "rb") as stdin:
        keys.write(typed)
        return farmer([farm], "restart", farm.address, stdin=stdin)


def test_restart_ends_leases_only_with_consent(farm, holder):
    env = lease_printing(holder, 0)
    unasked = farmer([farm], "restart", farm.address)
    declined = restart_on_a_terminal(farm, b"\n")
    assert (unasked.returncode, declined.returncode) == (1, 1)
    assert "--force" in unasked.stderr
    assert "[y/N]" in declined.stderr
    with pytest.raises(envfarm.FarmError):
        holder.restart(farm.address)
    env.step(IDLE)

    assert "leases ended: 1" in restart_on_a_terminal(farm, b"y\n").stdout
    with pytest.raises(envfarm.FarmError, match="restart"):
        env.step(IDLE)
    with lease_printing(holder, 0):
        forced = report([farm], "restart", farm.address, "--force", "--capacity", 5)
    assert forced["farms"][0]["ended"] == 1
    assert holder.status()["totals"]["capacity"] == 5
    with pytest.raises(envfarm.FarmError, match=r"0 is outside 1\.\.65536"):
        holder.restart(farm.address, capacity=0)


def test_steering_needs_an_administrators_key(start_farm, tmp_path):
    key = make_key(tmp_path / "key")
    (tmp_path / "farm.json").write_text(json.dumps({"keys": [{"name": "ann", "file": str(key)}]}))
    farm = start_farm("--env", probe(), "--config", tmp_path / "farm.json")
    with envfarm.Farmer([farm.address], key_file=key) as ann:
        for steer in ann.drain, ann.restart:
            with pytest.raises(envfarm.errors.AccessDenied):
                steer(farm.address)
        assert ann.status()["farms"][0]["state"] == "serving"


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["stauts"], 'did you mean "status"?'),
        (["logs", "--folow"], 'did you mean "--follow"?'),
        (["drain", "127.0.0.11"], 'did you mean "127.0.0.1"?'),
        (["status", "--farm", "127.0.0.1:11"], 'did you mean "127.0.0.1:1"?'),
        (["restart", "127.0.0.1"], "give its port"),
        (["logs", "--lease", "first"], "lease: "),
        (["trace"], "-o FILE"),
        (["trace", "-o", os.devnull, "--seconds", 61], "at most 60"),
        (["dashboard", "--port", 70000], "--port: "),
    ],
)
def test_a_wrong_command_line_is_explained_before_any_farm_is_asked(args, said):
    result = farmer(["127.0.0.1:1", "127.0.0.1:333"], *args, within=ISOLATED)
    assert (result.returncode, result.stdout) == (2, "")
    assert said in result.stderr


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_with_an_example(command):
    assert f"Example:\n  farmer {command}" in farmer([], command, "--help").stdout


def test_debug_level_shows_each_call_with_its_farm_and_duration(farm, caplog):
    with caplog.at_level(logging.DEBUG, "envfarm"), envfarm.Farmer([farm.address]) as holder:
        lease_printing(holder, 0).step(IDLE)
    assert len(re.findall(rf"{farm.address}: step, 1 env, [\d.]+ ms", caplog.text)) == 2
