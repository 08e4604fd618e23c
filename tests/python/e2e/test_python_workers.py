"""Python envs on a real farm: what forking from a template and recycling must preserve."""

import gymnasium as gym
import numpy as np
import pytest
from envs import hosted
from gymnasium.utils.env_checker import data_equivalence

import envfarm


@pytest.fixture(scope="module")
def farm(start_module_farm):
    names = "Puppet", "normalised_cheetah", "breakout"
    sources = [word for name in names for word in ("--factory", f"{name}=envs.hosted:{name}")]
    return start_module_farm(*sources, "--capacity", 4)


def test_forked_workers_share_no_global_random_stream(farm):
    with envfarm.make_vec("Puppet", 3, farms=[farm.address]) as envs:
        assert len(set(np.ravel(envs.call("draws")))) == 9


def test_envs_that_share_a_worker_have_their_own_slots_and_ports(farm):
    with envfarm.make_vec("Puppet", 2, farms=[farm.address], envs_per_worker=2) as envs:
        (slot, ports, _), (other_slot, other_ports, _) = envs.call("placement")
    assert slot != other_slot and not set(ports) & set(other_ports)


def test_each_worker_knows_its_gpu(start_farm):
    farm = start_farm("--factory", "envs.hosted:Puppet", "--capacity", 2, "--gpus", "3,5")
    with envfarm.make_vec("envs.hosted:Puppet", 2, farms=[farm.address]) as envs:
        assert sorted(gpu for _, _, gpu in envs.call("placement")) == ["3", "5"]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_forked_worker_may_use_multiprocessing(farm, method):
    with envfarm.make_vec("Puppet", 1, farms=[farm.address]) as envs:
        assert envs.call("squares", method) == ([4, 9],)


@pytest.mark.parametrize("name", ["normalised_cheetah", "breakout"])
def test_recycling_does_not_change_a_seeded_run(farm, name):
    oracle = gym.vector.SyncVectorEnv([getattr(hosted, name)] * 2)
    oracle.action_space.seed(0)
    with envfarm.make_vec(name, 2, farms=[farm.address], recycle_episodes=1) as envs:
        assert data_equivalence(envs.reset(seed=3), oracle.reset(seed=3), exact=True)
        first_workers = set(farm.descendants())
        for _ in range(50):
            actions = oracle.action_space.sample()
            assert data_equivalence(envs.step(actions), oracle.step(actions), exact=True)
        assert set(farm.descendants()) - first_workers


def test_a_recycled_monitor_keeps_its_rows(tmp_path):
    def factory():
        from stable_baselines3.common.monitor import Monitor

        return Monitor(gym.wrappers.TimeLimit(hosted.Puppet(), 2), str(tmp_path))

    with envfarm.FarmVectorEnv([factory], recycle_episodes=2) as envs:
        envs.reset()
        [(first_worker, *_)] = envs.call("draws")
        for _ in range(9):
            envs.step(np.zeros((1, 2), np.float32))
        assert envs.call("draws")[0][0] != first_worker
    rows = (tmp_path / "monitor.csv").read_text().splitlines()[2:]
    assert [row.split(",")[:2] for row in rows] == [["4.0", "2"]] * 3
