"""A farmer against farms that send nonsense."""

import contextlib
import pickle

import msgpack
import numpy as np
import pytest
from dialogue import IDLE, MockFarm, Raw, Refused, Telltale, probe

import envfarm

GARBAGE = {
    "http": Raw(b"HTTP/1.1 400 Bad Request\r\n\r\n"),
    "not rpc": Raw(msgpack.packb([1, 2, 3])),
    "bad byte": Raw(b"\x94\x01\x01\xc1"),
    "huge": Raw(b"\x94\x01\x01\xc0\xc6\xff\xff\xff\xff"),
    "deep": Raw(b"\x91" * 100),
}


def cases(*methods, **own):
    listed = [(method, name, answer) for method in methods for name, answer in GARBAGE.items()]
    listed += [(method, *case) for method, answers in own.items() for case in answers.items()]
    return [
        pytest.param({method: answer}, id=f"{method}: {name}") for method, name, answer in listed
    ]


AT_ACQUIRE = cases(
    "hello",
    "reserve",
    "commit",
    hello={
        "nil": None,
        "no boot id": {"version": 1},
        "no limit": {**MockFarm.GREETING, "max_message": 2**60},
    },
    reserve={"text": "yes", "odd error": Refused([7, {}])},
    commit={
        "nil": None,
        "short id": [["a"]],
        "too many": [["a" * 32] * 3],
        "flat": ["a" * 32],
    },
    inspect={
        "nil": None,
        "no spaces": {"observation_space": 1, "action_space": []},
        "vast": {
            **MockFarm.DESCRIPTION,
            "observation_space": {**MockFarm.BOX, "shape": [2**31] * 4},
        },
    },
)


@pytest.fixture
def mocked():
    """`mocked(**answers)` gives a MockFarm, with a `farmer` that lists only it."""
    with contextlib.ExitStack() as cleanup:

        def start(**answers):
            mock = cleanup.enter_context(MockFarm(**answers))
            mock.farmer = cleanup.enter_context(envfarm.Farmer([mock.address]))
            return mock

        yield start


def test_the_mock_is_sound_until_told_otherwise(mocked):
    env = mocked().farmer.acquire("any")
    env.reset()
    assert list(env.step(IDLE)[0]) == [0, 0]


@pytest.mark.parametrize("answers", AT_ACQUIRE)
def test_nonsense_fails_an_acquire_with_the_farms_name(mocked, answers):
    mock = mocked(**answers)
    nonsense = "no sense|not MessagePack-RPC|not a farm's|without a message|space is malformed"
    with pytest.raises(envfarm.FarmError, match=f"{mock.address}: .*({nonsense})"):
        mock.farmer.acquire("any", timeout=0)


@pytest.mark.parametrize("answers", AT_ACQUIRE)
def test_a_farm_that_sends_nonsense_is_passed_over(sound_farm, answers):
    with MockFarm(**answers) as mock:
        farms = [mock.address, sound_farm.address]
        with envfarm.make_vec("probe", 2, farms=farms) as envs:
            assert envs.farms == (sound_farm.address,) * 2


@pytest.fixture(scope="module")
def sound_farm(start_module_farm):
    return start_module_farm("--env", probe(), "--capacity", 8)


def test_a_farm_of_another_version_is_named(mocked):
    with pytest.raises(envfarm.FarmError, match="speaks protocol 2, not 1"):
        mocked(hello={"version": 2}).farmer.acquire("any")


def answer_steps_with(answer):
    def run(items):
        sound = {"inspect": MockFarm.DESCRIPTION, "reset": MockFarm.TRANSITION}.get(items[0][2])
        return [[0, False, sound]] * len(items) if sound else answer

    return run


AGAIN = ["ask_again", "the reply is full"]
AT_RUN = {
    **GARBAGE,
    "nil": None,
    "no outcomes": [],
    "short outcome": [[0, False]],
    "no transition": [[0, False, "fine"]],
    "no info": [[0, False, [bytes(16), 0.0, False, False, 3]]],
    "unknown status": [[99, False, None]],
    "always again": [[15, False, AGAIN]],
    "all of it again": Refused(AGAIN),
}


@pytest.mark.parametrize("name", AT_RUN)
def test_nonsense_fails_a_step(mocked, name):
    mock = mocked(run=answer_steps_with(AT_RUN[name]))
    env = mock.farmer.acquire("any")
    env.reset()
    with pytest.raises(envfarm.FarmError, match=mock.address):
        env.step(IDLE)


def test_an_observation_of_the_wrong_size_is_not_read(mocked):
    farmer = mocked(reset=[bytes(15), 0.0, False, False, {}]).farmer
    with pytest.raises(ValueError, match="15 bytes where the space has 16"):
        farmer.acquire("any").reset()
    with pytest.raises(ValueError, match="15 bytes"):
        envfarm.make_vec("any", 2, farms=farmer).reset()


def test_a_farms_words_cannot_drive_the_terminal(mocked):
    with pytest.raises(envfarm.AccessDenied) as caught:
        mocked(reserve=Refused(["denied", "\x1b[2Jno"])).farmer.acquire("any")
    assert "\x1b" not in str(caught.value) and "[2Jno" in str(caught.value)


def pickled_answers(place, pickled):
    error = ["env_error", "raised", {"type": "E", "message": "raised", "pickle": pickled}]
    return {
        "description": {"inspect": {**MockFarm.DESCRIPTION, "metadata": {"x": pickled}}},
        "observation": {"step": [pickled, 0.0, False, False, {}]},
        "info": {"step": [bytes(16), 0.0, False, False, {"x": pickled}]},
        "info key": {"step": [bytes(16), 0.0, False, False, {pickled: 1}]},
        "error": {"step": Refused(error)},
        "call": {"call": pickled},
    }[place]


def use(envs, action):
    with envs:
        envs.reset()
        envs.step(action)
        envs.call("anything")


@pytest.mark.parametrize("vector", [False, True])
@pytest.mark.parametrize(
    "place", ["description", "observation", "info", "info key", "error", "call"]
)
def test_a_pickle_from_a_farm_that_was_sent_no_code_is_not_opened(mocked, tmp_path, place, vector):
    pickled = msgpack.ExtType(6, pickle.dumps(Telltale(tmp_path / "opened")))
    farmer = mocked(**pickled_answers(place, pickled)).farmer
    with pytest.raises((envfarm.FarmError, ValueError), match="pickle|raised|observation"):
        if vector:
            use(envfarm.make_vec("any", 1, farms=farmer), np.zeros((1, 2)))
        else:
            use(farmer.acquire("any"), IDLE)
    assert not (tmp_path / "opened").exists()


def test_a_pickle_from_a_farm_that_was_sent_code_is_opened(tmp_path):
    pickled = msgpack.ExtType(6, pickle.dumps(Telltale(tmp_path / "opened")))
    with MockFarm(call=pickled) as mock:
        use(envfarm.FarmVectorEnv([dict], farms=[mock.address]), np.zeros((1, 2)))
    assert (tmp_path / "opened").exists()
