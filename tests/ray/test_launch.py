"""Farms on Ray, while nothing goes wrong."""

import base64
import json
import os
import pickle
import re
import stat
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import ray
from cluster import (
    ADDRESS,
    CPUS,
    FAR,
    HEAD,
    farm_pids,
    free_cpus,
    host_of,
    launch_one_on_each_node,
    our_processes,
    proc_file,
    wait_until,
)
from hosts import processes
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

import envfarm
import envfarm.ray
from envfarm._programs import program_path

ROOT = Path(__file__).parents[2]

TELLTALE = """
import os
import gymnasium as gym
import envfarm

class Telltale(gym.Wrapper):
    def __init__(self):
        super().__init__(gym.make("CartPole-v1"))

    def tell(self):
        return os.getpid(), len(os.sched_getaffinity(0)), envfarm.gpu(), os.environ["COLOUR"]

    def close(self):
        open(os.path.join(os.environ["CLOSED"], str(envfarm.slot())), "w").close()
"""


def assert_same_run(envs, oracle):
    np.testing.assert_equal(envs.reset(seed=7), oracle.reset(seed=7))
    oracle.action_space.seed(7)
    for _ in range(100):
        actions = oracle.action_space.sample()
        np.testing.assert_equal(envs.step(actions), oracle.step(actions))


def assert_key_is_private(farms, cluster):
    folder = Path(farms).parent
    key = (folder / "farm.key").read_bytes()
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    texts = [proc_file(pid, name) for pid in processes() for name in ("cmdline", "environ")]
    files = [path for path in cluster.folder.rglob("*") if path.is_file()]
    assert any(path.name.startswith("worker-") for path in files)
    texts += [path.read_bytes() for path in files if path.parent != folder]
    for form in key, key.hex().encode(), base64.b64encode(key), repr(key)[2:-1].encode():
        assert not any(form in text for text in texts)


def test_keyed_farms_on_both_nodes_give_the_results_of_a_sync_vector_env(cluster):
    env_fns = [lambda: gym.make("CartPole-v1")] * 4
    with launch_one_on_each_node(capacity=2) as farms:
        assert sorted(map(host_of, farms.addresses)) == [HEAD, FAR]
        wait_until(lambda: free_cpus() == CPUS - 2)
        with envfarm.FarmVectorEnv(env_fns, farms=farms) as envs:
            assert set(envs.farms) == set(farms.addresses)
            assert_same_run(envs, gym.vector.SyncVectorEnv(env_fns))
            assert_key_is_private(farms, cluster)

        command = [program_path("farmer"), "status", "--json", "--list", farms]
        assert json.loads(subprocess.check_output(command))["totals"]["capacity"] == 4
        with pytest.raises(envfarm.AccessDenied, match="this farm needs a key"):
            envfarm.FarmVectorEnv(env_fns, farms=farms.addresses)
        with pytest.raises(TypeError, match="launch in the task or actor that trains"):
            pickle.dumps(farms)

    assert not farm_pids()
    assert farms.addresses == ()
    farms.close()
    with pytest.raises(envfarm.UsageError, match="have been closed"):
        envfarm.Farmer(farms)


def test_farms_are_spread_over_the_nodes(cluster):
    def hosts():
        with envfarm.ray.launch("cartpole", num_farms=2) as farms:
            return set(map(host_of, farms.addresses))

    wait_until(lambda: hosts() == {HEAD, FAR})  # Ray only does its best, by what it last heard.


@pytest.mark.parametrize("chosen, threads", [({}, "1"), ({"OMP_NUM_THREADS": "3"}, "3")])
def test_a_worker_does_not_take_a_thread_for_each_of_its_farms_cpus(cluster, chosen, threads):
    def make():
        env = gym.make("CartPole-v1")
        env.threads = os.environ["OMP_NUM_THREADS"]
        return env

    options = {"runtime_env": {"env_vars": chosen}}
    with (
        envfarm.ray.launch(cpus_per_farm=2, actor_options=options) as farms,
        envfarm.FarmVectorEnv([make], farms=farms) as envs,
    ):
        assert envs.get_attr("threads") == (threads,)


def test_a_farm_lives_by_its_actors_cpus_gpus_and_runtime_env(cluster, tmp_path):
    (tmp_path / "telltale.py").write_text(TELLTALE)
    closed = tmp_path / "closed"
    closed.mkdir()
    variables = {"PYTHONPATH": f"{tmp_path}:{os.environ['PYTHONPATH']}", "COLOUR": "green"}
    with envfarm.ray.launch(
        capacity=4,
        settings={"factory": {"telltale": "telltale:Telltale"}, "worker_env": {"CLOSED": closed}},
        actor_options={"num_gpus": 1, "runtime_env": {"env_vars": variables}},
    ) as farms:
        wait_until(lambda: ray.available_resources().get("GPU") == 1)
        with pytest.raises(envfarm.FarmError, match="--allow-code"):
            envfarm.FarmVectorEnv([lambda: gym.make("CartPole-v1")], farms=farms)
        envs = envfarm.make_vec("telltale", 4, farms=farms, envs_per_worker="auto")
        [(_, cpus, gpu, colour)] = set(envs.call("tell"))  # One CPU, so one worker.
        assert cpus == len(os.sched_getaffinity(0))
        assert gpu in ("0", "1")
        assert colour == "green"
    assert len(list(closed.iterdir())) == 4
    envs.close()


def test_a_trainer_in_a_placement_group_launches_outside_it_or_within(cluster):
    @ray.remote(num_cpus=1)
    def train(arguments):
        with (
            envfarm.ray.launch("cartpole", **arguments) as farms,
            envfarm.make_vec("cartpole", 1, farms=farms) as envs,
        ):
            envs.reset(seed=0)
            return envs.farms[0], envs.step([0])[1].tolist()

    def run(**arguments):
        strategy = PlacementGroupSchedulingStrategy(group, 0, True)  # As Ray Tune runs a trial.
        farm, rewards = ray.get(train.options(scheduling_strategy=strategy).remote(arguments))
        return host_of(farm), rewards

    group = ray.util.placement_group([{"CPU": 1, f"node:{HEAD}": 0.01}, {"CPU": 1}], "STRICT_PACK")
    try:
        assert run() == (FAR, [1.0])
        assert run(actor_options={"scheduling_strategy": None}) == (HEAD, [1.0])
        with pytest.raises(envfarm.Unavailable, match="The caller is in a placement group"):
            run(cpus_per_farm=3, timeout=0)
    finally:
        ray.util.remove_placement_group(group)


def test_the_example_plays_on_both_nodes(cluster):
    output = subprocess.check_output(
        [sys.executable, ROOT / "examples/ray_cluster.py", "--cpus-per-farm=2", "--steps=100"],
        env={**os.environ, "RAY_ADDRESS": ADDRESS},
        text=True,
    )
    assert sorted(re.findall(r"^8 envs on (.*):\d+$", output, re.MULTILINE)) == [HEAD, FAR]
    assert int(re.search(r"^(\d+) episodes$", output, re.MULTILINE)[1]) > 16
    assert not our_processes()
