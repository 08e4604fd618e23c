"""With context="inline" the envs run in the trainer, behind the same interface."""

import bdb
import cProfile
import os
import pstats
import sys
import threading
import traceback

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import SyncVectorEnv
from stable_baselines3.common.vec_env import DummyVecEnv

import envfarm
from envfarm.sb3 import FarmVecEnv


class Watched(gymnasium.Env):
    """Counts its steps, and calls `on_step` first. The trainer sees each instance in `made`."""

    observation_space = gymnasium.spaces.Box(0, 1000, (1,), np.int64)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, made, on_step=None):
        made.append(self)
        self.on_step, self.steps, self.closed = on_step, 0, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.array([0]), {}

    def step(self, action):
        if self.on_step:
            self.on_step(action)
        self.steps += 1
        return np.array([self.steps]), 1.0, False, False, {}

    def close(self):
        self.closed += 1


def inline(made, on_step=None, count=2, **options):
    envs = envfarm.FarmVectorEnv(
        [lambda: Watched(made, on_step)] * count, context="inline", **options
    )
    envs.reset(seed=0)
    return envs


def cartpole():
    return gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.make("CartPole-v1"))


def without_times(step):
    for info in step[4], step[4].get("final_info", {}):
        info.get("episode", {}).pop("t", None)
    return step


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_it_equals_sync_vector_env(mode):
    reference = SyncVectorEnv([cartpole] * 3, autoreset_mode=mode)
    with envfarm.FarmVectorEnv([cartpole] * 3, context="inline", autoreset_mode=mode) as envs:
        assert data_equivalence(envs.reset(seed=5), reference.reset(seed=5), exact=True)
        for actions in np.random.default_rng(0).integers(2, size=(80, 3)):
            ours, theirs = without_times(envs.step(actions)), without_times(reference.step(actions))
            assert data_equivalence(ours, theirs, exact=True)


def test_the_sb3_front_equals_dummy_vec_env():
    envs, reference = FarmVecEnv([cartpole] * 2, "inline"), DummyVecEnv([cartpole] * 2)
    for each in envs, reference:
        each.seed(1)
        each.reset()
    for actions in np.random.default_rng(0).integers(2, size=(60, 2)):
        assert data_equivalence(envs.step(actions)[::2], reference.step(actions)[::2], exact=True)
    envs.close()


def test_shards_run_inline():
    mode = {"vectorization_mode": "vector_entry_point"}
    reference = gymnasium.make_vec("CartPole-v1", 4, **mode)
    with envfarm.make_vec("CartPole-v1", 4, num_shards=1, context="inline", **mode) as envs:
        assert set(envs.farms) == {"the trainer"}
        assert np.array_equal(envs.reset(seed=3)[0], reference.reset(seed=3)[0])


def test_envs_run_on_the_calling_thread_where_a_profiler_sees_them():
    places = set()
    with inline([], lambda _: places.add((os.getpid(), threading.get_ident()))) as envs:
        profile = cProfile.Profile()
        profile.runcall(envs.step, np.zeros(2, int))
    assert places == {(os.getpid(), threading.get_ident())}
    calls = {key[::2]: row[0] for key, row in pstats.Stats(profile).stats.items()}
    assert calls[__file__, "step"] == 2


def test_a_breakpoint_reaches_the_trainers_debugger(monkeypatch):
    stops = []
    monkeypatch.setattr(sys, "breakpointhook", lambda: stops.append(envfarm.slot()))
    with inline([], lambda _: breakpoint()) as envs:
        envs.step(np.zeros(2, int))
    assert stops == [0, 1]


@pytest.mark.parametrize("stop", [bdb.BdbQuit, KeyboardInterrupt, SystemExit])
def test_quitting_in_one_env_runs_no_other(stop):
    def stop_at_one(action):
        if action:
            raise stop

    made = []
    with inline(made, stop_at_one, count=3) as envs:
        with pytest.raises(stop):
            envs.step(np.array([0, 1, 0]))
        assert [env.steps for env in made] == [1, 0, 0]
        assert envs.step(np.zeros(3, int))[0].ravel().tolist() == [2, 1, 1]


def test_an_exception_is_the_envs_own_with_its_frames():
    error = ValueError("no")

    def fail(_):
        raise error

    with inline([], fail) as envs, pytest.raises(ValueError) as caught:
        envs.step(np.zeros(2, int))
    assert caught.value is error
    assert "fail" in [frame.name for frame in traceback.extract_tb(error.__traceback__)]


def test_a_constructors_exception_closes_the_envs_that_were_built():
    made = []
    with pytest.raises(ZeroDivisionError):
        envfarm.FarmVectorEnv([lambda: Watched(made), lambda: 1 / 0], context="inline")
    assert [env.closed for env in made] == [1]


@pytest.mark.parametrize(("on_fault", "seen"), [("truncate", [1, 2]), ("replay", [2, 2])])
def test_a_reported_fault_replaces_the_env(on_fault, seen):
    made, faults = [], [envfarm.EnvFault("lost")]

    def fault_once(action):
        if action and faults:
            raise faults.pop()

    with inline(made, fault_once, on_fault=on_fault) as envs:
        envs.step(np.zeros(2, int))
        observations, _, _, truncated, _ = envs.step(np.array([1, 0]))
        assert observations.ravel().tolist() == seen
        assert truncated.tolist() == [on_fault == "truncate", False]
        assert [env.closed for env in made] == [1, 0, 0]
    assert [env.closed for env in made] == [1, 1, 1]


def test_first_ready_stepping_and_polling_work():
    with inline([]) as envs:
        envs.send(np.zeros(1, int), [1])
        assert envs.recv(timeout=0)[-1].tolist() == [1]


def test_options_that_need_a_worker_are_said_to_have_no_effect(caplog):
    made = []
    with inline(made, recycle_steps=1, step_timeout=5) as envs:
        envs.step(np.zeros(2, int))
        envs.reset()
    assert len(made) == 2
    assert "no effect: step_timeout, recycle_steps" in caplog.text


def test_listed_farms_are_refused():
    with pytest.raises(envfarm.UsageError, match="leave out `farms`"):
        envfarm.FarmVectorEnv([cartpole], context="inline", farms=["127.0.0.1:1"])
