"""Envs with several objectives, whose rewards are arrays."""

import functools
import json
import os
import signal
import subprocess
from contextlib import closing

import gymnasium as gym
import mo_gymnasium
import numpy as np
import pytest
from mo_gymnasium.wrappers import LinearReward
from mo_gymnasium.wrappers import MORecordEpisodeStatistics as EnvStatistics
from mo_gymnasium.wrappers.vector import MORecordEpisodeStatistics, MOSyncVectorEnv
from oracles import assert_same, assert_same_run
from support import built_path, is_alive, wait_until

import envfarm

TREASURE = "deep-sea-treasure-v0"
DOWN, RIGHT = 1, 3


class Located(gym.Wrapper):
    def pid(self):
        return os.getpid()


def make(name=TREASURE):
    return Located(mo_gymnasium.make(name, max_episode_steps=12))


class Giving(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)

    def __init__(self, reward):
        self.reward = reward

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, self.reward, True, False, {}


def giving(*rewards, **options):
    factories = [functools.partial(Giving, reward) for reward in rewards]
    return closing(envfarm.FarmVectorEnv(factories, context="inline", **options))


def farm_env(factories, **options):
    return closing(envfarm.FarmVectorEnv(factories, context="inherit", **options))


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not is_alive(pid))


@pytest.mark.parametrize("name", [TREASURE, "fruit-tree-v0", "mo-mountaincar-v0"])
def test_packed_and_recycled_envs_equal_the_serial_pool(name):
    factories = [functools.partial(make, name)] * 4
    oracle = MOSyncVectorEnv(factories)
    with farm_env(factories, envs_per_worker=2, recycle_episodes=2) as envs:
        assert envs.reward_space == oracle.reward_space
        assert assert_same_run(envs, oracle, 60) > 8


def test_the_vector_statistics_work_on_top():
    def returns(pool):
        envs = MORecordEpisodeStatistics(pool, gamma=0.9)
        envs.reset(seed=0)
        episode = [envs.step(np.array([action] * 2))[4] for action in (RIGHT, DOWN, DOWN)][-1]
        return {key: episode["episode"][key] for key in ("r", "dr", "l")}

    with farm_env([make] * 2) as envs:
        assert_same(returns(envs), returns(MOSyncVectorEnv([make] * 2)))


def test_a_killed_env_is_replayed():
    oracle = MOSyncVectorEnv([make] * 2)
    with farm_env([make] * 2, on_fault="replay") as envs:
        assert_same_run(envs, oracle, 1)
        for action in (RIGHT, RIGHT, DOWN, DOWN):
            kill(envs.call("pid")[0])
            actions = np.array([action] * 2)
            assert_same(envs.step(actions), oracle.step(actions))
        assert envs.fault_counts["replays"] == 4


def test_a_fault_in_the_very_first_step_gives_zeros_of_the_declared_space():
    with farm_env([lambda: EnvStatistics(make())]) as envs:
        envs.reset(seed=0)
        kill(envs.call("pid")[0])
        _, rewards, _, truncated, _ = envs.step(np.array([RIGHT]))
    assert truncated.all()
    assert_same(rewards, np.zeros((1, 2), np.float32))


def test_the_last_reward_of_an_episode_survives_a_reset_in_the_same_step():
    with farm_env([make], autoreset_mode="SameStep") as envs:
        envs.reset(seed=0)
        _, rewards, terminated, _, _ = envs.step(np.array([DOWN]))
    assert terminated.all()
    assert_same(rewards, np.array([[0.7, -1]], np.float32))


def test_objectives_that_a_wrapper_sums_up_stay_one_number():
    factories = [lambda: LinearReward(make(), np.array([0.0, 0.0]))] * 2
    with farm_env(factories) as envs:
        assert_same_run(envs, gym.vector.SyncVectorEnv(factories), 20)


def test_a_handle_gives_the_envs_own_array_and_is_restored_from_a_snapshot():
    local = make()
    with envfarm.Farmer.local(capacity=1) as farmer:
        env = farmer.acquire(functools.partial(mo_gymnasium.make, TREASURE), snapshots=True)
        assert env.reward_space == local.unwrapped.reward_space
        assert_same(env.reset(seed=1), local.reset(seed=1))
        assert_same(env.step(RIGHT), local.step(RIGHT))
        snapshot, expected = env.snapshot(), local.step(DOWN)
        assert_same(env.step(DOWN), expected)
        env.restore(snapshot)
        assert_same(env.step(DOWN), expected)


def test_any_shape_and_dtype_is_kept_without_a_declared_space():
    reward = np.arange(6, dtype=np.int16).reshape(2, 3)
    with giving(reward, reward + 1) as envs:
        envs.reset()
        assert_same(envs.step([0, 0])[1], np.stack([reward, reward + 1]))
        assert_same(envs.step([0, 0])[1], np.zeros((2, 2, 3), np.int16))


@pytest.mark.parametrize(
    ("second", "complaint"),
    [
        ([1.0, 2.0, 3.0], r"env 1 gave the reward array\(\[1., 2., 3.\]\).* shape \(2,\)"),
        (5.0, r"env 1 gave the reward 5.0, but rewards have the shape \(2,\)"),
        (["a", "b"], "not one real number, nor an array of them: list"),
    ],
)
def test_a_reward_that_does_not_fit_is_refused(second, complaint):
    with giving([1.0, 2.0], second) as envs:
        envs.reset()
        with pytest.raises(Exception, match=complaint):
            envs.step([0, 0])


def test_a_c_program_gets_each_objective(start_farm):
    farm = start_farm("--env", f"mo_gymnasium:{TREASURE}", "--capacity", 1)
    listed = json.dumps([farm.address])
    command = [built_path("examples/record_steps"), listed, f"mo_gymnasium:{TREASURE}", "1", "40"]
    lines = subprocess.check_output(command, text=True, timeout=60).splitlines()
    oracle = MOSyncVectorEnv([functools.partial(mo_gymnasium.make, TREASURE)])
    oracle.reset(seed=0)
    assert len(lines) == 40
    for line in lines:
        _, _, _, objectives, _, _, action, *_ = line.split(",")
        expected = oracle.step([int(action)])[1][0]
        assert (np.array(objectives.split(), np.float32) == expected).all()


def test_an_autoreset_just_after_a_resume_has_the_shape_of_the_saved_rewards():
    reward, actions = np.ones(3, np.float32), np.zeros(1, int)
    with giving(reward, snapshots=True) as envs, giving(reward) as resumed:
        envs.reset(seed=0)
        envs.step(actions)
        resumed.load_state_dict(envs.state_dict())
        assert_same(resumed.step(actions), envs.step(actions))
