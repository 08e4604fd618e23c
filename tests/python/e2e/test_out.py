"""`out=` puts observations in the caller's arrays, or is refused before anything happens."""

import functools

import gymnasium
import numpy as np
import pytest
from envs.scripted import DIE, GO, RAISE, OutOfCheese, Shapeshifter
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from gymnasium.vector.utils import create_empty_array
from oracles import assert_same

import envfarm

NESTED = spaces.Dict(
    image=spaces.Box(0, 255, (40, 30, 3), np.uint8),
    parts=spaces.Tuple([spaces.Discrete(9), spaces.Box(-1, 1, (2, 3)), spaces.Box(-1, 1, (2, 3))]),
)


class Observer(Shapeshifter):
    def __init__(self, space):
        self.observation_space, self.action_space = space, spaces.Discrete(2)


@pytest.fixture(scope="module")
def farmer(start_module_farm):
    farm = start_module_farm("--factory", "puppet=envs.scripted:Puppet", "--capacity", 6)
    with envfarm.Farmer([farm.address]) as farmer:
        yield farmer


@pytest.fixture
def envs(farmer):
    with envfarm.make_vec("puppet", 3, farms=farmer) as envs:
        envs.reset()
        yield envs


@pytest.fixture(scope="module")
def nested():
    with envfarm.FarmVectorEnv(
        [functools.partial(Observer, NESTED)] * 3, envs_per_worker=2
    ) as envs:
        yield envs


def unaligned(shape, dtype):
    return np.zeros(np.prod(shape) * dtype.itemsize + 1, np.uint8)[1:].view(dtype).reshape(shape)


LAYOUTS = {
    "plain": np.zeros,
    "rows apart": lambda shape, dtype: np.zeros((shape[0], 5, *shape[1:]), dtype)[:, 2],
    "elements apart": lambda shape, dtype: np.zeros((*shape, 2), dtype)[..., 1],
    "transposed": lambda shape, dtype: np.zeros(shape[::-1], dtype).T,
    "reversed": lambda shape, dtype: np.flip(np.zeros(shape, dtype)),
    "unaligned": unaligned,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_nested_arrays_of_any_strides_get_what_sync_vector_env_gives(nested, layout):
    oracle = SyncVectorEnv([functools.partial(Observer, NESTED)] * 3)
    out = create_empty_array(NESTED, 3, LAYOUTS[layout])
    assert nested.reset(seed=1, out=out)[0] is out
    assert_same(out, oracle.reset(seed=1)[0])
    for _ in range(8):
        assert nested.step([0, 1, 0], out=out)[0] is out
        assert_same(out, oracle.step([0, 1, 0])[0])


def test_each_wait_writes_its_own_rows_and_no_others(envs):
    rollout = np.full((3, 5, 1), -1, np.float32)
    envs.step_async([GO] * 3)
    envs.step_wait(out=rollout[:, 0])
    envs.send([GO] * 3)
    envs.recv(env_ids=[2, 0], out=rollout[:2, 1])
    envs.recv(out=rollout[:1, 2])
    envs.reset(options={"reset_mask": np.array([False, True, False])}, out=rollout[:, 3])
    envs.step([GO] * 3)
    assert rollout[..., 0].tolist() == [[1, 2, 2, 2, -1], [1, 2, -1, 0, -1], [1, -1, -1, 2, -1]]


def test_a_fault_writes_the_last_observation_and_an_exception_writes_nothing(envs):
    out = np.full((3, 1), -1, np.float32)
    with pytest.raises(OutOfCheese):
        envs.step([GO, GO, RAISE], out=out)
    assert out.ravel().tolist() == [-1, -1, -1]
    envs.step([GO, DIE, GO], out=out)
    assert out.ravel().tolist() == [2, 1, 1]


def test_a_wrong_array_is_refused_before_anything_steps_or_is_collected(envs):
    def assert_all_refused(call):
        repeated = np.lib.stride_tricks.as_strided(np.zeros(1, np.float32), (3, 1), (0, 4))
        for out, error, cause in [
            (np.zeros(3, np.float32), ValueError, r"shape \(3,\), but .* \(3, 1\)"),
            (np.zeros((3, 1)), ValueError, "dtype float64, but .* float32"),
            (np.zeros((3, 1), ">f4"), ValueError, "dtype >f4"),
            (np.frombuffer(bytes(12), np.float32).reshape(3, 1), ValueError, "read-only"),
            (repeated, ValueError, "share memory"),
            ([[0.0]] * 3, TypeError, "out must be a NumPy array, not list"),
        ]:
            with pytest.raises(error, match=cause):
                call(out=out)

    assert_all_refused(functools.partial(envs.step, [GO] * 3))
    envs.step_async([GO] * 3)
    assert_all_refused(envs.step_wait)
    assert_all_refused(envs.reset)
    assert envs.step_wait()[0].ravel().tolist() == [1, 1, 1]
    envs.send([GO] * 3)
    assert_all_refused(envs.recv)
    assert_all_refused(functools.partial(envs.recv, env_ids=[0, 1, 2]))
    assert envs.recv()[0].ravel().tolist() == [2, 2, 2]


def test_a_refusal_names_the_part_that_is_wrong(nested):
    image, (number, box, other) = create_empty_array(NESTED, 3).values()
    for out, cause in [
        (image, "out must be a dict, not ndarray"),
        ({"image": image}, "out has 1 parts, but the observations have 2"),
        ({"image": image, "arts": ()}, "out lacks the key 'parts'"),
        ({"image": image, "parts": [number, box, other]}, r"out\['parts'\] must be a tuple"),
        ({"image": image, "parts": (number, box[:2], other)}, r"out\['parts'\]\[1\] has the shape"),
        ({"image": image, "parts": (number, box, box)}, r"\[2\] shares its memory"),
    ]:
        with pytest.raises((TypeError, envfarm.UsageError), match=cause):
            nested.reset(out=out)


def test_a_space_without_a_fixed_layout_is_refused():
    envs = envfarm.FarmVectorEnv([functools.partial(Observer, spaces.Text(4))])
    with envs, pytest.raises(envfarm.UsageError, match="fixed layout"):
        envs.reset(out=np.zeros(1))


def test_a_vector_wrapper_does_not_ignore_it(envs):
    with pytest.raises(TypeError, match="out"):
        gymnasium.wrappers.vector.ClipReward(envs, 0, 1).step([GO] * 3, out=np.zeros((3, 1), "f4"))
