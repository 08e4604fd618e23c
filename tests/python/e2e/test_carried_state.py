"""A rebuilt env is the same env, or says that it is not."""

import itertools
import os
import signal
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from envs import lasting
from gymnasium.vector import SyncVectorEnv
from oracles import assert_same
from support import is_alive, wait_until
from test_draining import drain, step_until

import envfarm

HOOK = "envfarm_save() and envfarm_restore()"


def kill(envs):
    for pid in envs.call("pid"):
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda pid=pid: not is_alive(pid))


def play(envs, steps):
    return [envs.step(np.zeros(envs.num_envs, int))[:4] for _ in range(steps)]


def state_warnings(caplog):
    return [message for message in caplog.messages if HOOK in message]


def test_recycling_changes_nothing_and_warns_of_nothing(caplog):
    kinds = [
        lasting.Containers,
        lasting.OwnGenerators,
        lasting.GlobalGenerators,
        lasting.Curriculum,
        lasting.Scheduled,
        lasting.Resourceful,
    ]

    def run(envs):
        with closing(envs):
            envs.set_attr("schedule", [lasting.Schedule() for _ in kinds])
            envs.set_attr("level", 1)
            return [envs.reset(seed=0)[0], *play(envs, 14)]

    recycled = envfarm.FarmVectorEnv(kinds, recycle_episodes=1, envs_per_worker=1)
    assert_same(run(recycled), run(SyncVectorEnv(kinds)))
    assert not state_warnings(caplog)


@pytest.mark.parametrize("on_fault", ["truncate", "replay"])
def test_what_a_call_changed_outlives_a_fault_in_the_same_episode_and_a_later_one(on_fault):
    with envfarm.FarmVectorEnv([lasting.Curriculum], on_fault=on_fault) as envs:
        envs.reset(seed=0)
        envs.call("set_level", 7)
        for _ in range(2):
            kill(envs)
            assert play(envs, 5)[-1][0][0, 0] == 7


@pytest.mark.slow
def test_unseeded_global_generators_are_replayed_from_the_first_episode_on():
    with envfarm.FarmVectorEnv([lasting.Dice], on_fault="replay") as envs:
        envs.reset()
        for _ in range(2):
            kill(envs)
            play(envs, 5)
        assert (envs.fault_counts["replays"], envs.fault_counts["fallbacks"]) == (2, 0)


def test_state_that_cannot_travel_is_warned_of_once_for_each_kind_of_env(caplog):
    kinds = [lasting.Iterating, lasting.Iterating, lasting.ClassCounter]
    with envfarm.FarmVectorEnv(kinds, recycle_episodes=1, envs_per_worker=1) as envs:
        envs.reset(seed=0)
        play(envs, 9)
    of_class, of_iterator = sorted(state_warnings(caplog))
    assert of_class.startswith("ClassCounter: ") and "ClassCounter.episodes" in of_class
    assert of_iterator.startswith("Iterating: ") and "Iterating.tasks" in of_iterator


@pytest.mark.slow
def test_global_generators_that_envs_share_are_warned_of(caplog):
    kinds = [lasting.GlobalGenerators] * 2
    with envfarm.FarmVectorEnv(kinds, recycle_episodes=1, envs_per_worker=2) as envs:
        envs.reset(seed=0)
        play(envs, 9)
    (warning,) = state_warnings(caplog)
    assert "numpy.random" in warning and "envs_per_worker" in warning


def test_envs_that_share_a_fork_of_the_trainer_and_draw_nothing_are_not_warned_of(caplog):
    options = {"context": "inherit", "recycle_episodes": 1, "envs_per_worker": 2}
    with envfarm.FarmVectorEnv([lasting.Counter] * 2, **options) as envs:
        envs.reset(seed=0)
        play(envs, 20)
    assert not state_warnings(caplog)


@pytest.mark.slow
def test_an_env_that_leaves_a_draining_farm_is_carried_and_compared(start_farm, caplog):
    old, new = (start_farm("--factory", "tasks=envs.lasting:CountingTasks") for _ in range(2))
    drain(new)
    with envfarm.make_vec("tasks", 1, farms=[old.address, new.address]) as envs:
        envs.reset(seed=0)
        drain(new, False)
        drain(old)
        episodes = itertools.count(2)

        def play_episode():
            assert play(envs, 4)[-1][0][0, 0] == next(episodes)

        step_until(lambda: old.address not in envs.farms, play_episode)
        play_episode()
    (warning,) = state_warnings(caplog)
    assert "CountingTasks.tasks" in warning


@pytest.mark.slow
def test_box2d_state_that_outlives_a_reset_is_warned_of(caplog):
    with envfarm.make_vec("BipedalWalker-v3", 1, recycle_episodes=1) as envs:
        for seed in 0, None:
            envs.reset(seed=seed)
            envs.step(np.zeros((1, 4), np.float32))
    (warning,) = state_warnings(caplog)
    assert warning.startswith("BipedalWalker-v3: ") and "BipedalWalker.world" in warning


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "CartPole-v1",
        "FrozenLake-v1",
        "Blackjack-v1",
        "HalfCheetah-v5",
        "LunarLander-v3",
        "ale_py:ALE/Pong-v5",
    ],
)
def test_usual_simulators_are_recycled_exactly_and_without_a_warning(name, caplog):
    def factory():
        return gym.make(name, max_episode_steps=5)

    recycled = envfarm.FarmVectorEnv([factory], recycle_episodes=1)
    with recycled, closing(SyncVectorEnv([factory])) as oracle:
        oracle.action_space.seed(0)
        assert_same(recycled.reset(seed=0), oracle.reset(seed=0))
        for _ in range(14):
            actions = oracle.action_space.sample()
            assert_same(recycled.step(actions), oracle.step(actions))
    assert not state_warnings(caplog)


@pytest.mark.parametrize(
    ("kind", "compares", "is_replayed"),
    [
        (lasting.Timed, True, True),
        (lasting.SecretBoard, True, False),
        (lasting.SecretBoard, False, True),
    ],
)
def test_a_replay_compares_the_board_in_an_info_but_not_its_timers(kind, compares, is_replayed):
    with envfarm.FarmVectorEnv([kind], on_fault="replay", compare_infos=compares) as envs:
        envs.reset(seed=0)
        play(envs, 1)
        kill(envs)
        info = envs.step([0])[4]
        assert envs.fault_counts["replays"] == is_replayed
        assert is_replayed or "other infos" in info["fault"][0]


@pytest.mark.slow
def test_a_stored_snapshot_is_verified_by_its_infos_too():
    with envfarm.FarmVectorEnv([lasting.SecretBoard], snapshots=True) as envs:
        envs.reset(seed=0)
        snapshot = envfarm.Snapshot.from_bytes(bytes(envs.snapshot(0)))
        with pytest.raises(envfarm.UsageError, match="other infos"):
            envs.restore(snapshot)


def test_restoring_with_a_seed_moves_every_generator():
    with envfarm.FarmVectorEnv([lasting.Dice], snapshots=True) as envs:
        envs.reset(seed=0)
        snapshot = envs.snapshot(0)

        def draws(seed):
            envs.restore(snapshot, seed=seed)
            return envs.step([0])[4]["draws"][0]

        first = draws(1)
        assert len(set(first)) == len(first)
        assert (draws(1) == first).all() and (draws(2) != first).all()
