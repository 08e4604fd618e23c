"""A private farm's steps bypass the farm, and nothing but their speed may show it."""

import contextlib
import functools
import os
import re
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from envs import tallied
from envs.scripted import DIE, FAULT, GO, HANG, RAISE, WAIT, OutOfCheese, Puppet
from envs.tallied import Tallied
from support import is_alive, wait_until
from test_private_farm import children

import envfarm

SOON = 20


@contextlib.contextmanager
def private(make, count, **options):
    """Gives the envs, which have been reset, and their farm's pid."""
    others = children()
    with envfarm.FarmVectorEnv([make] * count, **options) as envs:
        (farm,) = children() - others
        envs.reset(seed=0)
        yield envs, farm


@contextlib.contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        wait_until(lambda: stat_of(pid)[0] == "T")
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def stat_of(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def step(envs, actions):
    envs.step_async(actions)
    return envs.step_wait(SOON)


def order(envs, *orders):
    return step(envs, np.array([[each, 1] for each in orders], np.uint8))


def assert_steps_are_direct(envs, farm):
    """After a move, an env needs the farm for two steps to find its new worker."""
    for _ in range(3):
        before = order(envs, *[tallied.GO] * envs.num_envs)[0]
    with frozen(farm):
        for _ in range(20):
            after = order(envs, *[tallied.GO] * envs.num_envs)[0]
    assert (after == before + 20).all()


@pytest.mark.parametrize("packing", [1, 2])
def test_steps_go_on_while_the_farm_is_frozen_whatever_became_of_the_first_workers(packing):
    with private(Tallied, 2, envs_per_worker=packing, recycle_episodes=1) as (envs, farm):
        assert_steps_are_direct(envs, farm)
        for change in (
            lambda: order(envs, tallied.END, tallied.GO),
            lambda: order(envs, tallied.DIE, tallied.GO),
            envs.reset,
        ):
            pid = envs.get_attr("pid")[0]
            change()
            assert_steps_are_direct(envs, farm)
            assert envs.get_attr("pid")[0] != pid


# ---- The same as on a listed farm ----


@pytest.fixture(scope="module")
def listed(start_module_farm):
    offers = "--factory", "puppet=envs.scripted:Puppet", "--factory", "tallied=envs.tallied:Tallied"
    return [start_module_farm(*offers, "--capacity", 16).address]


def without_places(text):
    """Farms differ in their addresses, and in which slots they have free."""
    return re.sub(r"slot \d+", "slot", re.sub(r"127\.0\.0\.1:\d+|(the )?private farm", "", text))


def outcome_of(envs, actions):
    try:
        *arrays, info = step(envs, actions)
    except (envfarm.FarmError, OutOfCheese) as error:
        return type(error), without_places(str(error))
    faults = [without_places(str(fault)) for fault in info.get("fault", [])]
    return [array.tolist() for array in arrays], sorted(info), faults


def story_of(envs, mishap):
    envs.reset(seed=0)
    script = [GO] * 3, [GO, mishap, GO], [GO] * 3, [GO] * 3
    return [outcome_of(envs, actions) for actions in script], envs.fault_counts


@pytest.mark.parametrize(
    ("mishap", "on_fault"),
    [
        (RAISE, "truncate"),
        (FAULT, "truncate"),
        (FAULT, "replay"),
        (DIE, "raise"),
        (DIE, "replay"),
        (HANG, "truncate"),
    ],
)
def test_a_mishap_in_a_packed_worker_ends_as_on_a_listed_farm(listed, mishap, on_fault):
    options = {"envs_per_worker": 3, "on_fault": on_fault}
    if mishap == HANG:
        options["step_timeout"] = 0.5
    with envfarm.make_vec("puppet", 3, farms=listed, **options) as envs:
        expected = story_of(envs, mishap)
    with envfarm.FarmVectorEnv([Puppet] * 3, **options) as envs:
        assert story_of(envs, mishap) == expected


def test_replay_gives_up_only_the_env_that_ends_its_worker_twice():
    with private(Puppet, 3, envs_per_worker=3, on_fault="replay") as (envs, _):
        step(envs, [GO] * 3)
        observations, _, _, truncated, _ = step(envs, [GO, DIE, GO])
        assert truncated.tolist() == [False, True, False]
        assert observations[[0, 2], 0].tolist() == [2, 2]
        assert envs.fault_counts["fallbacks"] == 1


def test_a_worker_that_is_frozen_before_it_takes_a_step_is_killed_at_the_deadline():
    with private(Puppet, 1, step_timeout=0.3, on_fault="raise") as (envs, _):
        (worker,) = envs.get_attr("pid")
        os.kill(worker, signal.SIGSTOP)
        with pytest.raises(envfarm.FarmError, match=r"overran the step deadline.*may have run"):
            step(envs, [GO])


# ---- Every step runs once ----


@pytest.mark.parametrize(
    ("packing", "padding", "polling"),
    [(1, 0, "1"), (4, 0, "1"), (2, 0, "0"), (2, tallied.MORE_THAN_A_SLOT, "1")],
)
def test_each_step_runs_once_through_errors_handovers_and_oversized_values(
    monkeypatch, packing, padding, polling
):
    monkeypatch.setenv("ENVFARM_POLLING", polling)
    rng = np.random.default_rng(packing)
    make = functools.partial(Tallied, padding)
    with private(make, 4, envs_per_worker=packing, recycle_episodes=2) as (envs, _):
        tallies, ended = np.zeros((4, 2), np.int64), np.zeros(4, bool)
        for _ in range(15 if padding else 150):
            actions = rng.integers(0, 256, (4, 2 + padding), np.uint8)
            actions[:, 0] = orders = rng.choice(4, 4, p=[0.82, 0.06, 0.06, 0.06])
            orders[ended] = tallied.GO
            tallies += np.stack([np.ones(4, np.int64), actions[:, 1:].sum(1, np.int64)], 1)
            tallies[ended] = 0
            ended = orders == tallied.END
            envs.send(actions)
            for env in rng.permutation(4):
                if orders[env] == tallied.RAISE:
                    with pytest.raises(ValueError, match="as ordered"):
                        envs.recv(env_ids=[env], timeout=SOON)
                    continue
                observations, *_, info, _ = envs.recv(env_ids=[env], timeout=SOON)
                assert observations[0].tolist() == tallies[env].tolist()
                if orders[env] == tallied.BULKY:
                    assert len(info["bulk"][0]) == tallied.MORE_THAN_A_SLOT
        assert envs.fault_counts["faults"] == 0


def test_halves_of_one_worker_are_stepped_in_turn_without_the_farm():
    with private(Puppet, 4, envs_per_worker=4) as (envs, farm), frozen(farm):
        halves = [0, 1], [2, 3]
        for half in halves:
            envs.send([GO, GO], half)
        for turn in range(200):
            half = halves[turn % 2]
            assert (envs.recv(env_ids=half, timeout=SOON)[0] == turn // 2 + 1).all()
            envs.send([GO, GO], half)
        assert (envs.recv(4, SOON)[0] == 101).all()


def test_the_first_ready_envs_do_not_wait_for_another_worker(tmp_path):
    make = functools.partial(Puppet, gate=tmp_path / "gate")
    with private(make, 4, envs_per_worker=2) as (envs, farm), frozen(farm):
        envs.send([WAIT, GO, GO, GO])
        steps = [0] * 4
        for _ in range(100):
            observations, *_, (env,) = envs.recv(1, SOON)
            steps[env] += 1
            assert env >= 2 and observations[0, 0] == steps[env]
            envs.send([GO], [env])
        (tmp_path / "gate").touch()
        assert (envs.recv(env_ids=[0, 1], timeout=SOON)[0] == 1).all()


# ---- Processes and descriptors ----


def test_a_child_that_returns_from_an_envs_step_answers_nothing():
    with private(Tallied, 3, envs_per_worker=3) as (envs, farm):
        assert (order(envs, tallied.GO, tallied.FORK, tallied.GO)[0] == 1).all()
        assert_steps_are_direct(envs, farm)
        assert envs.fault_counts["faults"] == 0


def test_an_env_that_closes_its_workers_channel_is_replaced():
    with private(Tallied, 1) as (envs, farm):
        order(envs, tallied.CLOSE_ALL)
        wait_until(lambda: order(envs, tallied.GO) and envs.fault_counts["faults"])
        assert_steps_are_direct(envs, farm)


def test_an_env_that_closes_the_other_descriptors_still_wakes_the_trainer(monkeypatch):
    monkeypatch.setenv("ENVFARM_POLLING", "0")
    with private(Tallied, 1) as (envs, _):
        order(envs, tallied.CLOSE_OTHERS)
        # A trainer that is not woken looks ten times a second, and would need a minute.
        wait_until(lambda: [order(envs, tallied.GO) for _ in range(20)][-1][0][0, 0] > 600)
        assert envs.fault_counts["faults"] == 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_trainer_can_neither_step_nor_disturb_its_parents_envs():
    with private(Tallied, 2) as (envs, farm):
        order(envs, tallied.GO, tallied.GO)
        if not (child := os.fork()):
            status = 1
            try:
                with pytest.raises(envfarm.FarmError, match="fork"):
                    order(envs, tallied.GO, tallied.GO)
                envs.close()
                status = 0
            finally:
                os._exit(status)
        assert os.waitpid(child, 0)[1] == 0
        assert (order(envs, tallied.GO, tallied.GO)[0] == 2).all()
        assert_steps_are_direct(envs, farm)


def test_a_killed_farm_ends_a_step_that_is_under_way_and_takes_its_workers_with_it():
    with private(Puppet, 2, on_fault="raise") as (envs, farm):
        workers = envs.get_attr("pid")
        envs.step_async([GO, HANG])
        os.kill(farm, signal.SIGKILL)
        with pytest.raises(envfarm.FarmError) as caught:
            envs.step_wait(SOON)
        assert not isinstance(caught.value, envfarm.FarmTimeout)
        assert "did not run" not in str(caught.value)
        wait_until(lambda: not any(map(is_alive, workers)))


def holdings_of(pid):
    """How many descriptors and shared files it has."""
    maps = Path(f"/proc/{pid}/maps").read_text()
    return len(os.listdir(f"/proc/{pid}/fd")), maps.count("/memfd:")


def test_replaced_workers_leave_no_mapping_or_descriptor():
    def holdings():
        return np.array([holdings_of("self"), holdings_of(farm)])

    at_first = np.array(holdings_of("self"))
    with private(Tallied, 2, recycle_episodes=1) as (envs, farm):
        assert_steps_are_direct(envs, farm)
        before = holdings()
        for _ in range(12):
            order(envs, tallied.DIE, tallied.END)
            assert_steps_are_direct(envs, farm)
        assert envs.fault_counts["faults"] == 12
        wait_until(lambda: (holdings() <= before).all())
    assert (holdings_of("self") <= at_first).all()


def test_idle_workers_sleep_until_there_is_work():
    def is_still():
        before = Path(f"/proc/{worker}/schedstat").read_text(), stat_of(worker)[11:13]
        until = time.monotonic() + 0.3
        wait_until(lambda: time.monotonic() > until)
        after = Path(f"/proc/{worker}/schedstat").read_text(), stat_of(worker)[11:13]
        return after == before and stat_of(worker)[0] == "S"

    with private(Tallied, 1) as (envs, farm):
        (worker,) = envs.get_attr("pid")
        assert_steps_are_direct(envs, farm)
        wait_until(is_still, timeout=3)
        assert_steps_are_direct(envs, farm)
