"""`stats()` on both vector fronts. The advice itself is tested in C, with a clock of its own."""

import functools
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from envs import replayed
from envs.scripted import DIE, GO, RAISE, WAIT, OutOfCheese, Puppet
from envs.sharded import cartpoles
from gymnasium.vector import SyncVectorEnv
from oracles import assert_same
from support import wait_until

import envfarm
from envfarm.sb3 import FarmVecEnv

NAP = 0.02


class Napper(Puppet):
    def step(self, action):
        time.sleep(NAP)
        return super().step(action)


@pytest.fixture(scope="module")
def farmer(start_module_farm):
    farm = start_module_farm("--factory", "puppet=envs.scripted:Puppet", "--capacity", 6)
    with envfarm.Farmer([farm.address]) as farmer:
        yield farmer


def steps_of(envs):
    stats = envs.stats()
    return round(stats["steps_per_second"] * stats["seconds"])


def all_are_timed(envs):
    return len(envs.stats()["slowest_envs"] or ()) == envs.num_envs


@pytest.mark.parametrize("front", [envfarm.FarmVectorEnv, FarmVecEnv])
def test_the_slow_env_is_named_even_in_a_shared_worker_and_after_closing(front):
    # Every step ends an episode, so that SB3's times have to travel with a reset.
    envs = front(
        [functools.partial(kind, length=1) for kind in (Puppet, Napper, Puppet)], envs_per_worker=3
    )
    try:
        envs.reset()
        wait_until(lambda: envs.step(np.array([GO] * 3)) and all_are_timed(envs))
        stats = envs.stats()
    finally:
        envs.close()
    assert envs.stats() == stats
    index, mean = stats["slowest_envs"][0]
    assert index == 1
    assert stats["step_seconds"]["median"] < mean <= stats["step_seconds"]["max"]
    assert stats["step_seconds"]["max"] >= NAP
    assert 0 < stats["waiting"] <= 1


def test_there_is_nothing_to_tell_before_the_first_step(farmer):
    with envfarm.make_vec("puppet", 2, farms=farmer) as envs:
        envs.reset()
        assert envs.stats() == {
            "steps_per_second": 0,
            "waiting": 0,
            "seconds": 0,
            "step_seconds": None,
            "slowest_envs": None,
            "advice": "There have been too few steps to tell.",
            "advice_kind": "unknown",
            "gain": 1,
        }


def test_steps_count_however_they_are_received_and_nothing_else_does(farmer):
    with envfarm.make_vec("puppet", 3, farms=farmer) as envs:
        envs.reset()
        envs.step([GO, DIE, GO])
        envs.call("add", 1)
        envs.reset()
        with pytest.raises(OutOfCheese):
            envs.step([GO, RAISE, GO])
        assert steps_of(envs) == 5
        envs.send([GO] * 3)
        envs.recv(env_ids=[1])
        envs.recv(1)
        assert steps_of(envs) == 7


def test_another_thread_sees_a_wait_that_is_under_way(farmer, tmp_path):
    gate = tmp_path / "gate"
    envs = envfarm.make_vec("puppet", 2, farms=farmer, env_kwargs={"gate": str(gate)})
    with ThreadPoolExecutor(1) as pool, envs:
        envs.reset()
        step = pool.submit(envs.step, [GO, WAIT])
        wait_until(lambda: envs.stats()["seconds"] > 0.05 and envs.stats()["waiting"] > 0.5)
        assert steps_of(envs) == 0
        gate.touch()
        step.result()
        assert steps_of(envs) == 2


def test_an_episode_in_which_times_were_told_is_replayed_exactly():
    env_fns = [functools.partial(replayed.Walk, length=10**9)] * 2
    oracle = SyncVectorEnv(env_fns)

    def step_both():
        assert_same(envs.step([1, 2]), oracle.step([1, 2]))
        return all_are_timed(envs)

    with envfarm.FarmVectorEnv(env_fns, on_fault="replay") as envs:
        assert_same(envs.reset(seed=0), oracle.reset(seed=0))
        wait_until(step_both)
        os.kill(envs.call("pid")[0], signal.SIGKILL)
        assert step_both()
        assert (envs.fault_counts["replays"], envs.fault_counts["fallbacks"]) == (1, 0)


def test_shards_count_their_rows_and_are_timed_whole():
    shards = [functools.partial(cartpoles, rows) for rows in (2, 3)]
    with envfarm.FarmVectorEnv.from_vectors(shards) as envs:
        envs.reset(seed=0)
        actions = np.zeros(5, np.int64)
        envs.step(actions)
        assert steps_of(envs) == 5
        wait_until(lambda: envs.step(actions) and len(envs.stats()["slowest_envs"] or ()) == 2)
        assert sorted(index for index, _ in envs.stats()["slowest_envs"]) == [0, 1]
