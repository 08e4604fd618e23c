"""Envs that keep to their spaces only roughly, or whose infos disagree."""


import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

import envfarm

pytestmark = pytest.mark.oldest_gymnasium


class Echo(gymnasium.Env):
    """A reset returns the observation in its options."""

    def __init__(self, observation_space, info=None):
        self.observation_space = observation_space
        self.action_space = spaces.Discrete(2)
        self.info = info or {}

    def reset(self, *, seed=None, options=None):
        return options["observation"], self.info


def test_an_array_that_one_env_puts_among_the_columns_is_not_written_beyond():
    infos = [{"a": {}}, {"a": np.zeros(1)}, {"a": {1: 2.0}}]
    factories = [lambda info=info: Echo(spaces.Discrete(2), info) for info in infos]
    with envfarm.FarmVectorEnv(factories, envs_per_worker=3) as envs:
        for each in SyncVectorEnv(factories), envs:
            with pytest.raises(IndexError):
                each.reset(options={"observation": 0})
