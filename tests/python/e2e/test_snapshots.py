"""snapshot(), restore() and state_dict(): an env goes on from a saved point, or says it cannot."""

import functools
import io
import os
import pickle
import signal
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from envs import replayed
from gymnasium.vector import AutoresetMode
from oracles import assert_same
from support import TESTS, is_alive, wait_until

import envfarm
from envfarm import Snapshot, UsageError


@pytest.fixture(scope="module")
def farmer():
    with envfarm.Farmer.local(capacity=8) as farmer:
        yield farmer


def play(env, actions):
    """Steps through episodes' ends, with unseeded resets."""
    results = []
    for action in actions:
        results.append(env.step(action))
        if results[-1][2] or results[-1][3]:
            results.append(env.reset())
    return results


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not is_alive(pid))


def walks(count, kind=replayed.Walk, **options):
    return closing(envfarm.FarmVectorEnv([kind] * count, snapshots=True, **options))


@pytest.mark.parametrize("kind", [replayed.Walk, replayed.SavingWalk])
def test_a_snapshot_is_restored_as_often_as_wanted_with_its_calls_and_attributes(farmer, kind):
    with farmer.acquire(kind, snapshots=True, checkpoint_steps=2) as env:
        env.reset(options={"shift": 5})
        env.set_attr("gain", 3.0)
        env.call("jump", 7)
        last = play(env, [1, 2, 3, 4, 5])[-1]
        snapshot = env.snapshot()
        expected = play(env, [2] * 30)
        for _ in range(2):
            env.set_attr("length", 3)
            assert_same(env.restore(snapshot), (last[0], last[4]))
            assert env.snapshot() == snapshot
            assert_same(play(env, [2] * 30), expected)
        with farmer.acquire(kind) as other:
            other.restore(pickle.loads(pickle.dumps(snapshot)))
            assert_same(play(other, [2] * 30), expected)


@pytest.mark.parametrize("env_id", ["pendulum", replayed.Walk], ids=["C", "Python"])
def test_a_seed_moves_the_generators_and_later_snapshots_keep_that(farmer, env_id):
    with farmer.acquire(env_id, snapshots=True) as env:
        actions = [np.zeros(1, np.float32) if env_id == "pendulum" else 1] * 3
        first = env.reset(seed=0)
        snapshot = env.snapshot()

        def future(snapshot, seed=None):
            assert_same(env.restore(snapshot, seed=seed), first)
            return env.snapshot(), str([play(env, actions), env.reset()])

        kept, one, two = future(snapshot), future(snapshot, 1), future(snapshot, 2)
        assert len({kept[1], one[1], two[1]}) == 3
        assert future(snapshot, 1) == one
        assert future(one[0]) == one


def test_a_damaged_snapshot_is_refused_wherever_the_damage_is(farmer):
    with farmer.acquire("cartpole", snapshots=True) as env:
        env.reset(seed=0)
        env.step(0)
        data = bytes(env.snapshot())
    assert bytes(Snapshot.from_bytes(bytearray(data))) == data
    for at in range(len(data)):
        for damaged in data[:at], data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]:
            with pytest.raises(UsageError, match="damaged|not an envfarm snapshot|format 5"):
                Snapshot.from_bytes(damaged)
    with pytest.raises(UsageError, match="damaged"):
        Snapshot.from_bytes(data + b"\n")


def test_a_snapshot_of_another_env_is_refused_and_the_target_goes_on(farmer, caplog):
    def pendulum(**kwargs):
        env = farmer.acquire(functools.partial(gym.make, "Pendulum-v1", **kwargs), snapshots=True)
        env.reset(seed=0)
        return env

    push = [np.ones(1, np.float32)] * 3
    with pendulum() as target, pendulum(max_episode_steps=9) as short, pendulum(g=2.0) as light:
        with pytest.raises(UsageError, match=r"another env.*TimeLimit\(9\).*TimeLimit\(200\)"):
            target.restore(short.snapshot())
        with farmer.acquire("cartpole", snapshots=True) as cartpole:
            cartpole.reset()
            with pytest.raises(UsageError, match="another env, with other .* spaces"):
                target.restore(cartpole.snapshot())
        play(light, push)
        with pytest.raises(UsageError, match="could not be restored: its steps gave other results"):
            target.restore(light.snapshot())
        assert "was made with other arguments" in caplog.text
        with pytest.raises(TypeError, match="Snapshot.from_bytes"):
            target.restore(bytes(short.snapshot()))
        assert_same(play(target, push), play(short, push))


def test_an_env_that_cannot_be_verified_keeps_its_own_instance():
    with walks(2, functools.partial(replayed.Walk, clock=True)) as envs:
        envs.reset(seed=0)
        pids = envs.call("pid")
        with pytest.raises(UsageError, match="env 1: .*not deterministic"):
            envs.restore(envs.snapshot(0), env_ids=[1])
        assert envs.call("pid") == pids
        assert not envs.step(np.array([1, 1]))[3].any()


def test_a_full_farm_makes_room_and_a_failure_then_replays_or_cuts_the_episode(start_farm):
    farm = start_farm("--factory", "walk=envs.replayed:Walk", "--capacity", 1)
    with envfarm.Farmer([farm.address]) as farmer:
        with farmer.acquire("walk", env_kwargs={"clock": True}, snapshots=True) as env:
            env.reset()
            unverifiable = env.snapshot()
            with pytest.raises(UsageError, match="other results"):
                env.restore(unverifiable)
            *_, truncated, info = env.step(1)
            assert truncated and "made room for a snapshot" in info["fault"]
            env.reset()
            assert not env.step(1)[3]
        with farmer.acquire("walk", snapshots=True) as env:
            env.reset(seed=1)
            snapshot = env.snapshot()
            expected = play(env, [1, 2])
            env.restore(snapshot)
            with pytest.raises(UsageError, match="other results"):
                env.restore(unverifiable)
            assert_same(play(env, [1, 2]), expected)


def test_a_snapshot_brings_back_a_handle_whose_worker_has_died(farmer):
    with farmer.acquire(replayed.Walk, snapshots=True) as env:
        env.reset()
        snapshot = env.snapshot()
        expected = play(env, [1])
        with pytest.raises(envfarm.EnvFault):
            env.step(replayed.POISON)
        with pytest.raises(envfarm.LeaseEnded, match="no state to save"):
            env.snapshot()
        env.restore(snapshot)
        assert_same(play(env, [1]), expected)


def test_each_reason_for_having_no_snapshot_is_named(farmer):
    with farmer.acquire("cartpole") as env, pytest.raises(UsageError, match="snapshots=True"):
        env.snapshot()
    with walks(2, functools.partial(replayed.Walk, length=0), replay_limit="1K") as envs:
        with pytest.raises(UsageError, match="env 1: it has no episode .* reset it"):
            envs.snapshot(1)
        envs.reset()
        envs.step_async(np.array([1, 1]))
        with pytest.raises(UsageError, match="step must be waited for"):
            envs.state_dict()
        envs.step_wait()
        with pytest.raises(UsageError, match="of 1 envs, and there are 2"):
            envs.load_state_dict({**envs.state_dict(), "snapshots": [b""]})
        for _ in range(100):
            envs.step(np.array([1, 1]))
        with pytest.raises(UsageError, match="replay_limit"):
            envs.state_dict()
    shards = envfarm.make_vec("cartpole", 4, vectorization_mode="vector_entry_point")
    with closing(shards), pytest.raises(UsageError, match="in shards has no snapshots"):
        shards.state_dict()


def test_one_envs_snapshot_goes_to_others_and_is_replayed_after_a_kill():
    with walks(4, on_fault="replay", envs_per_worker=2) as envs:
        envs.reset(seed=0)
        before = envs.step(np.array([1, 2, 3, 4]))[0]
        observations, _ = envs.restore(envs.snapshot(0), env_ids=[1, 2])
        assert_same(observations, before[[0, 0, 0, 3]])
        kill(envs.call("pid")[1])
        for _ in range(30):
            observations = envs.step(np.ones(4, int))[0]
            assert len({row.tobytes() for row in observations[:3]}) == 1
        assert envs.fault_counts["replays"] and not envs.fault_counts["fallbacks"]


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP], ids=str)
@pytest.mark.parametrize("steps", [12, 17], ids=["at-an-end", "half-played"])
def test_a_state_dict_loads_on_a_listed_farm_with_other_packing(start_farm, mode, steps):
    def run(envs, count):
        return [envs.step(envs.action_space.sample() % 9) for _ in range(count)]

    with walks(3, replayed.normalised_walk, autoreset_mode=mode) as envs:
        envs.reset()
        last = run(envs, steps)[-1]
        state = envs.state_dict()
        expected = run(envs, 30)
    farms = [start_farm("--factory", "walk=envs.replayed:normalised_walk", "--capacity", 3).address]
    envs = envfarm.make_vec("walk", 3, autoreset_mode=mode, farms=farms, envs_per_worker=3)
    with closing(envs):
        for _ in range(2):
            assert_same(envs.load_state_dict(state), (last[0], {}))
            assert_same(run(envs, 30), expected)


def test_a_state_dict_that_lacks_a_key_is_refused():
    with walks(1, context="inline") as envs:
        envs.reset(seed=0)
        state = envs.state_dict()
        del state["space_generators"]
        with pytest.raises(UsageError, match="it has no space_generators"):
            envs.load_state_dict(state)


def test_a_state_dict_from_just_after_a_fault_goes_on_as_the_run_does():
    with walks(2) as envs, walks(2) as resumed:
        envs.reset(seed=0)
        assert envs.step(np.array([1, replayed.POISON]))[3].tolist() == [False, True]
        resumed.load_state_dict(envs.state_dict())
        for _ in range(3):
            assert_same(resumed.step(np.array([1, 1])), envs.step(np.array([1, 1])))


def test_an_sb3_state_goes_through_a_weights_only_checkpoint():
    import torch

    from envfarm.sb3 import FarmVecEnv

    def run(envs):
        return [envs.step(np.array([1, 2])) for _ in range(17)]

    file = io.BytesIO()
    with closing(FarmVecEnv([replayed.normalised_walk] * 2, snapshots=True)) as envs:
        envs.reset()
        last = run(envs)[-1]
        torch.save({"envs": envs.state_dict()}, file)
        expected = run(envs)
    file.seek(0)
    with closing(FarmVecEnv([replayed.normalised_walk] * 2)) as envs:
        state = torch.load(file, weights_only=True)["envs"]
        assert_same(envs.load_state_dict(state), (last[0], [{}, {}]))
        assert_same(run(envs), expected)


@pytest.mark.parametrize(
    ("file", "name", "oracle"),
    [
        ("format1_cartpole", "cartpole", "CartPole-v1"),
        ("format1_frozenlake8x8", "FrozenLake8x8-v1", "FrozenLake8x8-v1"),
    ],
)
def test_a_snapshot_that_an_earlier_release_stored_still_opens(farmer, file, name, oracle):
    """Never write these files anew: they stand for what users have stored."""
    stored = Snapshot.from_bytes((TESTS / f"stored/{file}.snapshot").read_bytes())
    local = gym.make(oracle)
    local.reset(seed=1)
    local.step(1)
    local.reset()
    play(local, [1, 0, 1])
    with farmer.acquire(name) as env:
        env.restore(stored)
        actions = [1, 1, 0] * 30
        for ours, theirs in zip(play(env, actions), play(local, actions), strict=True):
            assert np.array_equal(ours[0], theirs[0])
