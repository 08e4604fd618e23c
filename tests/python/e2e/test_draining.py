"""A draining farm gives no new leases, and batches leave it without losing anything."""

import functools
import json
import os
import signal
import time

import dialogue
import numpy as np
import pytest
from envs import replayed
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from oracles import assert_same
from pynvim.msgpack_rpc import tcp_session
from support import wait_until
from test_replay import step_both

import envfarm

dial = dialogue.dial

OFFER = "--factory", "walk=envs.replayed:Walk"


def drain(farm, on=True):
    session = tcp_session(farm.host, farm.port)
    session.error_wrapper = RuntimeError
    try:
        session.request("hello", {"version": 1})
        return session.request("drain", on)
    finally:
        session.close()


def step_until(condition, step):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        step()


def start_walks(farms, count=4, mode=AutoresetMode.NEXT_STEP, kwargs=None, **options):
    addresses = [farm.address for farm in farms]
    return envfarm.make_vec(
        "walk", count, env_kwargs=kwargs, autoreset_mode=mode, farms=addresses, **options
    )


@pytest.fixture
def farms(start_farm):
    return [start_farm(*OFFER, "--capacity", 4) for _ in range(2)]


@pytest.mark.parametrize("packing", [1, 2])
@pytest.mark.parametrize("mode", AutoresetMode, ids=lambda mode: mode.name)
def test_envs_move_at_their_episodes_ends_and_the_stream_does_not_change(farms, mode, packing):
    oracle = SyncVectorEnv([replayed.Walk] * 4, autoreset_mode=mode)
    with start_walks(farms, mode=mode, envs_per_worker=packing) as envs:
        assert_same(envs.reset(seed=0), oracle.reset(seed=0))
        assert drain(farms[0]) == {"leased": 2}

        def step():
            step_both(envs, oracle, [1, 2, 3, 4])

        step_until(lambda: set(envs.farms) == {farms[1].address}, step)
        for _ in range(30):
            step()
        assert envs.fault_counts == {"faults": 0, "replays": 0, "fallbacks": 0, "moves": 2}
        wait_until(lambda: drain(farms[0]) == {"leased": 0})


def test_with_replay_sigterm_moves_long_episodes_at_once_and_the_farm_then_stops(farms):
    oracle = SyncVectorEnv([lambda: replayed.Walk(10**9)] * 4)
    with start_walks(farms, kwargs={"length": 10**9}, on_fault="replay") as envs:
        assert_same(envs.reset(seed=0), oracle.reset(seed=0))
        step_both(envs, oracle, [1, 2, 3, 4])
        farms[0].process.terminate()
        step_until(
            lambda: farms[0].process.poll() is not None,
            lambda: step_both(envs, oracle, [1, 2, 3, 4]),
        )
        step_both(envs, oracle, [1, 2, 3, 4])
        assert farms[0].process.returncode == 0
        assert envs.fault_counts == {"faults": 0, "replays": 0, "fallbacks": 0, "moves": 2}


def test_an_env_that_cannot_be_replayed_stays_until_its_episode_ends(farms, caplog):
    kwargs = {"length": 10**9, "clock": True}
    with start_walks(farms, 2, kwargs=kwargs, on_fault="replay") as envs:
        envs.reset(seed=0)
        steps = iter(range(1, 10**9))

        def step():
            assert envs.step([1, 1])[0][:, 0].tolist() == [next(steps)] * 2

        drain(farms[0])
        step_until(lambda: "at its episode's end" in caplog.text, step)
        step()
        assert farms[0].address in envs.farms
        step_until(lambda: farms[0].address not in envs.farms, envs.reset)
        assert envs.fault_counts == {"faults": 0, "replays": 0, "fallbacks": 0, "moves": 1}


def test_envs_move_as_far_as_there_is_room_and_the_rest_go_on(start_farm):
    farms = [start_farm(*OFFER, "--capacity", 3) for _ in range(2)]
    oracle = SyncVectorEnv([replayed.Walk] * 4)
    with start_walks(farms) as envs:
        assert_same(envs.reset(seed=0), oracle.reset(seed=0))
        drain(farms[0])
        step_until(lambda: envs.fault_counts["moves"], lambda: step_both(envs, oracle, [1] * 4))
        for _ in range(30):
            step_both(envs, oracle, [1] * 4)
        assert envs.farms.count(farms[0].address) == 1


def test_a_move_that_found_no_room_is_tried_again_however_seldom_the_trainer_steps(start_farm):
    old, new = (start_farm("--env", "cartpole", "--capacity", 1) for _ in range(2))
    actions = np.zeros(1, int)

    def step_after(seconds):
        due = time.monotonic() + seconds
        wait_until(lambda: time.monotonic() > due)
        envs.step(actions)
        return envs.fault_counts["moves"]

    with envfarm.Farmer([new.address]) as rival:
        held = rival.acquire("cartpole")
        farms = [old.address, new.address]
        with envfarm.make_vec("cartpole", 1, farms=farms, on_fault="replay") as envs:
            envs.reset(seed=0)
            drain(old)
            assert not any(step_after(0.01) for _ in range(30))
            held.close()
            assert any(step_after(1) for _ in range(7))
            assert envs.farms == (new.address,)


def test_a_draining_farm_gives_no_lease_and_says_so_until_that_is_undone(start_farm):
    farm = start_farm("--env", "cartpole", "--capacity", 2)
    with envfarm.Farmer([farm.address]) as farmer:
        held = farmer.acquire("cartpole")
        drain(farm)
        with pytest.raises(envfarm.FarmsFull, match="draining, and you hold 1 of its 2"):
            farmer.acquire("cartpole", timeout=0)
        assert held.reset(seed=0)[0].shape == (4,)
        drain(farm, False)
        assert farmer.try_acquire("cartpole") is not None


@pytest.mark.parametrize(("grace", "second_signal"), [("300ms", False), ("1h", True)])
def test_after_sigterm_a_held_lease_works_until_the_grace_ends_or_a_second_signal(
    start_farm, grace, second_signal
):
    farm = start_farm("--env", "pendulum", "--grace", grace)
    with envfarm.Farmer([farm.address]) as farmer:
        env = farmer.acquire("pendulum")
        env.reset(seed=0)
        began = time.monotonic()
        farm.process.terminate()
        wait_until(lambda: "draining 1 leases" in farm.log)
        if second_signal:
            env.step(np.float32([0]))
            with pytest.raises(RuntimeError, match="about to stop"):
                drain(farm, False)
            os.kill(farm.pid, signal.SIGTERM)
        assert farm.process.wait(20) == 0
        assert second_signal or time.monotonic() - began >= 0.3
        with pytest.raises(envfarm.EnvFault, match="the farm is lost"):
            env.step(np.float32([0]))


def test_shipped_envs_leave_a_farm_that_only_an_administrator_can_drain(start_farm, dial, tmp_path):
    user, admin = (dialogue.make_key(tmp_path / name) for name in ("user", "admin"))
    keys = [{"name": key.name, "file": key.name, "admin": key == admin} for key in (user, admin)]
    config = tmp_path / "farm.json"
    config.write_text(json.dumps({"keys": keys}))
    farms = [start_farm("--allow-code", "--capacity", 4, "--config", config) for _ in range(2)]
    factories = [functools.partial(replayed.Walk, length) for length in (3, 4, 5, 6)]
    oracle = SyncVectorEnv(factories)

    addresses = [farm.address for farm in farms]
    with envfarm.FarmVectorEnv(factories, farms=addresses, key_file=user) as envs:
        assert_same(envs.reset(seed=0), oracle.reset(seed=0))
        with pytest.raises(dialogue.Refused, match="right to administer"):
            dial(farms[0], user).hello().call("drain", True)
        dial(farms[0], admin).hello().call("drain", True)

        def step():
            step_both(envs, oracle, [1, 2, 3, 4])

        step_until(lambda: set(envs.farms) == {farms[1].address}, step)
        for _ in range(15):
            step()
        assert envs.fault_counts == {"faults": 0, "replays": 0, "fallbacks": 0, "moves": 2}
