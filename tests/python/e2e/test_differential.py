"""Loose envs, generated from a seed, on the four original vector envs and on the two fronts.

A front must give what one of its two originals gives, and its envs must receive the same. Where
both refuse an env it is free to accept it. Only a difference in docs/migrating.md may be refused.
Set ENVFARM_DIFFERENTIAL_CASES for a longer run.
"""

import collections
import contextlib
import copy
import fractions
import functools
import os
import random
import re

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from oracles import assert_same
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

import envfarm
from envfarm.sb3 import FarmVecEnv

CASES = int(os.environ.get("ENVFARM_DIFFERENTIAL_CASES", "12"))
ENVS = 2
STEPS = 3
# The refusals that docs/migrating.md lists.
DELIBERATE = re.compile(
    r"observation does not fit its space: .*(shape is|takes numbers)"
    r"|action was refused: .*shape is|reward that is not one real number"
    r"|is a dict in one env and not in another"
)

LEAVES = [
    spaces.Box(-9, 9, (2,)),
    spaces.Box(-9, 9, (1,), np.float64),
    spaces.Box(-9, 9, ()),
    spaces.Box(0, 9, (2, 3), np.uint8),
    spaces.Discrete(3),
    spaces.MultiDiscrete([3, 4]),
    spaces.MultiBinary(2),
]
ARRAY_FORMS = [
    lambda array: array,
    lambda array: array[()],
    lambda array: array.tolist(),
    lambda array: array.astype(object),
    lambda array: array.astype(np.float64),
    lambda array: array.astype(np.int16),
    lambda array: array.astype(bool),
    lambda array: array.astype(array.dtype.newbyteorder()),
    lambda array: array + 0.5,
    lambda array: array[None],
    lambda array: array[..., None],
    lambda array: array[..., None].tolist(),
    lambda array: array.ravel(),
    lambda array: array.squeeze(),
    lambda array: np.array(array, order="F"),
    lambda array: tuple(np.atleast_1d(array)),
]
REWARDS = [1, 0.25, True, np.float32(0.1), np.int8(-2), np.array(1.5), np.array([1.5])]
REWARDS += [np.array(2, object), np.array([2.5], object), fractions.Fraction(1, 4), [0.5], np.inf]
FLAGS = [bool, np.bool_, int, float, np.array, lambda flag: np.array([flag]), lambda x: x or None]
INFO_VALUES = [1, 2.5, True, "text", None, np.float32(1), np.bool_(True), [1, 2], (1,), b"x"]
INFO_VALUES += [2**40, np.arange(2), np.array(1.5), np.array([1, "a"], object), {"inner": 1}, {}]


def loosely(chance, usual, others):
    return chance.choice(others) if chance.random() < 0.5 else usual


class Loose(gymnasium.Env):
    """The seed chooses its forms, which all envs of a case share."""

    def __init__(self, seed, index):
        chance = random.Random(seed)
        leaf = chance.choice(LEAVES)
        self.observation_space, self.nest = chance.choice(
            [(leaf, lambda value: value)] * 3
            + [(spaces.Dict(a=leaf), lambda value: collections.OrderedDict(a=value))]
            + [(spaces.Tuple([leaf]), lambda value: [value])]
        )
        self.action_space = copy.deepcopy(chance.choice(LEAVES))
        self.form = chance.choice(ARRAY_FORMS)
        self.reward = loosely(chance, 1.0, REWARDS)
        self.flag = loosely(chance, bool, FLAGS)
        self.reset_info = loosely(chance, {}, [None, {"level": 1}, collections.Counter(a=1)])
        values = chance.choices(INFO_VALUES, k=ENVS)
        self.info = {"value": values[loosely(chance, 0, [0, index])]}
        self.ends = chance.choice([(True, False), (False, True), (True, True)])
        self.leaf = copy.deepcopy(leaf)
        self.leaf.seed(seed + index)
        self.received = []

    def observe(self):
        return self.nest(self.form(np.asarray(self.leaf.sample())))

    def reset(self, **keywords):
        self.received.append(keywords)
        self.steps = 0
        return self.observe(), copy.deepcopy(self.reset_info)

    def step(self, action):
        self.received.append(action)
        self.steps += 1
        flags = [self.flag(ends and self.steps == 2) for ends in self.ends]
        return self.observe(), self.reward, *flags, copy.deepcopy(self.info)


def actions_of(seed):
    chance = random.Random(-seed)
    space = Loose(seed, 0).action_space
    space.seed(seed)
    rows = np.array([space.sample() for _ in range(ENVS)])
    forms = [form for form in ARRAY_FORMS if len(form(rows)) == ENVS]
    return loosely(chance, forms[0], forms)(rows)


def run_gymnasium(envs, seed):
    results = [copy.deepcopy(envs.reset(seed=seed))]
    for _ in range(STEPS):
        observations, *columns, infos = copy.deepcopy(envs.step(actions_of(seed)))
        if isinstance(envs, AsyncVectorEnv):
            columns = as_columns(columns, [np.float64, bool, bool])
        infos = dict(sorted(infos.items()))  # The originals disagree on the order.
        results.append([observations, *columns, infos])
        if "final_obs" in infos:
            infos["final_obs"] = [numbers(each) for each in infos["final_obs"]]
    return results, envs.get_attr("received")


def run_sb3(envs, seed):
    envs.seed(seed)
    if seed % 2:
        envs.set_options({"level": 1})
    results = [in_space(envs, envs.reset()), plain(envs.reset_infos)]
    for _ in range(STEPS):
        observations, rewards, dones, infos = envs.step(actions_of(seed))
        for info in infos:
            info["TimeLimit.truncated"] = bool(info["TimeLimit.truncated"])
            if "terminal_observation" in info:
                info["terminal_observation"] = numbers(info["terminal_observation"])
        if isinstance(envs, SubprocVecEnv):
            rewards, dones = as_columns([rewards, dones], [np.float64, bool])
        observations = in_space(envs, observations)
        rewards = np.float32(rewards)  # The originals disagree on the dtype.
        results += [observations, rewards, dones, list(infos), plain(envs.reset_infos)]
    return results, envs.get_attr("received")


def as_columns(arrays, dtypes):
    """Originals with workers stack rewards and flags in whichever form the envs gave them."""
    return [array.astype(dtype).reshape(ENVS) for array, dtype in zip(arrays, dtypes, strict=True)]


def in_space(envs, observations):
    """SubprocVecEnv alone leaves observations in the dtype and shape that the envs gave."""
    if isinstance(envs, SubprocVecEnv):
        return cast(envs.observation_space, observations)
    return dict(observations) if isinstance(observations, dict) else observations


def cast(space, rows):
    if isinstance(space, spaces.Dict):
        return {key: cast(part, rows[key]) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(cast, space, rows))
    return rows.astype(space.dtype).reshape(ENVS, *space.shape)


def plain(infos):
    return [None if info is None else dict(info) for info in infos]


def numbers(observation):
    """A last observation is not converted, but its containers and byte order are plain ones."""
    if isinstance(observation, dict):
        return {key: numbers(value) for key, value in observation.items()}
    return np.asarray(observation).tolist()


def outcome(make, run, seed):
    envs = make([functools.partial(Loose, seed, index) for index in range(ENVS)])
    try:
        return run(envs, seed)
    except Exception as error:
        return error
    finally:
        close(envs)


def close(envs):
    """The originals cannot close in order once a worker has died."""
    for process in getattr(envs, "processes", ()):
        process.kill()
        process.join()
    with contextlib.suppress(OSError, EOFError):
        envs.close(**({"terminate": True} if isinstance(envs, AsyncVectorEnv) else {}))


def check(front, originals, run, seed):
    ours = outcome(front, run, seed)
    theirs = [outcome(original, run, seed) for original in originals]
    accepted = [each for each in theirs if not isinstance(each, Exception)]
    if not accepted:
        return
    if isinstance(ours, Exception):
        assert DELIBERATE.search(str(ours)), repr(ours)
        return
    differences = []
    for each in accepted:
        try:
            return assert_same(ours, each)
        except AssertionError as difference:
            differences.append(str(difference))
    pytest.fail("\n".join(differences))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(CASES))
def test_the_gymnasium_front_gives_what_its_originals_give(seed):
    mode = AutoresetMode.SAME_STEP if seed % 2 else AutoresetMode.NEXT_STEP
    kinds = [
        functools.partial(envfarm.FarmVectorEnv, context="inherit"),
        SyncVectorEnv,
        functools.partial(AsyncVectorEnv, context="fork"),
    ]
    front, *originals = (functools.partial(kind, autoreset_mode=mode) for kind in kinds)
    check(front, originals, run_gymnasium, seed)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(CASES))
def test_the_sb3_front_gives_what_its_originals_give(seed):
    front = functools.partial(FarmVecEnv, start_method="inherit")
    originals = DummyVecEnv, functools.partial(SubprocVecEnv, start_method="fork")
    check(front, originals, run_sb3, seed)
