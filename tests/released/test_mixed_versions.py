"""A trainer of one version on farms of another. It may use only what the release has."""

import functools
import os
import signal
import subprocess
from pathlib import Path

import gymnasium as gym
import pytest
from envs import replayed
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import NormalizeObservation
from oracles import assert_same, assert_same_run
from support import is_alive, wait_until

import envfarm

WALKS = "--factory", "walk=envs.replayed:Walk", "--factory", "saving=envs.replayed:SavingWalk"


def make_key(path):
    program = Path(envfarm.__file__).parent / "bin/farm"
    subprocess.run([program, "keygen", path], check=True, capture_output=True)
    return path


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not is_alive(pid))


def step_both(envs, oracle, steps=1):
    actions = list(range(envs.num_envs))
    for _ in range(steps):
        assert_same(envs.step(actions), oracle.step(actions))


def test_stepping_equals_sync_vector_env(start_other_farm):
    farms = [start_other_farm("--env", "CartPole-v1").address]
    for mode, packing in (AutoresetMode.NEXT_STEP, 1), (AutoresetMode.SAME_STEP, 2):
        oracle = SyncVectorEnv([lambda: gym.make("CartPole-v1")] * 4, autoreset_mode=mode)
        with envfarm.make_vec(
            "CartPole-v1", 4, farms=farms, autoreset_mode=mode, envs_per_worker=packing
        ) as envs:
            assert assert_same_run(envs, oracle, 100) > 4


def test_a_keyed_farm_serves_the_right_key_and_refuses_another(start_other_farm, tmp_path):
    key, wrong = make_key(tmp_path / "key"), make_key(tmp_path / "wrong")
    farms = [start_other_farm("--env", "cartpole", "--key-file", key).address]
    with envfarm.Farmer(farms, key_file=key) as farmer, farmer.acquire("cartpole") as env:
        env.reset(seed=0)
        assert env.step(0)[1] == 1
        assert farmer.status()["totals"]["leased"] == 1
    with envfarm.Farmer(farms, key_file=wrong) as farmer, pytest.raises(envfarm.AccessDenied):
        farmer.acquire("cartpole", timeout=0)


def test_shipped_code_runs_in_the_other_versions_workers(start_other_farm, tmp_path):
    class Shipped(replayed.Walk):
        def package(self):
            return __import__("envfarm").__file__

    key = make_key(tmp_path / "key")
    farm = start_other_farm("--allow-code", "--key-file", key)
    factories = [lambda length=length: Shipped(length) for length in (5, 7)]
    with envfarm.FarmVectorEnv(factories, farms=[farm.address], key_file=key) as envs:
        assert Path(envs.call("package")[0]).is_relative_to(os.environ["ENVFARM_OTHER"])
        oracle = SyncVectorEnv(factories)
        assert_same(envs.reset(seed=0), oracle.reset(seed=0))
        step_both(envs, oracle, 20)


def test_a_farm_runs_its_own_copy_of_a_project_that_cannot_travel(
    start_other_farm, tmp_path, caplog
):
    key = make_key(tmp_path / "key")
    where = {
        "farms": [start_other_farm("--allow-code", "--key-file", key).address],
        "key_file": key,
    }
    table, path = bytes(100_000), Path("envs/replayed.py")
    factories = [lambda: replayed.Walk(len(table) * path.exists())]
    with envfarm.FarmVectorEnv(factories, **where) as envs:
        assert envs.get_attr("length") == (100_000,)
    if hasattr(envs, "fetch"):  # Otherwise the trainer is the release, which sends no project.
        assert "uses its own copies of your modules" in caplog.text
        with pytest.raises(envfarm.Unavailable, match="cannot send files back: upgrade"):
            envs.fetch("videos")
        with pytest.raises(envfarm.Unavailable, match="files that `ship` names: upgrade"):
            envfarm.FarmVectorEnv(factories, ship=["envs"], **where)


def test_a_crash_truncates_one_episode_and_its_replacement_keeps_what_was_set(start_other_farm):
    with envfarm.make_vec("walk", 2, farms=[start_other_farm(*WALKS).address]) as envs:
        envs.reset(seed=0)
        envs.set_attr("gain", 3.0)
        last = envs.step([1, 1])[0]
        observations, _, _, truncated, info = envs.step([replayed.POISON, 1])
        assert truncated.tolist() == [True, False]
        assert "SIGKILL" in info["fault"][0]
        assert_same(observations[0], last[0])
        assert envs.step([1, 1])[0][:, 0].tolist() == [0, 3]
        assert envs.get_attr("gain") == (3.0, 3.0)


@pytest.mark.parametrize(
    ("name", "kind"), [("walk", replayed.Walk), ("saving", replayed.SavingWalk)]
)
def test_replay_repeats_steps_and_calls(start_other_farm, name, kind):
    farms = [start_other_farm(*WALKS).address]
    oracle = SyncVectorEnv([kind] * 2)
    with envfarm.make_vec(name, 2, farms=farms, on_fault="replay", checkpoint_steps=3) as envs:
        assert_same(envs.reset(seed=0), oracle.reset(seed=0))
        for _ in range(3):
            step_both(envs, oracle, 5)
            for each in envs, oracle:
                each.call("jump", 2.5)
            kill(envs.call("pid")[1])
        step_both(envs, oracle, 5)
        assert (envs.fault_counts["replays"], envs.fault_counts["fallbacks"]) == (3, 0)


def test_recycling_changes_the_workers_and_not_the_stream(start_other_farm):
    farms = [start_other_farm(*WALKS).address]
    oracle = SyncVectorEnv([replayed.Walk] * 2)
    with envfarm.make_vec("walk", 2, farms=farms, recycle_episodes=1) as envs:
        assert_same(envs.reset(seed=0), oracle.reset(seed=0))
        pids = envs.call("pid")

        def has_recycled():
            step_both(envs, oracle)
            return set(pids).isdisjoint(envs.call("pid"))

        wait_until(has_recycled, 30)
        step_both(envs, oracle, 30)


@pytest.mark.parametrize("on_fault", ["truncate", "replay"])
def test_envs_drain_to_a_farm_of_the_other_version_and_back(
    start_own_farm, start_other_farm, tmp_path, on_fault
):
    key = make_key(tmp_path / "key")
    flags = "--allow-code", "--key-file", key
    own, other = start_own_farm(*flags).address, start_other_farm(*flags).address
    # The wrapper's running mean has to travel between the versions.
    factories = [lambda: NormalizeObservation(replayed.Walk())] * 2
    oracle = SyncVectorEnv(factories)

    def is_on(address):
        step_both(envs, oracle)
        return set(envs.farms) == {address}

    with envfarm.Farmer([own, other], key_file=key) as farmer:
        farmer.drain(other)
        with envfarm.FarmVectorEnv(factories, farms=farmer, on_fault=on_fault) as envs:
            assert_same(envs.reset(seed=0), oracle.reset(seed=0))
            for source, target in (own, other), (other, own):
                farmer.drain(target, undo=True)
                farmer.drain(source)
                wait_until(functools.partial(is_on, target), 30)
                step_both(envs, oracle, 30)
            assert (envs.fault_counts["moves"], envs.fault_counts["faults"]) == (4, 0)


def test_an_env_without_spaces_is_refused_with_the_remedy(start_other_farm):
    farm = start_other_farm("--factory", "echo=envs.objects:Echo")
    # Either the trainer is the release, or the farm is.
    remedy = "needs Farmer.acquire of envfarm after 0.1.0|needs a farm that is newer than 0.1.0"
    with envfarm.Farmer([farm.address]) as farmer:
        with pytest.raises((TypeError, ValueError), match=remedy):
            farmer.acquire("echo")
        with pytest.raises((TypeError, ValueError), match=remedy):
            envfarm.make_vec("echo", 2, farms=farmer)


def test_a_snapshot_from_a_released_farm_is_restored_on_this_one(start_own_farm, start_other_farm):
    if not hasattr(envfarm, "Snapshot"):
        pytest.skip("the released trainer has no snapshots")
    with (
        envfarm.Farmer([start_other_farm(*WALKS).address]) as there,
        envfarm.Farmer([start_own_farm(*WALKS).address]) as here,
    ):
        source, target = there.acquire("walk", snapshots=True), here.acquire("walk")
        source.reset(seed=0)
        source.step(1)
        target.restore(source.snapshot())
        assert_same(target.step(0), source.step(0))


def test_an_env_on_a_released_farm_is_cloned_by_a_snapshot_or_refused(start_other_farm):
    with envfarm.Farmer([start_other_farm(*WALKS).address]) as farmer:
        with farmer.acquire("walk") as env:
            if not hasattr(env, "clone"):
                pytest.skip("the released trainer has no clone")
            with pytest.raises(envfarm.UsageError, match=r"(?s)cannot fork.*snapshots=True"):
                env.clone(1)
        with farmer.acquire("walk", snapshots=True) as env:
            env.reset(seed=0)
            env.step(1)
            assert_same(env.clone(1)[0].step(0), env.step(0))
