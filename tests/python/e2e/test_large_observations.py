"""Large observations take other ways than small ones, and must come out the same."""

import os
import signal

import gymnasium as gym
import numpy as np
import pytest
from envs.bulky import Bulky
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from oracles import assert_same, assert_same_run

import envfarm


def noise_class():
    class Noise(gym.Env):
        """Random images. Every fifth info is larger than the room that is kept for one."""

        observation_space = gym.spaces.Box(0, 255, (100, 100, 3), np.uint8)
        action_space = gym.spaces.Discrete(2)
        doomed = False

        def _draw(self):
            return self.np_random.integers(256, size=(100, 100, 3), dtype=np.uint8)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.steps = 0
            return self._draw(), {}

        def step(self, action):
            self.steps += 1
            info = {"bulk": "x" * 200_000} if self.steps % 5 == 0 else {}
            if self.doomed:
                info = {"fatal": Fatal()}
            return self._draw(), float(action), self.steps == 7, False, info

    class Fatal:
        """Kills the worker after it has written the observation, as it packs the info."""

        def __reduce__(self):
            os.kill(os.getpid(), signal.SIGKILL)

    return Noise


@pytest.mark.parametrize("context", ["fork", "spawn"])
@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_a_private_farm_gives_the_oracles_images_through_recycling(mode, context):
    factories = [noise_class()] * 3
    options = {"envs_per_worker": 2, "recycle_episodes": 2, "context": context}
    with envfarm.FarmVectorEnv(factories, autoreset_mode=mode, **options) as envs:
        assert assert_same_run(envs, SyncVectorEnv(factories, autoreset_mode=mode), 25) == 9


@pytest.mark.parametrize("steps", [1, 2])
def test_the_last_good_image_outlives_a_worker_that_dies_while_writing_the_next(steps):
    with envfarm.FarmVectorEnv([noise_class()]) as envs:
        envs.reset(seed=0)
        for _ in range(steps):
            last = envs.step([0])[0]
        envs.set_attr("doomed", True)
        observations, _, _, truncated, infos = envs.step([0])
        assert truncated[0]
        assert "SIGKILL" in infos["fault"][0]
        assert_same(observations, last)


@pytest.fixture(params=["tcp", "private"])
def bulky(request, start_farm):
    """Three envs in one worker, and their oracle."""
    oracle = SyncVectorEnv([Bulky] * 3)
    if request.param == "tcp":
        farm = start_farm("--factory", "bulky=envs.bulky:Bulky", "--capacity", 3)
        envs = envfarm.make_vec("bulky", 3, farms=[farm.address], envs_per_worker=3)
    else:
        envs = envfarm.FarmVectorEnv([Bulky] * 3, envs_per_worker=3)
    with envs:
        assert_same(envs.reset(seed=0), oracle.reset(seed=0))
        yield envs, oracle


def test_results_of_any_size_may_follow_one_another(bulky):
    envs, oracle = bulky
    for actions in np.random.default_rng(0).choice([1, 1, 300_000, 1_100_000, 3_000_000], (40, 3)):
        assert_same(envs.step(actions), oracle.step(actions))


def test_a_fork_that_returns_a_result_spoils_none_of_its_workers(bulky):
    envs, oracle = bulky
    assert_same(envs.step([1] * 3), oracle.step([1] * 3))
    envs.set_attr("forks", [False, True, False])
    for _ in range(3):
        assert_same(envs.step([1] * 3), oracle.step([1] * 3))
