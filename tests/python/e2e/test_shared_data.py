"""Factories that hold large data, or objects that do not pickle well, on clean workers."""

import multiprocessing
import os
import signal

import dialogue
import gymnasium
import numpy as np
import pytest
from dialogue import make_key, refused
from envs.scripted import DIE, GO, Puppet

import envfarm

dial = dialogue.dial

MIB = 1 << 20


@pytest.fixture(scope="module")
def key(tmp_path_factory):
    return make_key(tmp_path_factory.mktemp("key") / "key")


@pytest.fixture(scope="module")
def farm(start_module_farm, key):
    flags = "--allow-code", "--env", "cartpole", "--capacity", 16, "--max-message", "3M"
    return start_module_farm(*flags, "--key-file", key)


@pytest.fixture
def listed(farm, key):
    return {"farms": [farm.address], "key_file": key}


def holding(*held):
    def make():
        env = Puppet()
        env.held = held
        env.look = lambda function: function(*held)
        return env

    return make


def mapping_of(pid, address):
    """The inode of the file that a process has mapped there, and how much of it it has copied."""
    inode = None
    with open(f"/proc/{pid}/smaps") as lines:
        for name, *rest in map(str.split, lines):
            if not name.endswith(":"):
                start, end = (int(part, 16) for part in name.split("-"))
                inode = int(rest[3]) if start <= address < end else None
            elif inode is not None and name == "Anonymous:":
                return inode, int(rest[0])


@pytest.mark.parametrize("where", ["listed", "fork", "spawn"])
def test_a_table_travels_once_and_is_mapped_not_copied(where, listed):
    table = np.arange(2 * MIB // 8)
    options = listed if where == "listed" else {"context": where}
    factories = [holding(table, rank) for rank in range(2)]
    with envfarm.FarmVectorEnv(factories, **options) as envs:
        envs.reset()
        envs.step([DIE, GO])
        envs.reset()
        sums = envs.call("look", lambda table, rank: table.sum() + rank)
        places = envs.call("look", lambda table, _: (os.getpid(), table.ctypes.data))
        ((inode, copied),) = {mapping_of(*place) for place in places}
    assert sums == (table.sum(), table.sum() + 1)
    assert inode and not copied


def test_a_write_reaches_no_other_env_or_array(listed):
    def write(first, second):
        first[0] += 1
        return first[0], second[0]

    factories = [holding(np.zeros(MIB // 8), np.zeros(MIB // 8))] * 4
    with envfarm.FarmVectorEnv(factories, envs_per_worker=2, **listed) as envs:
        assert envs.call("look", write) == ((1, 0),) * 4


def test_replay_and_spares_get_the_data(listed):
    factories = [holding(np.ones(MIB // 8)) for _ in range(2)]
    with envfarm.FarmVectorEnv(factories, on_fault="replay", spares=1, **listed) as envs:
        envs.reset(seed=0)
        envs.step([GO, GO])
        os.kill(envs.get_attr("pid")[0], signal.SIGKILL)
        assert envs.step([GO, GO])[0].ravel().tolist() == [2, 2]
        assert envs.call("look", np.sum) == (MIB // 8,) * 2


def test_plain_python_data_travels_once_too(listed):
    words = [str(number) for number in range(100_000)]
    with envfarm.FarmVectorEnv([holding(rank, words) for rank in range(6)], **listed) as envs:
        assert envs.call("look", lambda rank, words: words[-1 - rank]) == tuple(words[:-7:-1])


def test_a_farm_that_needs_a_small_part_of_the_data_gets_whole_codes(start_farm, key):
    flags = "--allow-code", "--key-file", key, "--capacity", 1, "--max-message", "1M"
    farms = [start_farm(*flags).address for _ in range(2)]
    factories = [holding(np.full(600_000, rank, np.uint8), "x" * 70_000) for rank in range(2)]
    with envfarm.FarmVectorEnv(factories, farms=farms, key_file=key) as envs:
        seen = envs.call("look", lambda table, text: (table[-1], len(text)))
    assert seen == ((0, 70_000), (1, 70_000))


def test_a_listed_farm_limits_the_data_and_a_private_one_does_not(listed):
    with pytest.raises(envfarm.FarmError, match="--max-message"):
        envfarm.FarmVectorEnv([holding(np.zeros(4 * MIB, np.uint8))], **listed)
    with envfarm.FarmVectorEnv([holding(np.zeros(257 * MIB, np.uint8))], context="fork") as envs:
        assert envs.call("look", len) == (257 * MIB,)


def test_a_farm_says_which_data_it_holds_and_refuses_wrong_commits(farm, key, dial):
    peer, name = dial(farm, key).hello(), "n" * 32

    def reserve(env="<code>"):
        return peer.call("reserve", {"env": env, "token": "t", "shared_data": name})

    assert "has_shared_data" not in reserve()
    with refused("full", "does not hold"):
        peer.call("commit", "t", 1, None, [b"x"], [name, None])
    with refused("invalid", "name of 32"):
        peer.call("commit", "t", 1, None, [b"x"], ["short", b"data"])
    peer.call("commit", "t", 1, None, [b"x"], [name, b"data"])
    assert reserve("cartpole")["has_shared_data"]
    with refused("invalid", "takes shared data"):
        peer.call("commit", "t", 1, None, None, [name, None])


def test_an_object_that_cannot_be_pickled_is_named(listed):
    with pytest.raises(envfarm.UsageError, match=r"env 1 .*queues\.Queue.*private farm"):
        envfarm.FarmVectorEnv([Puppet, holding(multiprocessing.Queue())], **listed)


def test_an_object_that_a_pickle_changes_is_warned_of_once(listed, caplog):
    held = gymnasium.utils.EzPickle()
    envfarm.FarmVectorEnv([holding(held, rank) for rank in range(2)], **listed).close()
    (warning,) = (each for each in caplog.records if each.levelname == "WARNING")
    assert "EzPickle" in warning.getMessage() and "env 0" in warning.getMessage()


def test_size_alone_does_not_make_packed_envs_share_a_table():
    def write(table):
        table[0] += 1
        return table[0]

    with envfarm.FarmVectorEnv([holding(np.zeros(MIB))] * 2, envs_per_worker=2) as envs:
        assert envs.call("look", write) == (1, 1)
