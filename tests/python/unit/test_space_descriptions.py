"""Spaces through their descriptions and back."""

import inspect
from copy import deepcopy

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence

from envfarm._codec.spaces import describe_space, rebuild_space
from envfarm._host import pack, unpack

pytestmark = pytest.mark.oldest_gymnasium

LEAVES = [
    spaces.Box(-np.inf, np.inf, (2, 3), np.float64),
    spaces.Box(np.float32([0, -1]), np.float32([1, np.inf])),
    spaces.Box(0, 1, (), np.float16),
    spaces.Box(0, 1, (0, 2)),
    spaces.Box(0, 1, (2,), np.bool_),
    spaces.Box(-np.inf, 5, (2,), np.int32),
    spaces.Box(0, 9, (2,), ">i4"),
    spaces.Discrete(5, start=-2),
    spaces.MultiDiscrete([[2, 3], [4, 5]], np.int16, start=[[0, 1], [-1, 0]]),
    spaces.MultiBinary(3),
    spaces.MultiBinary([3]),
    spaces.MultiBinary([2, 2]),
    spaces.Text(4, min_length=0, charset="zé0a"),
    spaces.Graph(spaces.Box(0, 1, (2,)), spaces.Discrete(3)),
    spaces.Graph(spaces.Discrete(2), None),
    spaces.Sequence(spaces.Box(0, 1, (2,)), stack=True),
]
if "dtype" in inspect.signature(spaces.Discrete).parameters:
    LEAVES.append(spaces.Discrete(7, dtype=np.uint8))


def travel(space, pickles=False):
    return rebuild_space(unpack(pack(describe_space(space, pickles), pickles), pickles))


def random_space(rng, depth):
    kind = rng.integers(5) if depth else 0
    if kind == 0:
        return deepcopy(LEAVES[rng.integers(len(LEAVES))])
    parts = [random_space(rng, depth - 1) for _ in range(rng.integers(1, 4))]
    if kind == 1:
        return spaces.Dict(list(zip(["z", 1, ("a", 2)], parts, strict=False)))
    return spaces.Sequence(parts[0]) if kind == 2 else (spaces.Tuple, spaces.OneOf)[kind - 3](parts)


@pytest.mark.parametrize("seed", range(60))
def test_a_space_comes_back_equal_and_samples_the_same_values(seed):
    space = LEAVES[seed] if seed < len(LEAVES) else random_space(np.random.default_rng(seed), 3)
    copy = travel(space)
    assert copy == space and copy.dtype == space.dtype and repr(copy) == repr(space)
    space.seed(seed)
    copy.seed(seed)
    sample = space.sample()
    assert data_equivalence(copy.sample(), sample, exact=True)
    packed = pack(describe_space(space))
    assert data_equivalence(unpack(pack(sample, False, packed), False, packed), sample, exact=True)


def test_a_dtype_that_c_lacks_has_a_type_that_c_lacks():
    space = spaces.Box(0, 1, (2,), np.longdouble)
    assert describe_space(space)["type"] == "opaque_box"
    assert travel(space) == space


def test_uniform_bounds_are_sent_once():
    assert len(pack(describe_space(spaces.Box(0, 255, (210, 160, 3), np.uint8)))) < 64


@pytest.mark.parametrize("charset", ["ab", "ba"])
def test_characters_keep_their_order_even_where_it_is_that_of_their_hashes(charset):
    assert travel(spaces.Text(3, charset=charset)).character_list == tuple(charset)


class Pixels(spaces.Box):
    pass


class Molecules(spaces.Space):
    pass


def test_custom_spaces_keep_their_types_where_pickles_are_allowed():
    copy = travel(spaces.Tuple([Pixels(0, 1), Molecules()]), pickles=True)
    assert [type(part) for part in copy] == [Pixels, Molecules]


def test_without_pickles_a_subclass_is_its_base_and_a_custom_space_is_named():
    assert type(travel(Pixels(0, 1))) is spaces.Box
    with pytest.raises(TypeError, match="Molecules is a custom space"):
        describe_space(spaces.Dict(a=Molecules()))


@pytest.mark.parametrize(
    "description",
    [
        None,
        {"type": "torus"},
        {"type": "custom", "value": b"pickled"},
        {"type": "discrete", "dtype": "int64", "n": 0, "start": 0},
        {"type": "box", "dtype": "object", "shape": [1], "low": bytes(8), "high": bytes(8)},
        {"type": "box", "dtype": "uint8", "shape": [3], "low": b"ab", "high": b"z"},
        {"type": "dict", "keys": ["a"], "parts": []},
    ],
)
def test_a_senseless_description_is_a_value_error(description):
    with pytest.raises(ValueError):
        rebuild_space(description)
