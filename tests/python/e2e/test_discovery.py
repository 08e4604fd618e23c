"""Registry folders, from Python and from the command line."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from operating import findings
from support import built_plugin, built_program, wait_until

import envfarm


def ask(*args):
    command = [built_program("farmer"), *map(str, args), "--json"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    return result.returncode, json.loads(result.stdout)


@pytest.mark.parametrize(
    "spell", [lambda path: path, str, lambda path: {"dir": path}, lambda path: [{"dir": path}]]
)
def test_farms_takes_a_folder(start_farm, tmp_path, spell):
    folder = tmp_path / 'the "lab" é.d'
    farm = start_farm("--env", "cartpole", "--register", folder)
    with envfarm.Farmer(spell(folder)) as farmer:
        assert [row["farm"] for row in farmer.status()["farms"]] == [farm.address]


def test_a_vector_env_waits_for_a_folder_that_is_yet_to_be_made(start_farm, tmp_path, caplog):
    folder = tmp_path / "farms"
    with ThreadPoolExecutor(1) as background:
        opening = background.submit(envfarm.make_vec, "cartpole", num_envs=2, farms=folder)
        start_farm("--env", "pendulum", "--register", folder)
        wait_until(lambda: "waiting for more farms" in caplog.text)
        start_farm("--env", "cartpole", "--capacity", 2, "--register", folder)
        envs = opening.result()
    envs.reset(seed=0)
    assert envs.step([0, 1])[1].tolist() == [1, 1]
    envs.close()


@pytest.mark.parametrize("typed", ["node7:20099", "farms"])
def test_a_word_that_is_no_file_is_refused_with_both_things_that_it_may_mean(typed):
    with pytest.raises(envfarm.FarmError, match=rf'end a folder .* write \["{typed}"\]'):
        envfarm.Farmer(typed)


def test_a_missing_list_is_not_taken_for_a_folder(tmp_path):
    with pytest.raises(envfarm.FarmError, match=r"No such file or directory$"):
        envfarm.Farmer(tmp_path / "farmlist.json")
    with pytest.raises(envfarm.FarmError, match=r"end a folder that is yet to be made with /$"):
        envfarm.Farmer(tmp_path / "farms.123")


def test_run_waits_past_a_farm_that_refuses(start_farm, tmp_path):
    start_farm("--env", "pendulum", "--register", tmp_path)
    command = [built_program("farmer"), "run", "cartpole", "--list", tmp_path]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
        assert "waiting for more farms" in run.stderr.readline()
        start_farm("--env", "cartpole", "--register", tmp_path)
        assert run.wait(60) == 0


def test_an_empty_folder_is_a_problem_only_while_there_is_no_farm(start_farm, tmp_path):
    status, report = ask("status", "--list", tmp_path)
    assert (status, findings(report["problems"])) == (1, {("search", str(tmp_path))})

    farm = start_farm("--env", "cartpole")
    status, report = ask("check", "--list", json.dumps([farm.address, {"dir": str(tmp_path)}]))
    assert (status, findings(report["hints"])) == (0, {("search", str(tmp_path))})


def test_a_farm_serves_and_stops_while_its_folder_hangs(start_farm, tmp_path):
    trigger, folder = tmp_path / "trigger", tmp_path / "farms"
    trigger.touch()
    preload = f"{os.environ.get('LD_PRELOAD', '')} {built_plugin('stall')}"
    environment = {"LD_PRELOAD": preload, "STALL_FILE": str(trigger)}
    farm = start_farm("--env", "cartpole", "--register", folder, env=environment)
    wait_until(trigger.read_text)
    with envfarm.Farmer(folder) as farmer, farmer.acquire("cartpole") as env:
        env.reset(seed=0)
        assert env.step(0)[1] == 1
    assert farm.stop() == 0
