"""Python values through MessagePack and back, checked against a stock encoder too."""

import collections
import contextlib
import enum
import fractions
import pickle
import random
import sys
import threading
from pathlib import Path

import gymnasium as gym
import msgpack
import numpy as np
import pytest
from gymnasium import spaces

from envfarm._codec.spaces import describe_space
from envfarm._host import pack, unpack

pytestmark = pytest.mark.oldest_gymnasium

# NumPy 1 has neither more axes than an ext array holds, nor texts of any length.
MANY_AXES, ANY_TEXT = (32, "U") if np.__version__.startswith("1.") else (40, "T")

TUPLE, ARRAY, SCALAR, BIGINT, OBJECT, PICKLE = range(1, 7)
DTYPES = "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 q >i4 >f8 c8 c16 g S3 U2 M8[ms] m8[s]"
GRID = np.arange(24).reshape(2, 3, 4)
STRUCTURE = np.dtype([("a", "u1"), ("b", ">f8", (2,)), ("c", [("d", "U2")])], align=True)

VALUES = [
    *(None, True, False, 0, -1, 1.5, float("inf"), 2 + 3j),
    *(2**63 - 1, 2**63, 2**64 - 1, 2**64, -(2**63), -(2**63) - 1, -(2**200), 2**127),
    *("", "né\0😀", "lone \ud800", b"", b"\xff", bytearray(b"x"), Path("/a/b")),
    *([], (), [()], ([],), (1, [2, (3,)]), tuple(range(70_000))),
    {"b": 1, "a": {2: None, (3, "x"): [], None: 0, b"k": 1, np.int8(7): 2}},
    *({1, "a"}, frozenset({(1, 2)}), collections.deque([1, (2,)], maxlen=5)),
    collections.OrderedDict(z=1, a=(2,)),
    *(GRID.astype(dtype) for dtype in DTYPES.split()),
    *(np.array(1).astype(dtype)[()] for dtype in DTYPES.split()),
    *(GRID.T, GRID[:, ::2, ::-1], GRID.astype("c8").T, np.broadcast_to(1.5, (3, 2))),
    *(np.array(2.5), np.zeros((0, 3)), np.zeros((0, 3), "U2"), np.zeros((1,) * MANY_AXES)),
    *(np.ones(2, STRUCTURE), np.array(["a", "bc"], ANY_TEXT), np.dtype("f4")),
    np.array([[None, (1, 2)], [[3], np.arange(2)]], object),
    spaces.GraphInstance(np.eye(2), None, None),
]


def assert_same(got, sent):
    assert type(got) is type(sent) or (isinstance(sent, np.longlong) and type(got) is np.int64)
    if isinstance(sent, np.ndarray):
        assert (got.dtype, got.shape) == (sent.dtype, sent.shape)
        assert got.flags.writeable and got.flags.aligned
        if sent.dtype == object:
            assert_same(list(got.flat), list(sent.flat))
        else:
            assert np.array_equal(got, sent)
    elif isinstance(sent, dict):
        assert_same(list(got.items()), list(sent.items()))
    elif isinstance(sent, list | tuple | collections.deque):
        for pair in zip(got, sent, strict=True):
            assert_same(*pair)
        assert getattr(got, "maxlen", None) == getattr(sent, "maxlen", None)
    else:
        assert got == sent


def ext(kind, data):
    return msgpack.packb(msgpack.ExtType(kind, data))


def rare(*form):
    return ext(OBJECT, pack(list(form)))


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_a_value_keeps_its_type_and_content_without_a_pickle(value):
    assert_same(unpack(pack(value)), value)
    assert pack(value, True) == pack(value)


def test_a_stock_decoder_sees_the_documented_format():
    value = [{"a": [1, -2.5, None, b"x"]}, (1,), np.array([[1, 2]], "i2"), np.uint8(7), -(2**64)]
    plain, pair, array, scalar, big = msgpack.unpackb(pack(value))
    assert plain == value[0]
    assert (pair.code, msgpack.unpackb(pair.data)) == (TUPLE, [1])
    assert array == (ARRAY, bytes([2, 2, 1, 0, 0, 0, 2, 0, 0, 0, 1, 0, 2, 0]))
    assert scalar == (SCALAR, bytes([5, 7]))
    assert big == (BIGINT, bytes(8) + b"\xff")


@pytest.mark.parametrize("bits", ["PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64"])
def test_a_generator_goes_on_with_its_stream_and_its_children(bits):
    generator = np.random.Generator(getattr(np.random, bits)(3))
    generator.random(5, np.float32)
    generator.spawn(2)
    copy = unpack(pack(generator))
    assert np.array_equal(copy.random(9, np.float32), generator.random(9, np.float32))
    assert copy.spawn(1)[0].random() == generator.spawn(1)[0].random()


def test_a_legacy_generator_keeps_its_spare_gaussian():
    generator = np.random.RandomState(1)
    generator.randn()
    assert np.array_equal(unpack(pack(generator)).randn(3), generator.randn(3))


def test_an_env_spec_travels_as_plain_data():
    spec = gym.wrappers.ClipReward(gym.make("CartPole-v1"), 0, 1).spec
    assert unpack(pack(spec)) == spec


Point = collections.namedtuple("Point", "x y")
Move = enum.IntEnum("Move", "LEFT RIGHT")


@pytest.mark.parametrize("odd", [fractions.Fraction(1, 3), Point(1, 2), Move.LEFT])
def test_other_types_are_pickled_where_allowed_and_named_where_not(odd):
    value = {"a": [0, collections.OrderedDict(b=(odd,))]}
    assert_same(unpack(pack(value, True), True), value)
    with pytest.raises(TypeError, match=rf"value\['a'\]\[1\]\['b'\]\[0\] .*{type(odd).__name__}"):
        pack(value)


def test_what_cannot_be_pickled_is_named_too():
    with pytest.raises(TypeError, match=r"value\['held'\] has type _thread.lock"):
        pack({"held": threading.Lock()}, True)


def test_a_refused_pickle_is_never_loaded(tmp_path):
    class Marker:
        def __reduce__(self):
            return (tmp_path / "loaded").touch, ()

    packed = ext(TUPLE, b"\x91" + ext(PICKLE, pickle.dumps(Marker())))
    with pytest.raises(ValueError, match="refused a pickle"):
        unpack(packed)
    assert not (tmp_path / "loaded").exists()
    unpack(packed, True)
    assert (tmp_path / "loaded").exists()


@pytest.mark.parametrize("wrap", [lambda x: [x], lambda x: (x,), lambda x: {0: x}])
def test_nesting_has_the_same_limit_in_both_directions(wrap):
    value = None
    for _ in range(48):
        value = wrap(value)
    assert unpack(pack(value)) == value
    with pytest.raises(ValueError, match="more than 48 deep"):
        pack([value])
    with pytest.raises(ValueError, match="more than 48 deep"):
        unpack(b"\x91" + pack(value))


def test_a_cycle_is_refused():
    cycle = collections.deque()
    cycle.append({"self": cycle})
    with pytest.raises(ValueError, match="contains itself"):
        pack(cycle, True)


MT_STATE = {"bit_generator": "MT19937", "state": {"key": np.ones(624, "u4"), "pos": 10**6}}
HUGE_BOX = describe_space(spaces.Box(0, 1)) | {"shape": [1 << 20, 1 << 20]}
MALFORMED = {
    "a reserved byte": b"\xc1",
    "a false count": b"\xdd\xff\xff\xff\xff",
    "bytes after the end": b"\x01\x02",
    "bad UTF-8": b"\xa1\xff",
    "a list as a key": b"\x81\x90\x01",
    "an unknown ext": ext(99, b"x"),
    "a tuple of no array": ext(TUPLE, b"\x01"),
    "a short array": ext(ARRAY, bytes([11, 1, 9, 0, 0, 0, 1])),
    "an unknown dtype": ext(SCALAR, bytes([77, 0])),
    "an importable kind": rare("os.getpid"),
    "no kind": rare(),
    "pointers as bytes": rare("array", "|O8", [1], bytes(8)),
    "pointers in a structure": rare(
        "array", {"names": ["a"], "formats": ["O"], "offsets": [0], "itemsize": 8}, [1], bytes(8)
    ),
    "a size for content": rare("bytearray", 1 << 30),
    "a generator's wild position": rare("generator", MT_STATE, None),
    "a generator by any name": rare("generator", {"bit_generator": "seed", "state": {}}, None),
    "a huge space": rare("space", HUGE_BOX),
}


def test_a_timestamp_is_refused_by_name():
    with pytest.raises(ValueError, match="timestamp .* send the time as a number"):
        unpack(b"\xd6\xff\0\0\0\1")


@pytest.mark.parametrize("packed", MALFORMED.values(), ids=MALFORMED)
def test_malformed_input_is_a_value_error(packed):
    with pytest.raises(ValueError):
        unpack(packed)


@pytest.mark.filterwarnings("ignore")
def test_damaged_input_gives_a_value_or_a_value_error():
    rng = random.Random(0)
    samples = [packed for packed in map(pack, VALUES) if len(packed) < 1000]
    refused = 0
    for _ in range(20_000):
        data = bytearray(rng.choice(samples))
        data[rng.randrange(len(data))] = rng.randrange(256)
        try:
            unpack(bytes(data[: rng.choice([None, len(data) // 2 + 1])]))
        except ValueError:
            refused += 1
    assert 5_000 < refused < 20_000


def test_neither_success_nor_failure_leaks_a_reference():
    item, key = np.arange(3), "".join(["a ", "key"])
    before = sys.getrefcount(item), sys.getrefcount(key)
    for odd in (None, object()):
        with contextlib.suppress(TypeError):
            pack({key: [item, (item.T[::2], collections.deque([item, odd]))]})
    assert (sys.getrefcount(item), sys.getrefcount(key)) == before


BOX = spaces.Box(0, 9, (2,), np.float32)
NESTED = pack(describe_space(spaces.Dict(a=BOX, b=spaces.Tuple([spaces.Discrete(3), BOX]))))


def test_an_array_that_fits_its_leaf_is_a_bin():
    value = {"b": (np.int64(2), np.float32([3, 4])), "a": np.float32([1, 0, 2])[::2]}
    packed = pack(value, False, NESTED)
    assert msgpack.unpackb(packed)["a"] == np.float32([1, 2]).tobytes()
    assert len(packed) < len(pack(value))
    assert_same(unpack(packed, False, NESTED), value)


@pytest.mark.parametrize("leaf", [np.float64([1, 2]), np.float32([[1, 2]]), [1, 2.0], bytes(8)])
def test_nothing_is_cast_to_fit_a_space(leaf):
    value = {"a": leaf, "extra": b"x"}
    assert_same(unpack(pack(value, False, NESTED), False, NESTED), value)


def test_subclasses_in_a_space_arrive_in_forms_that_c_can_read():
    sent = collections.OrderedDict(a=np.array([1, 2], ">f4"), b=Point(Move.RIGHT, BOX.low))
    got = unpack(pack(sent, False, NESTED), False, NESTED)
    assert_same(got, {"a": np.float32([1, 2]), "b": (2, BOX.low)})


def test_a_bin_of_the_wrong_size_is_refused():
    with pytest.raises(ValueError, match="7 bytes where the space has 8"):
        unpack(msgpack.packb({"a": bytes(7)}), False, NESTED)
