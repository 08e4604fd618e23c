"""When an env's files change on a farm, new leases get the new code and running ones do not."""

import re
import shutil

import dialogue
import pytest
import support
from dialogue import refused
from support import wait_until

import envfarm

MAZE = """
import gymnasium, rules
class Maze(gymnasium.Env):
    action_space = gymnasium.spaces.Discrete(2)
    observation_space = gymnasium.spaces.Discrete(rules.PRIZE)
    def reset(self, *, seed=None, options=None):
        return 0, {}
    def step(self, action):
        return 0, float(rules.PRIZE), False, False, {}
"""
PATIENCE = 60

dial = dialogue.dial


@pytest.fixture
def start_maze(start_farm):
    def start(folder, rules="PRIZE = 1"):
        folder.mkdir(exist_ok=True)
        (folder / "maze.py").write_text(MAZE)
        (folder / "rules.py").write_text(rules)
        args = "--factory", "maze=maze:Maze", "--capacity", 4
        return start_farm(*args, cwd=folder, env={"PYTHONDONTWRITEBYTECODE": "1"})

    return start


def env_status(peer):
    return peer.call("status")["envs"][0]


def await_other_code(peer, fingerprint):
    wait_until(lambda: env_status(peer)["fingerprint"] != fingerprint, PATIENCE)


def prize(peer, lease):
    return peer.call("step", lease, 0)[1]


def deploy(source, target, tail=b""):
    """Replace the file, as a linker does. Bytes after its end do not change what a library does."""
    fresh = target.with_suffix(".new")
    shutil.copy(source, fresh)
    with fresh.open("ab") as file:
        file.write(tail)
    fresh.replace(target)
    return target


def test_only_new_leases_get_a_changed_module(start_maze, dial, tmp_path):
    farm = start_maze(tmp_path)
    [old_template] = farm.descendants()
    peer = dial(farm).hello()
    running, warm = peer.lease("maze", recycle_steps=1), peer.lease("maze", reuse=True)
    peer.call("release", peer.lease("maze", reuse=True))
    old = peer.call("spaces", "maze")
    assert env_status(peer)["fingerprint"] == old["fingerprint"]
    assert re.fullmatch("[0-9a-f]{16}", old["fingerprint"])

    (tmp_path / "rules.py").write_text("PRIZE = 2")
    await_other_code(peer, old["fingerprint"])
    peer.call("release", warm)
    assert prize(peer, peer.lease("maze", reuse=True)) == 2
    for _ in range(2):
        assert prize(peer, running) == 1
        peer.call("reset", running)
    assert env_status(peer)["counters"]["recycles"] == 2
    assert peer.call("inspect", running)["fingerprint"] == old["fingerprint"]
    new = peer.call("spaces", "maze")
    assert (new["observation_space"]["n"], new["fingerprint"]) == (
        2,
        env_status(peer)["fingerprint"],
    )

    assert support.is_alive(old_template)
    peer.call("release", running)
    wait_until(lambda: not support.is_alive(old_template), PATIENCE)


def test_a_source_that_no_longer_loads_fails_new_leases_until_it_is_mended(
    start_maze, dial, tmp_path
):
    peer = dial(start_maze(tmp_path)).hello()
    running = peer.lease("maze")
    (tmp_path / "rules.py").write_text("from prizes import PRIZE")
    assert "No module named 'prizes'" in wait_until(lambda: env_status(peer)["problem"], PATIENCE)
    with refused("fault", "No module named 'prizes'"):
        peer.lease("maze")
    assert prize(peer, running) == 1
    entry = peer.call("errors")["entries"][0]
    assert (entry["kind"], entry["holder"]) == ("load", None)
    assert "No module named 'prizes'" in entry["message"]

    (tmp_path / "prizes.py").write_text("PRIZE = 3")
    assert prize(peer, peer.lease("maze")) == 3
    assert env_status(peer)["problem"] is None


def test_a_module_that_changes_while_it_loads_is_loaded_once_more(start_maze, dial, tmp_path):
    rules = "PRIZE = 1\nwith open(__file__, 'a') as file: file.write('\\nPRIZE += 1')"
    peer = dial(start_maze(tmp_path, rules)).hello()
    assert [prize(peer, peer.lease("maze")) for _ in range(3)] == [2, 2, 2]


def test_equal_python_code_in_two_places_has_one_fingerprint(start_maze, dial, tmp_path):
    here, there = (dial(start_maze(tmp_path / name)).hello() for name in ("here", "there"))
    assert env_status(here)["fingerprint"] == env_status(there)["fingerprint"]


def test_an_acquire_notices_a_new_plugin_and_a_missing_one(start_farm, dial, tmp_path):
    plugin = deploy(support.built_plugin("probe"), tmp_path / "env.so")
    farm = start_farm("--env", f"mine={plugin}", "--capacity", 4)
    peer = dial(farm).hello()
    running = peer.lease("mine")

    deploy(support.built_path("examples/plugins/corridor.so"), plugin)
    assert peer.call("inspect", peer.lease("mine"))["action_space"]["type"] == "discrete"
    plugin.unlink()
    fails = pytest.raises(envfarm.FarmError, match="cannot load the plug-in")
    with envfarm.Farmer([farm.address]) as farmer, fails:
        farmer.acquire("mine")
    assert peer.count_step(running) == 1


@pytest.mark.parametrize(("tail", "warnings"), [(b"", 0), (b"changed", 1)])
def test_a_batch_warns_once_if_its_farms_code_differs(start_farm, tmp_path, caplog, tail, warnings):
    probe = support.built_plugin("probe")
    plugins = probe, deploy(probe, tmp_path / "copy.so", tail)
    farms = [start_farm("--env", f"probe={path}", "--capacity", 2).address for path in plugins]
    envfarm.make_vec("probe", 4, farms=farms).close()
    warned = [message for message in caplog.messages if "different code" in message]
    assert len(warned) == warnings
    assert all(farm in message for farm in farms for message in warned)


def test_a_private_farm_replaces_an_env_with_the_code_that_it_began_with(tmp_path):
    plugin = deploy(support.built_plugin("probe"), tmp_path / "env.so")
    envs = envfarm.make_vec(plugin, 1)
    try:
        envs.reset()
        plugin.unlink()
        assert "fault" in envs.step([[0.0, float(dialogue.CRASH)]])[4]
        envs.step([[0.0, 0.0]])
        assert envs.step([[5.0, 0.0]])[1] == [5]
    finally:
        envs.close()
