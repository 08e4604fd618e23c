"""`recv(env_ids=...)` waits for just those envs, and loses nothing of any other."""

import os
import signal

import numpy as np
import pytest
from envs import replayed
from envs.scripted import DIE, GO, RAISE, WAIT, OutOfCheese
from gymnasium.vector import SyncVectorEnv
from oracles import assert_same

import envfarm


@pytest.fixture(scope="module")
def farmer(start_module_farm):
    farm = start_module_farm("--factory", "puppet=envs.scripted:Puppet", "--capacity", 8)
    with envfarm.Farmer([farm.address]) as farmer:
        yield farmer


@pytest.fixture
def gate(tmp_path):
    return tmp_path / "gate"


@pytest.fixture
def envs(farmer, gate):
    with envfarm.make_vec("puppet", 4, farms=farmer, env_kwargs={"gate": str(gate)}) as envs:
        envs.reset()
        yield envs


def counts(results):
    return results[0].ravel().tolist()


def test_rows_come_in_the_order_asked_whatever_else_is_pending(envs, gate):
    envs.send([GO], [3])
    envs.recv(env_ids=3)
    envs.send([WAIT, GO, GO, GO])
    *step, ids = envs.recv(env_ids=[3, 1])
    assert ids.tolist() == [3, 1]
    assert counts(step) == step[4]["steps"].tolist() == [2, 1]
    with pytest.raises(envfarm.FarmTimeout, match="1 of the envs"):
        envs.recv(env_ids=[2, 0], timeout=0.2)
    gate.touch()
    assert envs.recv(env_ids=[0, 2])[5].tolist() == [0, 2]
    assert counts(envs.step([GO] * 4)) == [2, 2, 2, 3]


def test_a_wrong_choice_is_refused_and_receives_nothing(envs):
    envs.send([GO] * 3, [0, 1, 2])
    for ids, cause in [
        ([0, 1, 0], "env 0 is named twice"),
        ([0, 3], "env 3 has no step to wait for"),
        ([4], "no env 4"),
        ([-1], "no env -1"),
        ([], "empty"),
    ]:
        with pytest.raises(envfarm.UsageError, match=cause):
            envs.recv(env_ids=ids)
    with pytest.raises(TypeError, match="not a mask"):
        envs.recv(env_ids=np.ones(4, bool))
    with pytest.raises(envfarm.UsageError, match="not both"):
        envs.recv(1, env_ids=[0])
    assert counts(envs.recv(env_ids=[0, 1, 2])) == [1, 1, 1]


def test_a_failure_is_raised_only_by_the_recv_that_names_its_env(envs):
    envs.send([RAISE, GO, RAISE, DIE])
    assert envs.recv(env_ids=[3])[3].tolist() == [True]
    for ids, failed in ([1, 2, 0], 2), ([1, 0], 0):
        with pytest.raises(OutOfCheese) as caught:
            envs.recv(env_ids=ids)
        assert f"env {failed}" in str(caught.value.__cause__)
    envs.send([GO], [0])
    assert counts(envs.recv(env_ids=[1, 0])) == [1, 1]


@pytest.mark.parametrize("packing", [1, 3])
def test_alternating_halves_equal_lock_step_even_through_a_replay(packing):
    oracle = SyncVectorEnv([replayed.Walk] * 4)
    halves = [np.array([2, 0]), np.array([1, 3])]
    actions = np.random.default_rng(0).integers(replayed.POISON, size=(41, 4))
    options = {"envs_per_worker": packing, "on_fault": "replay"}
    with envfarm.FarmVectorEnv([replayed.Walk] * 4, **options) as envs:
        assert_same(envs.reset(seed=0), oracle.reset(seed=0))
        victim = envs.call("pid")[0]
        for half in halves:
            envs.send(actions[0, half], half)
        for turn in range(40):
            expected = oracle.step(actions[turn])[:4]
            if turn == 20:
                os.kill(victim, signal.SIGKILL)
            for half in halves:
                assert_same(envs.recv(env_ids=half)[:4], tuple(part[half] for part in expected))
                envs.send(actions[turn + 1, half], half)
        assert envs.fault_counts["replays"] >= 1
