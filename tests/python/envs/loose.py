"""Envs and actions that keep to their spaces only roughly, generated from a seed."""

import collections
import copy
import fractions
import random

import gymnasium
import numpy as np
from gymnasium import spaces

ENVS = 2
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
