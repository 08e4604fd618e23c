"""The trainer's own code on remote farms, and farms that disagree about an env."""

import importlib
import os
import pickle
import platform
import sys
import traceback
from contextlib import nullcontext

import dialogue
import gymnasium
import msgpack
import numpy as np
import pytest
import support
from dialogue import make_key, probe, refused, run_farm

import envfarm

dial = dialogue.dial


@pytest.fixture(scope="module")
def key(tmp_path_factory):
    return make_key(tmp_path_factory.mktemp("key") / "key")


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """A folder with a module that only `equipped` and the trainer can import."""
    folder = tmp_path_factory.mktemp("library")
    source = "import gymnasium\ndef make(): return gymnasium.make('CartPole-v1')\n"
    (folder / "lab_simulator.py").write_text(source)
    return folder


@pytest.fixture(scope="module")
def equipped(start_module_farm, key, library):
    return start_module_farm("--allow-code", "--key-file", key, "--capacity", 8, cwd=library)


@pytest.fixture(scope="module")
def bare(start_module_farm, key):
    envs = "--allow-code", "--env", "CartPole-v1", "--env", probe()
    return start_module_farm(*envs, "--key-file", key, "--capacity", 8)


def test_allow_code_needs_a_key_even_on_loopback():
    for more in [], ["--insecure"]:
        ran = run_farm("serve", "--allow-code", "--listen", "127.0.0.1:0", *more)
        assert ran.returncode == 2 and "--allow-code" in ran.stderr and "key" in ran.stderr


def test_a_farm_without_the_flag_names_it(start_farm, key):
    farm = start_farm("--env", "cartpole", "--key-file", key)
    with pytest.raises(envfarm.Unavailable, match=f"{farm.address}: .*without --allow-code"):
        envfarm.FarmVectorEnv([dict], farms=[farm.address], key_file=key)


class MakesItsPid:
    """Unpickles as the pid of the process that does so."""

    def __reduce__(self):
        return os.getpid, ()


def test_a_wrapper_is_shipped_and_only_its_worker_unpickles_it(bare, key):
    def make(unpickled_in=MakesItsPid()):  # noqa: B008
        env = gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda r: 3 * r)
        env.pids = unpickled_in, os.getpid()
        return env

    with envfarm.FarmVectorEnv([make] * 2, farms=[bare.address], key_file=key) as envs:
        envs.reset(seed=0)
        assert list(envs.step(np.array([0, 1]))[1]) == [3, 3]
        first, second = envs.get_attr("pids")
        assert first[0] == first[1] != second[1] == second[0]
        assert {first[0], second[0]} <= set(bare.descendants())


def test_code_is_taken_only_for_the_code_env(bare, key, dial, tmp_path):
    peer = dial(bare, key).hello()
    code = pickle.dumps(dialogue.Telltale(tmp_path / "opened"))
    for env in "CartPole-v1", "probe":
        peer.call("reserve", {"env": env, "token": "t"})
        with refused("invalid", "only the env <code> takes code"):
            peer.call("commit", "t", 1, None, [code])
    with refused("invalid", "code for each slot"):
        peer.call("acquire", "<code>")
    assert peer.call("describe")["held"] == 0


def test_the_worker_of_an_offered_env_opens_no_pickle(bare, key, dial, tmp_path):
    peer = dial(bare, key).hello()
    pickled = msgpack.ExtType(6, pickle.dumps(dialogue.Telltale(tmp_path / "opened")))
    lease = peer.lease("CartPole-v1")
    for operation, argument in [
        ("step", pickled),
        ("reset", [pickled, None]),
        ("reset", [None, {"x": pickled}]),
        ("call", ["set", "x", [pickled], {}]),
    ]:
        with refused("invalid", "refused a pickle"):
            peer.run_one(lease, None, operation, argument)
    with refused("(invalid|build_error)", "pickle"):
        peer.lease("CartPole-v1", env_kwargs={"x": pickled})
    assert peer.call("step", lease, 0)[1] == 1
    assert not (tmp_path / "opened").exists()


def test_no_name_from_a_peer_is_imported(start_farm, dial, tmp_path):
    (tmp_path / "planted.py").write_text("open('imported', 'w')\nclass Error(Exception): pass\n")
    peer = dial(start_farm("--env", "CartPole-v1", "--capacity", 2, cwd=tmp_path)).hello()
    with refused("unknown_env"):
        peer.call("acquire", "planted:CartPole-v1")
    with refused("build_error"):
        peer.lease("CartPole-v1", env_kwargs={"id": "planted:CartPole-v1"})
    lease = peer.lease("CartPole-v1", fault_on=["planted.Error"], wait=30)
    with refused("env_error"):
        peer.call("step", lease, 5)
    with refused("invalid", "special name"):
        peer.run_one(lease, None, "call", ["call", "__init__", [], {}])
    assert not (tmp_path / "imported").exists()


@pytest.fixture
def lab_factory(library, monkeypatch):
    monkeypatch.syspath_prepend(library)
    yield importlib.import_module("lab_simulator").make
    del sys.modules["lab_simulator"]


def test_a_missing_module_comes_with_traceback_farm_and_versions(bare, key, lab_factory):
    with pytest.raises(ModuleNotFoundError, match="lab_simulator") as caught:
        envfarm.FarmVectorEnv([lab_factory], farms=[bare.address], key_file=key, ship=False)
    shown = "".join(traceback.format_exception(caught.value))
    versions = f"Python {platform.python_version()}", f"gymnasium {gymnasium.__version__}"
    for part in bare.address, "in the worker of", "Traceback", *versions:
        assert part in shown


def test_a_farm_that_lacks_a_module_is_passed_over(bare, equipped, key, lab_factory, caplog):
    caplog.set_level("INFO", "envfarm")
    farms = [bare.address, equipped.address]

    def bare_was_tried():  # A farm that is slow to answer is not.
        with envfarm.FarmVectorEnv(
            [lab_factory] * 4, farms=farms, key_file=key, ship=False
        ) as envs:
            assert envs.farms == (equipped.address,) * 4
            envs.reset(seed=0)
        return f"{bare.address} is passed over" in caplog.text

    support.wait_until(bare_was_tried, timeout=60)


def test_another_version_of_python_is_named(bare, key, monkeypatch):
    monkeypatch.setattr("envfarm._trainer.ship_code._PYTHON", (3, 99))
    with pytest.raises(
        RuntimeError, match=r"is for Python 3\.99, and this farm runs 3\."
    ) as caught:
        envfarm.FarmVectorEnv([lambda: None], farms=[bare.address], key_file=key)
    assert bare.address in "".join(traceback.format_exception(caught.value))


@pytest.fixture
def start_sim(start_farm):
    return lambda source: start_farm("--env", f"sim={source}", "--capacity", 1)


def test_a_batch_over_farms_with_different_spaces_is_refused(start_sim, dial):
    farms = start_sim("cartpole"), start_sim("pendulum")
    with pytest.raises(envfarm.ConfigError, match="other observation or action spaces") as caught:
        envfarm.make_vec("sim", 2, farms=[farm.address for farm in farms])
    for farm in farms:
        assert farm.address in str(caught.value)
        assert dial(farm).hello().call("acquire", "sim", {"wait": 30})


def test_single_leases_with_different_spaces_are_refused(start_sim):
    with envfarm.Farmer([start_sim("cartpole").address, start_sim("pendulum").address]) as farmer:
        first = farmer.acquire("sim")
        with pytest.raises(envfarm.ConfigError, match=f"spaces than the one on {first.farm}"):
            farmer.acquire("sim")


def test_a_replacement_with_different_spaces_is_passed_over(start_sim, tmp_path):
    doomed, odd, like = start_sim("cartpole"), start_sim("pendulum"), start_sim("cartpole")
    listing = tmp_path / "list.json"
    listing.write_text(f'["{doomed.address}"]')
    with envfarm.Farmer(listing) as farmer, envfarm.make_vec("sim", 1, farms=farmer) as envs:
        envs.reset(seed=0)
        listing.write_text(f'["{odd.address}"]')
        farmer.reload()
        doomed.kill()
        with pytest.raises(envfarm.FarmError, match=f"{odd.address}: .*other observation"):
            envs.step(np.array([0]))

        listing.write_text(f'["{odd.address}", "{like.address}"]')
        farmer.reload()
        assert envs.reset()[0].shape == (1, 4)
        assert envs.farms == (like.address,)


SPELLING = """
import os

import gymnasium as gym

class Spelling(gym.Env):
    observation_space = gym.spaces.Tuple([gym.spaces.Text(3, charset=os.environ["LETTERS"])])
    action_space = gym.spaces.Discrete(2)
"""


@pytest.mark.oldest_gymnasium
@pytest.mark.parametrize("letters, agree", [("éab", True), ("abè", False), ("ab", False)])
def test_farms_agree_on_a_text_whatever_the_order_of_its_characters(
    start_farm, tmp_path, letters, agree
):
    (tmp_path / "spelling.py").write_text(SPELLING)
    flags = "--factory", "spell=spelling:Spelling", "--capacity", 1
    farms = [
        start_farm(*flags, env={"LETTERS": own}, cwd=tmp_path).address for own in ("abé", letters)
    ]
    with envfarm.Farmer(farms) as farmer:
        kinds = [problem["kind"] for problem in farmer.check()["problems"]]
    assert kinds == ([] if agree else ["spaces"])
    refusal = pytest.raises(envfarm.FarmError, match="other observation or action spaces")
    with nullcontext() if agree else refusal:
        envfarm.make_vec("spell", num_envs=2, farms=farms).close()
