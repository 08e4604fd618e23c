"""A Farmer and the single envs that it leases."""

import json
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import pytest
from envs.scripted import DIE, DISCONNECT, GO, RAISE, WAIT, OutOfCheese
from gymnasium.utils.env_checker import check_env
from oracles import assert_same_run
from support import wait_until

import envfarm


@pytest.fixture(scope="module")
def farm(start_module_farm):
    return start_module_farm(
        *("--factory", "puppet=envs.scripted:Puppet", "--env", "Pendulum-v1"),
        *("--env", "cartpole", "--capacity", 2),
    )


@pytest.fixture
def farmer(farm):
    with envfarm.Farmer([farm.address]) as farmer:
        yield farmer


@pytest.mark.oldest_gymnasium
@pytest.mark.filterwarnings("ignore:.*WARN")
@pytest.mark.parametrize("name", ["Pendulum-v1", "cartpole", "puppet"])
def test_a_handle_passes_check_env(farmer, name):
    kwargs = {"render_mode": "rgb_array", "orders": 1} if name == "puppet" else None
    with farmer.acquire(name, env_kwargs=kwargs) as env:
        # With a spec, the checker would open a window on this machine.
        check_env(env, skip_render_check=env.spec is not None)


@pytest.mark.oldest_gymnasium
def test_a_handle_equals_the_env_made_here(farmer):
    local = gymnasium.make("Pendulum-v1", g=3.0)
    with farmer.acquire("Pendulum-v1", env_kwargs={"g": 3.0}) as env:
        assert (env.spec.id, env.spec.kwargs) == ("Pendulum-v1", {"g": 3.0})
        assert env.observation_space == local.observation_space
        as_float = gymnasium.wrappers.TransformReward(local, float)
        assert assert_same_run(env, as_float, 200) == 1


def test_a_handle_reaches_attributes_and_tells_its_farm(farm, farmer):
    with farmer.acquire("puppet") as env:
        assert env.farm == farm.address
        assert env.call("add", 1, b=2) == 3
        env.set_attr("colour", ("blue", 2))
        assert env.get_attr("colour") == ("blue", 2)
        with pytest.raises(ValueError, match="cannot travel|method"):
            env.get_attr("add")


def test_a_slot_comes_back_on_close_on_leaving_with_and_on_collection(farmer):
    kept = farmer.acquire("cartpole")
    env = farmer.acquire("cartpole")
    assert farmer.try_acquire("cartpole") is None
    with pytest.raises(envfarm.Unavailable, match="full"):
        farmer.acquire("cartpole", timeout=0.05)
    env.close()
    with farmer.acquire("cartpole", timeout=5) as env:
        env.reset()
    farmer.acquire("cartpole", timeout=5).reset()
    farmer.acquire("cartpole", timeout=5).close()
    kept.close()


def test_a_handle_outlives_a_collected_farmer_but_not_a_closed_one(farm, farmer):
    orphan = envfarm.Farmer([farm.address]).acquire("cartpole")
    assert orphan.reset()[0] in orphan.observation_space
    env = farmer.acquire("cartpole")
    farmer.close()
    for call in env.reset, farmer.reload, lambda: farmer.acquire("cartpole"):
        with pytest.raises(envfarm.LeaseEnded):
            call()
    env.close()
    orphan.close()


def test_an_unknown_env_is_an_error_even_for_try_acquire(farmer):
    with pytest.raises(envfarm.Unavailable, match="puppet"):
        farmer.try_acquire("muppet")


def test_exceptions_keep_their_type_and_leave_the_lease_good(farmer, monkeypatch):
    with pytest.raises(TypeError, match="flavour"):
        farmer.acquire("puppet", env_kwargs={"flavour": 1})
    with farmer.acquire("puppet") as env:
        env.reset()
        with pytest.raises(OutOfCheese):
            env.step(RAISE)
        monkeypatch.delitem(sys.modules, "envs.scripted")
        with pytest.raises(envfarm.EnvError, match="OutOfCheese") as caught:
            env.step(RAISE)
        assert "raise OutOfCheese" in "".join(traceback.format_exception(caught.value))
        assert env.step(GO)[0] == [1]


@pytest.mark.parametrize("order", [DIE, DISCONNECT])
def test_a_fault_ends_the_lease(farmer, order):
    with farmer.acquire("puppet", fault_on=[KeyError, "builtins.ConnectionError"]) as env:
        env.reset()
        with pytest.raises(envfarm.EnvFault):
            env.step(order)
        with pytest.raises(envfarm.LeaseEnded):
            env.reset()


def test_reuse_keeps_the_worker(farmer):
    def pid(**options):
        with farmer.acquire("puppet", **options) as env:
            return env.get_attr("pid")

    assert pid() != pid()
    seen = []
    wait_until(lambda: seen.append(pid(reuse=True)) or len(set(seen)) < len(seen))


@pytest.mark.parametrize("closed", ["env", "farmer"])
def test_a_second_thread_is_refused_but_may_close(farmer, tmp_path, closed):
    env = farmer.acquire("puppet", env_kwargs={"gate": str(tmp_path / "gate")})
    env.reset()

    def is_refused():
        try:
            return not env.farm
        except envfarm.UsageError as error:
            return "one thread at a time" in str(error)

    with ThreadPoolExecutor(1) as pool:
        step = pool.submit(env.step, WAIT)
        wait_until(is_refused)
        (env if closed == "env" else farmer).close()
        with pytest.raises(envfarm.LeaseEnded, match=f"the {closed} is closed"):
            step.result(5)
    (tmp_path / "gate").touch()


def test_threads_share_a_farmer(farmer):
    def play(seed):
        with farmer.acquire("cartpole") as env:
            env.reset(seed=seed % 2)
            return [env.step(step % 2)[0].tolist() for step in range(8)]

    with ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(play, range(16)))
    assert runs == runs[:2] * 8
    assert runs[0] != runs[1]


def test_a_list_file_is_read_and_reloaded(farm, tmp_path):
    path = tmp_path / "farms.json"
    with pytest.raises(envfarm.ConfigError, match="farms.json"):
        envfarm.Farmer(path)
    path.write_text(json.dumps([farm.address]))
    with envfarm.Farmer(path, name="tester", connect_timeout=2.5) as farmer:
        path.write_text('[{"host": "127.0.0.1", "port": 70000}]')
        with pytest.raises(envfarm.ConfigError, match="70000"):
            farmer.reload()
        assert farmer.acquire("cartpole").farm == farm.address
