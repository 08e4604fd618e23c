"""The `farmer` tool, run as a user runs it."""

import json
import os
import re
import signal
import statistics
import subprocess

import pytest
from support import ROOT, built_path, built_plugin, built_program, wait_until

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


def command_line(*args):
    return [built_program("farmer"), *map(str, args)]


def farmer(*args, **options):
    return subprocess.run(command_line(*args), timeout=60, **PIPES, **options)


def list_of(*farms):
    return "--list=" + json.dumps([farm.address for farm in farms])


def report_of(*args, **options):
    result = farmer("run", *args, "--json", **options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.fixture(scope="module")
def farms(start_module_farm):
    corridor = built_path("examples/plugins/corridor.so")
    sources = ["cartpole", "pendulum", f"corridor={corridor}", f"probe={built_plugin('probe')}"]
    offers = [f"--env={source}" for source in sources]
    return [start_module_farm(*offers, "--capacity", 2) for _ in range(2)]


def test_run_prints_each_return_and_the_speed(farms):
    result = farmer("run", "cartpole", list_of(farms[0]), "--episodes", 5)
    returns = [float(found) for found in re.findall(r"return +([\d.]+) +length", result.stdout)]
    assert (result.returncode, result.stderr, len(returns)) == (0, "", 5)
    assert f"1 env on {farms[0].address}" in result.stdout
    assert f"mean return {statistics.mean(returns):.2f}" in result.stdout
    assert f"sd {statistics.pstdev(returns):.2f}, min {min(returns):.2f}" in result.stdout
    assert re.search(rf"\n{sum(returns):.0f} steps in [\d.]+ s: \d+ steps/s\n$", result.stdout)


def test_envs_on_all_farms_share_the_episodes(farms):
    report = report_of("pendulum", list_of(*farms), "--envs", 4, "--episodes", 6)
    assert {share["farm"]: share["envs"] for share in report["farms"]} == {
        farm.address: 2 for farm in farms
    }
    assert sorted(episode["env"] for episode in report["episodes"]) == [0, 0, 1, 1, 2, 3]
    assert {episode["length"] for episode in report["episodes"]} == {200}
    assert report["steps"] == 4 * 400
    assert report["steps_per_second"] == pytest.approx(report["steps"] / report["seconds"])


def test_the_printed_seed_repeats_a_run_however_it_is_packed(farms):
    args = "cartpole", list_of(*farms), "--envs", 4
    first = report_of(*args)
    again = report_of(*args, "--seed", first["seed"], "--envs-per-worker", 2)
    assert again["episodes"] == first["episodes"]
    assert report_of(*args, "--seed", first["seed"] + 9)["episodes"] != first["episodes"]


def test_kwargs_reach_the_env_and_the_list_may_come_from_the_environment(farms, tmp_path):
    (tmp_path / "farms.json").write_text(json.dumps([farms[0].address]))
    environment = {**os.environ, "ENVFARM_LIST": str(tmp_path / "farms.json")}
    report = report_of("corridor", "--env-kwargs", '{"length": 2}', "--seed", 0, env=environment)
    assert all(-40 <= episode["return"] <= -2 for episode in report["episodes"])
    assert report["mean_return"] > -20


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        ([], "Usage: farmer COMMAND"),
        (["rnu"], 'unknown command "rnu"; did you mean "run"?'),
        (["--watch", "status"], "name a command first"),
        (["--list", "[]"], "name a command first"),
        (["run"], "run needs ENV"),
        (["run", "a", "b"], 'unexpected argument "b"'),
        (["run", "a", "--episode=3"], 'did you mean "--episodes"?'),
        (["run", "a", "--envs"], "--envs needs a value"),
        (["run", "a", "--envs", "--json"], "--envs needs a value"),
        (["run", "a", "--envs", "0"], "--envs: "),
        (["run", "a", "--seed", "-1"], "--seed: "),
        (["run", "a", "--timeout", "soon"], "--timeout: "),
        (["run", "a", "--json=1"], "--json takes no value"),
        (["run", "a", "--envs=1", "--envs=2"], "--envs is given twice"),
        (["run", "a", "--list=[]", "--env-kwargs", "{"], "env_kwargs"),
        (["run", "a", "--list=[]", "--envs-per-worker", "some"], "envs_per_worker"),
    ],
)
def test_a_wrong_command_line_is_explained(args, complaint):
    result = farmer(*args)
    assert result.returncode == 2
    assert complaint in result.stderr
    if "--json" in args:
        assert complaint in json.loads(result.stdout)["problems"][0]["message"]
    else:
        assert result.stdout == ""


@pytest.mark.parametrize("args", [["--help"], ["run", "--help"], ["run", "--nonsense", "-h"]])
def test_help_gives_an_example(args):
    result = farmer(*args)
    assert result.returncode == 0
    assert "Example:\n  farmer run cartpole" in result.stdout


def test_the_version_is_printed():
    assert re.fullmatch(r"farmer \d+\.\d+\.\d+\n", farmer("--version").stdout)


def test_a_missing_list_is_named(tmp_path):
    result = farmer("run", "cartpole", cwd=tmp_path)
    assert result.returncode == 1
    assert "farmlist.json" in result.stderr


def test_an_unknown_env_is_answered_with_those_on_offer(farms):
    result = farmer("run", "cartpol", list_of(*farms))
    assert result.returncode == 1
    assert "pendulum" in result.stderr


def test_an_envs_message_cannot_drive_the_terminal(farms):
    kwargs = json.dumps({"on_create": "\x1b[2J"})
    result = farmer("run", "probe", list_of(farms[0]), "--env-kwargs", kwargs)
    assert result.returncode == 1
    assert 'no command is named "\\x1b[2J"' in result.stderr
    assert "\x1b" not in result.stderr


def test_an_episode_cut_short_by_a_fault_is_marked_and_left_out(start_farm):
    farm = start_farm("--env", "pendulum")
    args = "run", "pendulum", list_of(farm), "--episodes=1", '--env-kwargs={"max_episode_steps":-1}'
    idle = set(farm.descendants())
    with subprocess.Popen(command_line(*args), **PIPES) as process:
        process.stdout.readline()
        workers = set(farm.descendants()) - idle
        os.kill(wait_until(lambda: next(filter(is_stepping, workers), None)), signal.SIGKILL)
        out, err = process.communicate(timeout=30)
    assert "1 episode cut short by a fault" in out
    assert "mean return" not in out
    assert "warning" in err


def test_run_waits_for_a_replacement_when_its_farm_dies(start_farm):
    farm = start_farm("--env", "pendulum")
    args = "run", "pendulum", list_of(farm), "--episodes=1", '--env-kwargs={"max_episode_steps":-1}'
    with subprocess.Popen(command_line(*args), **PIPES) as process:
        process.stdout.readline()
        wait_until(lambda: any(map(is_stepping, farm.descendants())))
        farm.kill()
        assert "warning" in process.stderr.readline()
        start_farm("--env", "pendulum", "--listen", farm.address)
        out, err = process.communicate(timeout=60)
    assert process.returncode == 0, err
    assert "1 episode cut short by a fault" in out


@pytest.mark.parametrize(
    ("args", "kind"),
    [
        (["run", "cartpol"], "unknown_env"),
        (["drain", "elsewhere"], "invalid"),
        (["rnu"], "invalid"),
    ],
)
def test_a_failure_is_json_too(farms, args, kind):
    result = farmer(*args, list_of(*farms), "--json")
    document = json.loads(result.stdout)
    [problem] = document["problems"]
    assert (document["ok"], problem["kind"]) == (False, kind)
    assert problem["message"] in result.stderr


def test_the_keys_of_a_runs_json_are_documented(farms):
    report = report_of("cartpole", list_of(*farms))
    section = (ROOT / "docs/operations.md").read_text().partition("`farmer run --json`")[2]
    for key in (*report, *report["episodes"][0], *report["farms"][0]):
        assert re.search(rf"[`{{ ]{key}[`}},]", section), key


def test_shared_flags_may_come_before_the_command(farms):
    result = farmer("--list", json.dumps([farms[0].address]), "--json", "status", "--timeout", 30)
    assert [farm["farm"] for farm in json.loads(result.stdout)["farms"]] == [farms[0].address]


def test_farm_points_to_each_command_of_farmer():
    commands = re.findall(r"^  (\w+)  ", farmer("--help").stdout, re.MULTILINE)
    assert "status" in commands
    for command in commands:
        result = subprocess.run([built_program("farm"), command], timeout=60, **PIPES)
        assert result.returncode == 2
        assert f"run: farmer {command}" in result.stderr


def test_a_farm_registered_for_another_hosts_own_use_is_only_a_hint(start_farm, tmp_path):
    farm = start_farm("--env", "cartpole", "--register", tmp_path)
    entry = {"envfarm_registry": 1, "address": farm.address, "life": 600, "only_on": "elsewhere"}
    (tmp_path / "z.farm").write_text(json.dumps(entry))
    wait_until(lambda: len(list(tmp_path.glob("*.farm"))) == 2)
    result = farmer("status", "--list", tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    assert re.search("hint: .* a farm on elsewhere", result.stdout)

    (tmp_path / "a.farm").write_text("{}")
    assert farmer("status", "--list", tmp_path).returncode == 1


def is_stepping(pid):
    with open(f"/proc/{pid}/status") as status:
        return sum(map(int, re.findall(r"ctxt_switches:\s+(\d+)", status.read()))) > 100


def test_ctrl_c_prints_what_there_is_and_gives_the_slots_back(farms):
    args = "run", "cartpole", list_of(farms[0]), "--envs", 2
    with subprocess.Popen(command_line(*args, "--episodes", 10**6), **PIPES) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        out, err = process.communicate(timeout=10)
    assert (process.returncode, err) == (130, "")
    assert out.startswith("interrupted\n")
    assert farmer(*args, "--timeout", 3).returncode == 0


def test_a_wait_says_why_and_ends_at_its_timeout_or_on_ctrl_c(start_farm):
    farm = start_farm("--env", "cartpole")
    farm.stop()
    result = farmer("run", "cartpole", list_of(farm), "--timeout", "100ms")
    assert result.returncode == 1
    assert farm.address in result.stderr

    with subprocess.Popen(command_line("run", "cartpole", list_of(farm)), **PIPES) as process:
        assert process.stderr.readline().startswith("farmer: waiting: ")
        process.send_signal(signal.SIGINT)
        assert process.wait(10) == 130
