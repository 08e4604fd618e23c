"""The built-in envs against Gymnasium's, step by step, through a real farm."""

import gymnasium
import numpy as np
import pytest

import envfarm

ORIGINALS = {"cartpole": "CartPole-v1", "pendulum": "Pendulum-v1"}


@pytest.fixture(scope="module")
def farmer(start_module_farm):
    farm = start_module_farm("--env", "cartpole", "--env", "pendulum", "--capacity", 2)
    with envfarm.Farmer([farm.address]) as farmer:
        yield farmer


@pytest.fixture
def make_pair(farmer):
    leased = []

    def make(name, **kwargs):
        leased.append(farmer.acquire(name, env_kwargs=kwargs))
        return leased[-1], gymnasium.make(ORIGINALS[name], **kwargs)

    yield make
    for env in leased:
        env.close()


def assert_same(ours, theirs):
    """To the last bits: NumPy may bring its own sine, which differs there from the C library's."""
    assert ours[0].dtype == theirs[0].dtype
    np.testing.assert_allclose(ours[0], theirs[0], rtol=2e-7, atol=1e-12)
    np.testing.assert_allclose(ours[1:-1], theirs[1:-1], rtol=1e-9)
    assert ours[-1] == theirs[-1]


def play_alike(ours, theirs, policy, observation=None):
    """Returns the episode's length, and whether it terminated."""
    for length in range(1, 1001):
        action = policy(observation)
        result = theirs.step(action)
        assert_same(ours.step(action), result)
        observation, _, terminated, truncated, _ = result
        if terminated or truncated:
            return length, terminated
    return None


def start_alike(ours, theirs, state):
    theirs.reset()
    theirs.unwrapped.state = np.array(state, dtype=np.float64)
    return ours.reset(options={"state": state})[0]


@pytest.mark.parametrize("name", ORIGINALS)
def test_the_spaces_are_gymnasiums(make_pair, name):
    ours, theirs = make_pair(name)
    assert ours.observation_space == theirs.observation_space
    assert ours.action_space == theirs.action_space
    np.testing.assert_array_equal(ours.observation_space.high, theirs.observation_space.high)


@pytest.mark.parametrize("name", ORIGINALS)
@pytest.mark.parametrize("seed", [0, 42, 2**32 + 1, 2**64 - 1])
def test_a_seed_gives_gymnasiums_episodes(make_pair, name, seed):
    ours, theirs = make_pair(name)
    theirs.action_space.seed(seed)
    for episode_seed in seed, None:
        assert_same(ours.reset(seed=episode_seed), theirs.reset(seed=episode_seed))
        assert play_alike(ours, theirs, lambda _: theirs.action_space.sample())


@pytest.mark.parametrize(
    ("name", "options"),
    [("cartpole", {"low": 0.1, "high": 0.2}), ("pendulum", {"x_init": 0.5, "y_init": 3})],
)
def test_gymnasiums_reset_options_work(make_pair, name, options):
    ours, theirs = make_pair(name)
    assert_same(ours.reset(seed=1, options=options), theirs.reset(seed=1, options=options))


@pytest.mark.parametrize("form", [list, tuple, np.array])
def test_a_state_may_be_any_sequence(make_pair, form):
    observation = start_alike(*make_pair("cartpole"), form([1, 0.5, 0.125, -2]))
    assert observation.tolist() == [1, 0.5, 0.125, -2]


@pytest.mark.filterwarnings("ignore:.*already returned terminated")
@pytest.mark.parametrize(
    "state", [[2.3, 2, 0, 0], [-2.3, -2, 0, 0], [0, 0, 0.2, 1], [0, 0, -0.2, -1]]
)
def test_cartpole_ends_at_each_limit_and_then_earns_nothing(make_pair, state):
    ours, theirs = make_pair("cartpole")
    start_alike(ours, theirs, state)
    assert play_alike(ours, theirs, lambda _: 1)[1]
    result = ours.step(1)
    assert_same(result, theirs.step(1))
    assert result[1] == 0


@pytest.mark.parametrize(("kwargs", "length"), [({}, 500), ({"max_episode_steps": 7}, 7)])
def test_a_balanced_cartpole_is_truncated_at_the_limit(make_pair, kwargs, length):
    ours, theirs = make_pair("cartpole", **kwargs)
    first = start_alike(ours, theirs, [0.01, 0, 0.02, 0])
    outcome = play_alike(ours, theirs, lambda seen: int(seen @ [0.1, 0.3, 3, 1] > 0), first)
    assert outcome == (length, False)


@pytest.mark.parametrize("kwargs", [{}, {"g": 3.7}])
@pytest.mark.parametrize("state", [[0, 0], [np.pi, 0], [-20, -7.9], [20, 7.9]])
def test_pendulum_clips_torque_and_speed_as_gymnasiums_does(make_pair, kwargs, state):
    ours, theirs = make_pair("pendulum", **kwargs)
    start_alike(ours, theirs, state)
    random = np.random.default_rng(0)
    outcome = play_alike(ours, theirs, lambda _: random.uniform(-3, 4, 1).astype(np.float32))
    assert outcome == (200, False)


def test_a_step_limit_of_minus_one_is_no_limit(make_pair):
    ours, theirs = make_pair("pendulum", max_episode_steps=-1)
    start_alike(ours, theirs, [3, 0])
    assert play_alike(ours, theirs, lambda _: np.zeros(1, np.float32)) is None
