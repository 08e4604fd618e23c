"""Vector envs as shards equal the same shards in process, through faults and on listed farms."""

import subprocess
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from envs.sharded import CRASH, Telling, breakouts, cartpoles, pooled_cartpoles, walks
from gymnasium.vector import AutoresetMode
from oracles import assert_same, assert_same_run
from support import built_plugin, built_program
from test_draining import drain

import envfarm
from envfarm import FarmVectorEnv, UsageError

ENTRY_POINT = {"vectorization_mode": "vector_entry_point"}


def sharded(make, sizes, *args, **options):
    return FarmVectorEnv.from_vectors([partial(make, size, *args) for size in sizes], **options)


def moves(*each):
    return {"move": np.array(each), "push": np.ones((len(each), 1), np.float32)}


def joined(results, shards):
    """For shards whose infos have the same keys."""
    first = results[0]
    if isinstance(first, tuple):
        return tuple(joined(parts, shards) for parts in zip(*results, strict=True))
    if not isinstance(first, dict):
        return np.concatenate(results)
    columns = {key: joined([each[key] for each in results], shards) for key in first}
    if "env_id" in columns:
        columns["env_id"] = np.arange(shards[-1].stop, dtype=np.int32)
    return columns


def assert_equals_shards(envs, local, steps, seed=5):
    pairs = list(zip(local, envs.shards, strict=True))
    resets = [each.reset(seed=seed and seed + rows.start) for each, rows in pairs]
    assert_same(envs.reset(seed=seed), joined(resets, envs.shards))
    envs.action_space.seed(0)
    ended = 0
    for _ in range(steps):
        actions = envs.action_space.sample()
        result = envs.step(actions)
        assert_same(result, joined([each.step(actions[rows]) for each, rows in pairs], envs.shards))
        ended += np.sum(result[2] | result[3])
    assert ended


def test_numpy_cartpoles_equal_the_same_shards_in_process():
    with sharded(cartpoles, [3, 200, 1]) as envs:
        assert envs.shards == (range(3), range(3, 203), range(203, 204))
        assert_equals_shards(envs, [cartpoles(3), cartpoles(200), cartpoles(1)], 60)
        envs.set_attr("gravity", [1.0] * 3 + [2.0] * 201)
        assert envs.get_attr("gravity") == (1.0,) * 3 + (2.0,) * 201
        with pytest.raises(UsageError, match="one gravity for all rows"):
            envs.set_attr("gravity", list(range(204)))
        with pytest.raises(UsageError, match="not a list of seeds"):
            envs.reset(seed=list(range(204)))
        with pytest.raises(UsageError, match=r"shard 0 .* takes no reset_mask"):
            envs.reset(options={"reset_mask": np.arange(204) == 1})
        with pytest.raises(UsageError, match="got 3 actions for 204"):
            envs.step(np.zeros(3, int))
        with pytest.raises(UsageError, match="a row for each of 204 envs"):
            envs.step(0)


def test_infos_are_joined_whether_or_not_their_layouts_are_equal():
    one, two = np.array([[1, 2]], np.int32), np.array([[3, 4], [5, 6]], np.int32)
    both = np.concatenate([one, two])
    first = {"a": one, "b": {"c": -one}}
    cases = [
        ({"a": two, "b": {"c": -two}}, {"a": both, "b": {"c": -both}}),
        ({"b": {"c": -two}, "a": two}, {"a": both, "b": {"c": -both}}),
        ({"a": np.float32(two), "b": {"c": -two}}, {"a": np.float64(both), "b": {"c": -both}}),
    ]
    with FarmVectorEnv.from_vectors([partial(Telling, 1, first), partial(Telling, 2, {})]) as envs:
        envs.reset(seed=0)

        def step_with(second):
            envs.set_attr("info", [first, second, second])
            return envs.step(np.zeros(3, int))[4]

        for second, expected in cases:
            assert_same(step_with(second), expected)
        ragged = step_with({"a": two[:, :1], "b": {"c": two}})["a"]
        assert [each.tolist() for each in ragged] == [[1, 2], [3], [5]]
        with pytest.raises(ValueError, match="an entry for each of its 2 rows"):
            step_with({"a": one, "b": {"c": two}})


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_sync_shards_equal_one_sync_vector_env(mode):
    with sharded(walks, [2, 1, 3], mode) as envs:
        oracle = walks(6, mode)
        assert envs.metadata["autoreset_mode"] == AutoresetMode(mode)
        assert envs.observation_space == oracle.observation_space
        assert assert_same_run(envs, oracle, 40) > 10
        for each in envs, oracle:
            each.set_attr("stride", [1, 2, 3, 4, 5, 6])
        assert envs.get_attr("stride") == oracle.get_attr("stride")
        assert envs.render() == oracle.render()
        assert_same_run(envs, oracle, 5, seed=9)


def test_masked_resets_and_seed_lists_without_autoreset():
    with sharded(walks, [2, 1, 3], "Disabled") as envs:
        oracle, seeds = walks(6, "Disabled"), [9, 4, 1, 7, 7, 0]
        assert_same(envs.reset(seed=seeds), oracle.reset(seed=seeds))
        for _ in range(30):
            actions = oracle.action_space.sample()
            assert_same(result := envs.step(actions), oracle.step(actions))
            if (mask := result[2] | result[3]).any():
                assert_same(*(each.reset(options={"reset_mask": mask}) for each in (envs, oracle)))

        envs.reset()
        assert envs.step(moves(0, 0, 0, CRASH, 0, 0))[3].tolist() == [False] * 3 + [True] * 3
        with pytest.raises(UsageError, match="all of its rows or none"):
            envs.reset(options={"reset_mask": np.arange(6) == 4})
        envs.reset(options={"reset_mask": np.arange(6) >= 3})
        assert envs.step(moves(*[0] * 6))[4]["clock"].tolist() == [2, 2, 2, 1, 1, 1]


def test_a_raised_fault_is_mended_by_a_reset():
    with sharded(walks, [2, 2], on_fault="raise") as envs:
        envs.reset(seed=0)
        with pytest.raises(envfarm.EnvFault, match="SIGKILL"):
            envs.step(moves(0, 0, CRASH, 0))
        assert_same_run(envs, walks(4), 5)


def test_ale_equals_the_same_shards_in_process():
    with sharded(breakouts, [2, 1]) as envs:
        assert_equals_shards(envs, [breakouts(2), breakouts(1)], 30)
        envs.send(np.zeros(3, int))
        assert envs.recv(env_ids=[2, 0, 1])[4]["env_id"].tolist() == [2, 0, 1]


def test_ale_marks_the_rows_that_have_a_final_observation():
    with FarmVectorEnv.from_vectors([partial(breakouts, 2, autoreset_mode="SameStep")] * 2) as envs:
        envs.reset(seed=0)
        envs.step(np.zeros(4, int))
        envs.reset(options={"reset_mask": np.arange(4) > 0})
        while not (step := envs.step(np.zeros(4, int)))[3].any():
            assert "final_obs" not in step[4]
        assert step[4]["_final_obs"].tolist() == step[3].tolist() != [True] * 4
        assert step[4]["final_obs"].shape == step[0].shape


@pytest.mark.filterwarnings("ignore:.*precision lowered")
@pytest.mark.envpool
def test_envpool_equals_the_same_shards_in_process():
    makers = [partial(pooled_cartpoles, 3, 0), partial(pooled_cartpoles, 2, 3)]
    with FarmVectorEnv.from_vectors(makers) as envs:
        assert_equals_shards(envs, [make() for make in makers], 60, seed=None)
        with pytest.warns(UserWarning, match="seeds are fixed"):
            envs.reset(seed=1)
    with pytest.warns(UserWarning, match="equal seeds"):
        FarmVectorEnv.from_vectors(makers[:1] * 2).close()
    with pytest.raises(ValueError, match="batch_size of 2"):
        FarmVectorEnv.from_vectors([partial(pooled_cartpoles, 4, 0, batch_size=2)])


def run_through_a_crash(**options):
    """The observations are large enough for a private farm's arena."""
    with sharded(walks, [3, 2], "NextStep", 600, **options) as envs:
        oracle = walks(2, width=600)
        envs.set_attr("stride", 2)
        oracle.set_attr("stride", 2)
        envs.reset(seed=0)
        oracle.reset(seed=3)

        def step(*first):
            result = envs.step(moves(*first, 0, 0))
            assert_same(result[0]["place"][3:], oracle.step(moves(0, 0))[0]["place"])
            return result

        before = step(0, 2, 0)
        observations, rewards, terminated, truncated, info = step(CRASH, 0, 0)
        assert_same(observations["place"][:3], before[0]["place"][:3])
        assert truncated.tolist() == [True, False, True, False, False]
        assert not terminated.any()
        assert not rewards[:3].any()
        assert info["_fault"].tolist() == (~info["_clock"]).tolist() == [True] * 3 + [False] * 2
        assert "SIGKILL" in info["fault"][0]

        observations, rewards, terminated, truncated, info = step(CRASH, 0, 0)
        assert info["_began"].tolist() == [True] * 3 + [False] * 2
        assert not (rewards[:3].any() or terminated.any() or truncated.any())
        assert envs.get_attr("stride") == (2,) * 5
        assert envs.fault_counts["faults"] == 1
        return observations, step(0, 0, 0)


def test_a_crash_costs_one_shard_its_episodes_repeatably(start_farm, tmp_path):
    key = tmp_path / "farm.key"
    subprocess.run([built_program("farm"), "keygen", key], check=True, capture_output=True)
    farms = [
        start_farm("--allow-code", "--key-file", key, "--capacity", 1).address for _ in range(2)
    ]
    assert_same(run_through_a_crash(), run_through_a_crash(farms=farms, key_file=key))


def test_a_crash_under_same_step_resets_at_once_and_may_use_a_spare():
    with FarmVectorEnv.from_vectors([partial(walks, 2, "SameStep")] * 2, spares=1) as envs:
        envs.reset(seed=0)
        before = envs.step(moves(0, 2, 0, 0))[0]
        observations, _, terminated, truncated, info = envs.step(moves(CRASH, 0, 2, 0))
        assert truncated.tolist() == info["_fault"].tolist() == [True, True, False, False]
        assert terminated.tolist() == [False, False, True, False]
        assert info["_final_obs"].tolist() == [True, True, True, False]
        assert_same(info["final_obs"][1]["place"], before["place"][1])
        assert observations["clock"][0].tolist() == [0, 0, 0, 2]
        assert envs.step(moves(0, 0, 0, 0))[4]["clock"].tolist() == [1, 1, 1, 3]


def test_whole_shards_are_sent_and_received_and_fill_out():
    with envfarm.make_vec("CartPole-v1", 6, num_shards=3, **ENTRY_POINT) as envs:
        local = [cartpoles(2) for _ in range(3)]
        envs.reset(seed=0)
        for index, each in enumerate(local):
            each.reset(seed=2 * index)
        out = np.zeros((6, 2, 4), np.float32)[:, 1]
        assert envs.step(np.ones(6, int), out=out)[0] is out
        assert_same(out, np.concatenate([each.step(np.ones(2, int))[0] for each in local]))

        envs.send(np.array([0, 1, 1, 1]), [4, 5, 0, 1])
        with pytest.raises(UsageError, match="whole number of equal shards"):
            envs.recv(3)
        with pytest.raises(UsageError, match="whole shards, not 6 rows, batch_size is 3"):
            envs.recv(6)
        with pytest.raises(UsageError, match="whole shards"):
            envs.send(np.zeros(1, int), [2])
        observations, *_, env_ids = envs.recv(env_ids=[4, 5], out=out[:2])
        assert env_ids.tolist() == [4, 5]
        assert_same(observations, local[2].step(np.array([0, 1]))[0])
        assert envs.recv(2)[5].tolist() == [0, 1]


def test_a_vector_entry_point_by_name_spreads_over_farms_and_stays_through_draining(start_farm):
    flags = "--env", "CartPole-v1", "--capacity", 4, "--recycle-steps", 5
    started = [start_farm(*flags) for _ in range(2)]
    farms = [farm.address for farm in started]
    with envfarm.make_vec("CartPole-v1", 8, farms=farms, **ENTRY_POINT) as envs:
        assert len(envs.farms) == 8
        drain(started[0])
        for _ in range(2):
            assert_equals_shards(envs, [cartpoles(2) for _ in range(4)], 40)
        assert set(envs.farms) == set(farms)
    with envfarm.make_vec("CartPole-v1", 2, farms=farms) as envs:
        assert assert_same_run(envs, gym.make_vec("CartPole-v1", 2, "sync"), 40)


@pytest.mark.parametrize("name", ["cartpole", "pendulum", "many"])
def test_shards_of_a_c_env_equal_its_single_envs(name):
    env = built_plugin(name) if name == "many" else name
    kwargs = {"env_kwargs": {"max_episode_steps": 9}}
    with (
        envfarm.make_vec(env, 6, num_shards=2, **ENTRY_POINT, **kwargs) as envs,
        envfarm.make_vec(env, 6, **kwargs) as singles,
    ):
        assert assert_same_run(envs, singles, 40) > 10
        assert_same(*(each.reset(seed=[5, 4, None, 2, 1, 0]) for each in (envs, singles)))


def test_a_plugin_steps_a_shard_with_one_call_and_its_failures_name_the_row(start_farm):
    farm = start_farm("--env", f"many={built_plugin('many')}", "--capacity", 2)
    options = {"farms": [farm.address], "env_kwargs": {"tells_count": True}, **ENTRY_POINT}
    with envfarm.make_vec("many", 6, num_shards=2, **options) as envs:
        with pytest.raises(UsageError, match="must be reset"):
            envs.step(np.zeros(6, int))
        envs.reset(seed=0)
        assert envs.step(np.zeros(6, int))[4]["count"].tolist() == [3] * 6
        with pytest.raises(UsageError, match="row 1: action 7 is outside"):
            envs.step(np.array([0, 7, 0, 0, 0, 0]))
        envs.reset(seed=0)
        *_, truncated, info = envs.step(np.array([0, 0, 0, 0, 0, 2]))
        assert truncated.tolist() == [False] * 3 + [True] * 3
        assert "row 2: fell off" in info["fault"][3]
        assert envs.step(np.zeros(6, int))[4]["_count"].tolist() == [True] * 3 + [False] * 3


@pytest.mark.parametrize(
    ("makers", "options", "problem"),
    [
        ([partial(walks, 2)], {"on_fault": "replay"}, "cannot have on_fault"),
        ([partial(walks, 2)], {"recycle_steps": 9}, "cannot have recycle_episodes, recycle_steps"),
        ([partial(walks, 2)], {"envs_per_worker": "auto"}, "cannot have envs_per_worker"),
        ([partial(walks, 2), partial(walks, 3)], {"spares": 1}, "spares need one factory"),
        ([partial(walks, 2), partial(cartpoles, 2)], {}, "differ in their single"),
        ([partial(walks, 2), partial(walks, 2, "SameStep")], {}, "differ in their autoreset"),
        ([partial(gym.make, "CartPole-v1")], {}, "not a vector env"),
    ],
)
def test_what_a_shard_cannot_do_is_refused_by_name(makers, options, problem):
    with pytest.raises((envfarm.FarmError, TypeError), match=problem):
        FarmVectorEnv.from_vectors(makers, **options)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"num_shards": 3}, "must divide"),
        ({"wrappers": [gym.wrappers.FlattenObservation]}, "no single envs for wrappers"),
        ({"autoreset_mode": "SameStep", "num_shards": 1}, "reset themselves"),
    ],
)
def test_make_vec_refuses_what_an_entry_point_lacks(options, problem):
    with pytest.raises(UsageError, match=problem):
        envfarm.make_vec("CartPole-v1", 4, **ENTRY_POINT, **options)
