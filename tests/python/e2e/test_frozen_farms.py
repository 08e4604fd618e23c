"""Where leases never expire, a frozen farm is noticed soon after an env's deadline."""

import functools
import os
import signal

import numpy as np
import pytest
from envs.scripted import GO, HANG, WAIT, Puppet
from support import built_plugin, wait_until
from test_private_farm import children

import envfarm

SLEEP = 4  # A command of tests/plugins/probe.c.
# The farms' own deadlines are minutes long, so only the trainer's can end a wait within this.
SOON = 20


@pytest.fixture
def farm(start_farm):
    offer = "--env", f"probe={built_plugin('probe')}"
    return start_farm(*offer, "--capacity", 16, "--lease-ttl", "never")


def assert_noticed(envs, pid, actions):
    envs.reset(seed=0)
    os.kill(pid, signal.SIGSTOP)
    try:
        envs.step_async(actions)
        with pytest.raises(envfarm.FarmError, match="has not answered, though an env's deadline"):
            envs.step_wait(SOON)
    finally:
        os.kill(pid, signal.SIGCONT)


def assert_run_outlasts_a_freeze(envs, pid, actions, end_the_step=lambda: None):
    """The envs fill their farm, so their replacements need the slots that were abandoned."""

    def is_given_up():
        with pytest.raises(envfarm.FarmTimeout):
            envs.step_wait(0.05)
        return envs.fault_counts["faults"]

    envs.reset(seed=0)
    os.kill(pid, signal.SIGSTOP)
    try:
        envs.step_async(actions)
        wait_until(is_given_up, SOON)
        end_the_step()
    finally:
        os.kill(pid, signal.SIGCONT)
    assert envs.step_wait(SOON)[3].any()
    for _ in range(3):
        envs.step_async(actions)
        observations = envs.step_wait(SOON)[0]
    assert (observations[:, 0] >= 1).all()


def test_a_frozen_private_farm_is_noticed_when_it_fails_to_end_a_hung_env():
    others = children()
    with envfarm.FarmVectorEnv([Puppet] * 2, step_timeout=0.2, on_fault="raise") as envs:
        (farm,) = children() - others
        assert_noticed(envs, farm, [GO, HANG])


def test_a_frozen_listed_farm_is_noticed(farm):
    with (
        envfarm.Farmer([farm.address], connect_timeout=1) as farmer,
        envfarm.make_vec("probe", 2, farms=farmer, step_timeout=0.2, on_fault="raise") as envs,
    ):
        assert_noticed(envs, farm.pid, np.zeros((2, 2)))


def test_a_private_farm_that_thaws_after_it_was_given_up_frees_the_slots_for_the_run(tmp_path):
    others, gate = children(), tmp_path / "gate"
    with envfarm.FarmVectorEnv(
        [functools.partial(Puppet, gate=gate)] * 2, step_timeout=0.2
    ) as envs:
        (farm,) = children() - others
        assert_run_outlasts_a_freeze(envs, farm, [GO, WAIT], gate.touch)


def test_so_does_a_listed_farm_whose_leases_never_expire(farm):
    with (
        envfarm.Farmer([farm.address], connect_timeout=1) as farmer,
        envfarm.make_vec("probe", 16, farms=farmer, step_timeout=0.2, envs_per_worker=8) as envs,
    ):
        assert_run_outlasts_a_freeze(envs, farm.pid, np.zeros((16, 2)))


def test_a_packed_worker_that_is_silent_for_longer_is_not_taken_for_one(farm):
    with (
        envfarm.Farmer([farm.address], connect_timeout=1) as farmer,
        envfarm.make_vec("probe", 16, farms=farmer, step_timeout=0.8, envs_per_worker=16) as envs,
    ):
        envs.reset(seed=0)
        observations = envs.step(np.tile([150.0, SLEEP], (16, 1)))[0]
        assert (observations[:, 0] == 1).all()
        assert envs.fault_counts["faults"] == 0
