"""Farms, actors, nodes and drivers that die."""

import os
import re
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from cluster import (
    ADDRESS,
    FAR,
    HEAD,
    farm_pids,
    host_of,
    launch_one_on_each_node,
    our_processes,
    wait_until,
)
from hosts import processes

import envfarm
import envfarm.ray

DRIVER = f"""
import os, sys
import ray
import envfarm, envfarm.ray

ray.init("{ADDRESS}")
farms = envfarm.ray.launch("CartPole-v1", actor_options={{"num_gpus": 1}})
if os.fork() == 0:
    farms.close()
    os._exit(0)
os.wait()
envs = envfarm.make_vec("CartPole-v1", 1, farms=farms)
print("list", farms, flush=True)
sys.stdin.read()
ray.shutdown()
assert farms.addresses == ()
farms.close()
assert not ray.is_initialized()
"""


def actor_of(farm):
    return processes()[farm][1]


def pauses(caplog):
    return [float(pause) for pause in re.findall(r"starting it again in (\S+) s", caplog.text)]


def ride_out(harm, host, envs, farms):
    """The envs on `host` are cut short. They fit nowhere but on their farm's successor."""
    actions = np.zeros(envs.num_envs, int)
    lost = [host_of(farm) == host for farm in envs.farms]
    assert sum(lost) == 2
    envs.reset(seed=0)
    envs.step(actions)
    harm()
    *_, truncated, infos = envs.step(actions)
    assert truncated.tolist() == infos["_fault"].tolist() == lost
    for _ in range(3):
        *_, truncated, _ = envs.step(actions)
        assert not truncated.any()
    assert len(farms.addresses) == 2
    assert set(envs.farms) == set(farms.addresses)


def kill(victim, farm):
    os.kill(victim, signal.SIGKILL)
    wait_until(lambda: farm not in processes())


def test_a_run_outlives_a_farm_and_an_actor(cluster, caplog):
    with (
        envfarm.ray.launch("CartPole-v1", num_farms=2, cpus_per_farm=2) as farms,
        envfarm.make_vec("CartPole-v1", 4, farms=farms) as envs,
    ):
        [farm] = farm_pids(FAR)
        actor = actor_of(farm)
        ride_out(lambda: kill(farm, farm), FAR, envs, farms)
        assert "it was killed by signal 9" in caplog.text
        [farm] = farm_pids(FAR)
        assert actor_of(farm) == actor

        ride_out(lambda: kill(actor, farm), FAR, envs, farms)
        assert "its actor was lost" in caplog.text
        assert pauses(caplog)[0] == 0.5


def test_a_run_outlives_most_of_its_farms_and_the_folder_of_their_list(cluster):
    with (
        envfarm.ray.launch("cartpole", num_farms=3, capacity=2, min_farms=1) as farms,
        envfarm.make_vec("cartpole", 6, farms=farms) as envs,
    ):
        envs.reset(seed=0)
        shutil.rmtree(os.path.dirname(farms))
        for farm in farm_pids()[:2]:
            kill(farm, farm)
        assert envs.step([0] * 6)[3].sum() == 4
        assert not envs.step([0] * 6)[3].any()
        assert set(envs.farms) == set(farms.addresses)
        assert os.stat(os.path.dirname(farms)).st_mode & 0o777 == 0o700


def test_a_farm_moves_off_a_dead_node_and_another_waits_for_a_new_one(cluster):
    with (
        launch_one_on_each_node("cartpole", capacity=2) as farms,
        envfarm.make_vec("cartpole", 4, farms=farms) as envs,
    ):
        ride_out(cluster.kill_far_node, FAR, envs, farms)
        assert list(map(host_of, farms.addresses)) == [HEAD, HEAD]

        with envfarm.ray.launch("cartpole", min_farms=0) as late:
            assert late.addresses == ()
            cluster.start_far_node()
            with envfarm.make_vec("cartpole", 1, farms=late) as more:
                assert host_of(more.farms[0]) == FAR


def test_a_farm_that_cannot_restart_is_tried_ever_more_slowly_until_it_can(
    cluster, caplog, tmp_path
):
    module = tmp_path / "fickle.py"
    module.write_text("from gymnasium.envs.classic_control import CartPoleEnv")
    variables = {"PYTHONPATH": f"{tmp_path}:{os.environ['PYTHONPATH']}"}
    with envfarm.ray.launch(
        settings={"factory": "fickle=fickle:CartPoleEnv"},
        actor_options={"runtime_env": {"env_vars": variables}},
    ) as farms:
        good = module.read_text()
        module.write_text("raise OSError('no licence server')")
        [farm] = farm_pids()
        kill(farm, farm)
        wait_until(lambda: "no licence server" in caplog.text)
        module.write_text(good)
        with envfarm.make_vec("fickle", 1, farms=farms) as envs:
            assert envs.farms == farms.addresses
    assert pauses(caplog)[:2] == [0.5, 1]


@pytest.mark.parametrize("ending", ["shutdown", "SIGTERM", "SIGKILL"])
def test_farms_end_with_their_driver_and_not_with_its_fork(cluster, ending, tmp_path):
    with subprocess.Popen(
        [sys.executable, "-c", DRIVER],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env={**os.environ, "TMPDIR": str(tmp_path)},
    ) as driver:
        path = next(line for line in driver.stdout if line.startswith("list ")).split()[1]
        assert os.path.exists(path)
        assert len(our_processes()) == 4  # The farm, a template, a guardian and a worker.
        if ending == "shutdown":
            driver.stdin.close()
            assert driver.wait() == 0
        else:
            driver.send_signal(signal.Signals[ending])
            driver.wait()
    wait_until(lambda: not our_processes())
    if ending != "SIGKILL":
        assert not os.path.exists(os.path.dirname(path))
