"""`Farmer.local`, and `acquire` with a factory."""

import functools
import os
import subprocess
import threading

import gymnasium
import numpy as np
import psutil
import pytest
from envs.scripted import DIE, GO, Puppet
from oracles import assert_same_run
from support import built_program, is_alive, wait_until

import envfarm


class Probe(gymnasium.Env):
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, size=1, held=None):
        self.observation_space = gymnasium.spaces.Box(0, 255, (size,), np.uint8)
        self.held = held
        self.pid = os.getpid()
        self.template = psutil.Process().parent().ppid()

    def reset(self, *, seed=None, options=None):
        return np.ones(self.observation_space.shape, np.uint8), {}

    def step(self, action):
        return self.reset()[0], 0.0, False, False, {}


@pytest.fixture(scope="module")
def farmer():
    with envfarm.Farmer.local(capacity=4) as farmer:
        yield farmer


def test_an_id_equals_the_env_made_here(farmer):
    local = gymnasium.wrappers.TransformReward(gymnasium.make("Pendulum-v1", g=3.0), float)
    with farmer.acquire("Pendulum-v1", env_kwargs={"g": 3.0}) as env:
        assert (env.spec.id, env.spec.kwargs) == ("Pendulum-v1", {"g": 3.0})
        assert assert_same_run(env, local, 200) == 1


def test_handles_and_vector_envs_of_different_kinds_share_the_slots(farmer):
    with farmer.acquire("cartpole") as native, farmer.acquire(Probe, env_kwargs={"size": 3}) as own:
        envs = envfarm.make_vec("Pendulum-v1", 2, farms=farmer)
        assert envs.reset(seed=0)[0].shape == (2, 3)
        assert (native.reset()[0].shape, own.reset()[0].shape) == ((4,), (3,))
        assert farmer.try_acquire("cartpole") is None
        envs.close()
        farmer.acquire("cartpole").close()


def test_factories_that_need_the_same_modules_share_a_template(farmer):
    with farmer.acquire(Probe) as first, farmer.acquire(functools.partial(Probe, 2)) as second:
        assert first.get_attr("pid") != second.get_attr("pid")
        assert first.get_attr("template") == second.get_attr("template")
        assert __name__ in psutil.Process(first.get_attr("template")).cmdline()[-1].split()


def test_large_data_reaches_the_env(farmer):
    data = np.arange(100_000)
    with farmer.acquire(Probe, env_kwargs={"held": data}) as env:
        np.testing.assert_array_equal(env.get_attr("held"), data)


@pytest.mark.parametrize(
    ("make", "named"),
    [(threading.Lock, "_thread.lock"), (lambda: gymnasium.utils.EzPickle(), "EzPickle")],
)
def test_what_a_pickle_would_change_is_refused_by_name(farmer, make, named):
    with pytest.raises(envfarm.UsageError, match=f"{named}.*inside the factory"):
        farmer.acquire(Probe, env_kwargs={"held": make()})


def test_bad_requests_leave_the_farm_serving(farmer):
    with pytest.raises(TypeError, match="function or class"):
        farmer.acquire(3)
    with pytest.raises(envfarm.FarmError, match="missing.so"):
        farmer.acquire("./missing.so")
    with pytest.raises(gymnasium.error.NameNotFound):
        farmer.acquire("Missing-v0")
    with farmer.acquire(Puppet) as env:
        env.reset()
        with pytest.raises(envfarm.EnvFault):
            env.step(DIE)
    with farmer.acquire(Puppet) as env:
        env.reset()
        env.step(GO)


@pytest.mark.parametrize("capacity", [0, -1, 1.5, "many", 10**9])
def test_a_wrong_capacity_is_refused_at_once(capacity):
    with pytest.raises(envfarm.UsageError, match="capacity"):
        envfarm.Farmer.local(capacity=capacity)


def test_released_envs_give_their_shared_memory_back():
    def arena_bytes():
        files = (f"/proc/self/fd/{fd}" for fd in set(os.listdir("/proc/self/fd")) - before)
        return sum(os.stat(path).st_blocks * 512 for path in files if os.path.isfile(path))

    before = set(os.listdir("/proc/self/fd"))
    with envfarm.Farmer.local(capacity=1) as farmer:
        with farmer.acquire(Probe, env_kwargs={"size": 1 << 20}) as env:
            env.reset()
            env.step(0)
            assert arena_bytes() > 1 << 20
            pid = env.get_attr("pid")
        assert arena_bytes() < 1 << 20
    wait_until(lambda: not is_alive(pid))


def test_a_listed_farm_takes_a_factory_only_if_it_allows_code(start_farm, tmp_path):
    key = tmp_path / "key"
    subprocess.run([built_program("farm"), "keygen", key], check=True, capture_output=True)
    allowing = start_farm("--allow-code", "--key-file", key)
    with envfarm.Farmer([allowing.address], key_file=key) as farmer:
        env = farmer.acquire(lambda: gymnasium.make("CartPole-v1"), on_fault="replay")
        assert env.reset(seed=0)[0].shape == (4,)
    with (
        envfarm.Farmer([start_farm("--env", "cartpole").address]) as farmer,
        pytest.raises(envfarm.FarmError, match="--allow-code"),
    ):
        farmer.acquire(Probe)


def test_each_lease_gets_the_registry_as_it_is_then(farmer, monkeypatch):
    for steps in 3, 4:
        monkeypatch.setattr(gymnasium.spec("Pendulum-v1"), "max_episode_steps", steps)
        with farmer.acquire(lambda: gymnasium.make("Pendulum-v1")) as env:
            assert env.get_attr("_max_episode_steps") == steps
