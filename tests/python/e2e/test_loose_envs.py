"""Envs that keep to their spaces only roughly, or whose infos disagree."""

import collections

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from oracles import assert_same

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


def test_observations_are_converted_unless_that_would_scramble_them():
    grid = np.arange(6, dtype=np.float32).reshape(2, 3)
    parts = {
        "reals": (spaces.Box(0, 9, (2,), np.uint8), np.array([1.5, 2]), np.uint8([1, 2])),
        "number": (spaces.Box(0, 9, (1,)), 1.5, np.float32([1.5])),
        "column": (spaces.Box(0, 9, (2,)), np.array([[1], [2]]), np.float32([1, 2])),
        "row": (spaces.Discrete(3), np.array([2]), np.int64(2)),
        "grid": (spaces.Box(0, 9, (2, 3)), collections.deque(grid), grid),
    }
    pair = spaces.Tuple([spaces.Discrete(3)] * 2)
    space = spaces.Dict({key: part[0] for key, part in parts.items()} | {"pair": pair})
    given = {key: part[1] for key, part in parts.items()} | {"pair": np.array([1, 2])}

    with envfarm.FarmVectorEnv([lambda: Echo(space)] * 2, envs_per_worker=2) as envs:
        observations, _ = envs.reset(options={"observation": given})
        assert_same(observations["pair"], (np.array([1, 1]), np.array([2, 2])))
        for key, (_, _, wanted) in parts.items():
            assert_same(observations[key], np.stack([wanted] * 2), key)

        wrong = [("grid", grid.T), ("grid", grid.ravel()), ("grid", grid[:, :1]), ("column", 1)]
        for key, value in [*wrong, ("number", None), ("number", "1"), ("column", [1, [2]])]:
            with pytest.raises(envfarm.UsageError, match=f"env 0.*does not fit.*{key}"):
                envs.reset(options={"observation": given | {key: value}})
