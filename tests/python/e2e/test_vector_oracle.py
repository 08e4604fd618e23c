"""FarmVectorEnv and make_vec against SyncVectorEnv."""

import collections
import copy
import functools

import gymnasium
import numpy as np
import pytest
from envs.scripted import Puppet, Shapeshifter
from gymnasium import spaces, wrappers
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from oracles import assert_same, assert_same_run

import envfarm

oldest = pytest.mark.oldest_gymnasium


@pytest.fixture(scope="module")
def farms(start_module_farm):
    offer = "--factory", "shapes=envs.scripted:Shapeshifter", "--capacity", 12
    return [start_module_farm(*offer).address for _ in range(2)]


@pytest.mark.slow
def test_half_cheetah_on_two_farms_equals_sync_for_2500_steps(start_farm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo may write a log there.
    offer = "--env", "HalfCheetah-v5", "--capacity", 4
    farms = [start_farm(*offer, cwd=tmp_path).address for _ in range(2)]
    oracle = gymnasium.make_vec("HalfCheetah-v5", 8, vectorization_mode="sync")
    with envfarm.make_vec("HalfCheetah-v5", 8, farms=farms, envs_per_worker="auto") as envs:
        assert collections.Counter(envs.farms) == dict.fromkeys(farms, 4)
        assert assert_same_run(envs, oracle, 2500) == 16


def play_at_random(envs, oracle, rng):
    for name in "observation_space", "action_space":
        assert getattr(envs, name) == getattr(oracle, name)
        assert getattr(envs, f"single_{name}") == getattr(oracle, f"single_{name}")
    assert envs.metadata["autoreset_mode"] is oracle.autoreset_mode
    count = envs.num_envs
    seeds = [int(seed) for seed in rng.integers(1000, size=count)]
    assert_same(envs.reset(seed=seeds), oracle.reset(seed=seeds))

    kept = []
    oracle.action_space.seed(seeds[0])
    for step in range(25):
        actions = oracle.action_space.sample()
        result = envs.step(actions)
        assert_same(result, oracle.step(actions), f"step {step}")
        kept.append((result, copy.deepcopy(result)))

        mask = rng.random(count) < 0.1
        if oracle.autoreset_mode is AutoresetMode.DISABLED:
            mask |= result[2] | result[3]
        if mask.any():
            seed = [None, step, [None, *seeds[1:]]][rng.integers(3)]
            options = {"reset_mask": mask, "level": (step, np.float32(2))}
            ours = envs.reset(seed=seed, options=options)
            assert_same(ours, oracle.reset(seed=seed, options=options), f"reset {step}")
    for result, snapshot in kept:
        assert_same(result, snapshot)


@oldest
@pytest.mark.parametrize("case", range(30))
def test_random_spaces_infos_modes_and_placements_equal_sync(farms, case):
    rng = np.random.default_rng([1, case])
    count, mode = int(rng.integers(1, 6)), list(AutoresetMode)[rng.integers(3)]
    options = {"envs_per_worker": [1, 2, "auto"][rng.integers(3)], "autoreset_mode": mode}
    factories = [functools.partial(Shapeshifter, case)] * count
    if case % 10 == 9:
        envs = envfarm.FarmVectorEnv(factories, **options)
    else:
        listed = farms[: rng.integers(1, 3)]
        envs = envfarm.make_vec("shapes", count, farms=listed, env_kwargs={"case": case}, **options)
    with envs:
        play_at_random(envs, SyncVectorEnv(factories, autoreset_mode=mode), rng)


@oldest
def test_actions_arrive_as_iterating_gives_them_whatever_their_array_is_like():
    def make():
        env = Shapeshifter()
        env.action_space = spaces.Box(-9, 9, (2,), np.float32)
        return env

    grid = np.arange(12.0).reshape(3, 4)
    oracle = SyncVectorEnv([make] * 3)
    with envfarm.FarmVectorEnv([make] * 3, envs_per_worker=3) as envs:
        assert_same(envs.reset(seed=5), oracle.reset(seed=5))
        for actions in (
            grid[:, ::2],
            np.asfortranarray(grid[:, :2], np.float16),
            grid[::-1, :2].astype(np.int8),
            grid[:, :2].tolist(),
            list(grid[:, :2]),
        ) * 3:
            assert_same(envs.step(actions), oracle.step(actions))


@oldest
def test_custom_spaces_and_any_object_in_infos_travel_to_a_private_farm():
    class Words(gymnasium.Space):
        def sample(self):
            return frozenset(self.np_random.choice(["a", "b", "c"], 2).tolist())

        def __eq__(self, other):
            return isinstance(other, Words)

    class Talker(gymnasium.Env):
        observation_space, action_space = Words(), Words()

        def reset(self, *, seed=None, options=None):
            return frozenset(), {"sorted": collections.OrderedDict(a=seed, b={"c": 0.5})}

        def step(self, action):
            return action, 0.0, False, False, {"range": range(len(action))}

    with envfarm.FarmVectorEnv([Talker] * 2) as envs:
        assert_same_run(envs, SyncVectorEnv([Talker] * 2), 5)


@oldest
def test_vector_wrappers_and_env_wrappers_work_as_on_sync():
    def wrap(envs):
        envs = wrappers.vector.ClipAction(envs)
        envs = wrappers.vector.NormalizeReward(wrappers.vector.NormalizeObservation(envs))
        return wrappers.vector.FlattenObservation(envs)

    inner = [wrappers.TimeAwareObservation, lambda env: wrappers.ClipReward(env, -3, 0)]
    kwargs = {"g": 4.0, "max_episode_steps": 20}
    oracle = gymnasium.make_vec("Pendulum-v1", 3, "sync", wrappers=inner, **kwargs)
    with envfarm.make_vec("Pendulum-v1", 3, wrappers=inner, env_kwargs=kwargs) as envs:
        assert (envs.spec.id, envs.spec.max_episode_steps) == ("Pendulum-v1", 20)
        wrapped = wrap(envs), wrap(oracle)  # Kept: old Gymnasiums close an env with its wrapper.
        assert assert_same_run(*wrapped, 50) == 6
        assert_same(envs.np_random_seed, oracle.np_random_seed)
        states = [[rng.bit_generator.state for rng in each.np_random] for each in (envs, oracle)]
        assert_same(*states)

        counted = wrappers.vector.RecordEpisodeStatistics(envs)
        counted.reset(seed=0)
        infos = [counted.step(envs.action_space.sample())[4] for _ in range(20)]
        assert infos[-1]["episode"]["l"].tolist() == [20] * 3


@oldest
def test_differing_observation_spaces_need_their_mode():
    def make(high):
        env = Puppet()
        env.observation_space = spaces.Box(0, high, (1,), np.float32)
        return env

    factories = [functools.partial(make, high) for high in (10, 20)]
    with pytest.raises(RuntimeError, match="observation spaces differ: env 1"):
        envfarm.FarmVectorEnv(factories)
    with envfarm.FarmVectorEnv(factories, observation_mode="different") as envs:
        oracle = SyncVectorEnv(factories, observation_mode="different")
        assert envs.observation_space == oracle.observation_space
        assert_same(envs.reset(seed=0), oracle.reset(seed=0))


def test_spaces_that_a_factory_seeded_sample_as_under_sync():
    def make(seed):
        env = Shapeshifter()
        env.action_space = spaces.Dict(turn=spaces.Discrete(99), push=spaces.Box(0, 1, (2,)))
        env.observation_space = spaces.Box(0, 1, (3,))
        env.action_space.seed(seed)
        env.observation_space.seed(seed + 10)
        return env

    factories = [functools.partial(make, seed) for seed in (3, 4)]
    oracle = SyncVectorEnv(factories)
    with envfarm.FarmVectorEnv(factories, envs_per_worker=2) as envs:
        for role in ["action", "observation"] * 2:
            for name in f"{role}_space", f"single_{role}_space":
                assert_same(getattr(envs, name).sample(), getattr(oracle, name).sample(), name)
