"""What a rebuilt env has kept, where its record is awkward or faults come in a row."""

import functools

import pytest
from envs import fickle, replayed
from gymnasium.vector import AutoresetMode
from oracles import assert_same
from test_replay import kill

import envfarm


def kill_first(envs):
    kill(envs.call("pid")[0])


@pytest.mark.parametrize("refuses", [True, False], ids=["refused", "astray"])
def test_a_replay_that_fails_part_way_leaves_the_env_as_truncate_would(refuses):
    def play(on_fault):
        factories = [functools.partial(fickle.LevelledWalk, refuses)]
        with envfarm.FarmVectorEnv(factories, on_fault=on_fault, checkpoint_steps=2) as envs:
            for _ in range(5):
                envs.reset(seed=0)
            for _ in range(4):
                envs.step([1])
            envs.set_attr("gain", 9.0)
            kill_first(envs)
            results = [envs.step([1])[:4] for _ in range(4)]
            assert results[0][3].all()
            assert (envs.get_attr("gain"), envs.get_attr("level")) == ((9.0,), (5,))
            assert envs.fault_counts["fallbacks"] == (on_fault == "replay")
            return results

    assert_same(play("replay"), play("truncate"))


@pytest.fixture(scope="module")
def small_farm(start_module_farm):
    offer = "--factory", "walk=envs.fickle:MuteWalk"
    return start_module_farm(*offer, "--max-message", "64K", "--capacity", 2)


@pytest.mark.parametrize("kind", [fickle.UNSENDABLE, fickle.OVERSIZED], ids=["lock", "oversized"])
@pytest.mark.parametrize("operation", ["call", "step"])
def test_an_operation_whose_result_could_not_travel_is_replayed(small_farm, operation, kind):
    oracle = fickle.MuteWalk()
    oracle.reset(seed=0)
    with envfarm.Farmer([small_farm.address]) as farmer:
        env = farmer.acquire("walk", on_fault="replay")
        env.reset(seed=0)
        with pytest.raises(envfarm.FarmError):
            env.call("set_gain", 7.0, kind) if operation == "call" else env.step(kind)
        oracle.set_gain(7.0, kind) if operation == "call" else oracle.step(kind)
        kill(env.call("pid"))
        assert_same(env.step(1)[0], oracle.step(1)[0])
        assert env.fault_counts == {"faults": 1, "replays": 1, "fallbacks": 0, "moves": 0}


@pytest.mark.parametrize("mode", AutoresetMode, ids=lambda mode: mode.name)
def test_faults_in_a_row_and_an_unseeded_reset_after_one_are_repeatable(mode):
    with envfarm.FarmVectorEnv([replayed.Walk] * 2, autoreset_mode=mode) as envs:
        # The twins have the same seed, and each of their replacements has fresh entropy.
        starts = [envs.reset(seed=[0, 0])[0]]
        for resets in False, False, True, True:
            envs.step([1, 1])
            observations = envs.step([replayed.POISON] * 2)[0]
            if resets or mode == AutoresetMode.DISABLED:
                observations = envs.reset()[0]
            elif mode == AutoresetMode.NEXT_STEP:
                observations = envs.step([1, 1])[0]
            starts.append(observations)
        for pid in envs.call("pid"):
            kill(pid)
        starts.append(envs.reset()[0])
    places = [start[:, 1].tolist() for start in starts]
    assert all(first == second for first, second in places), places
    assert len({first for first, _ in places}) == len(places)
