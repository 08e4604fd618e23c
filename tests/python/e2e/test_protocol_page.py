"""A client that knows only docs/protocol.md gets from a real farm what that page says."""

import ctypes
import json
import re
import struct

import dialogue
import msgpack
import pytest
from dialogue import refused
from support import ROOT

dial = dialogue.dial

VECTORS = (ROOT / "docs/protocol.md").read_text().split("#### Test vectors")[1].split("\n#")[0]
REPLAY, INFO = map(json.loads, re.findall(r"(?s)```json\n(.*?)```", VECTORS))
ROWS = [
    (bytes.fromhex(data), int(seed, 16), int(result, 16))
    for data, seed, result in re.findall(r"(?m)\| `([\w ]+)` \| `(\w+)` \| `(\w+)` \|$", VECTORS)
]
DIGEST, EMPTY_INFOS_DIGEST, INFO_DIGEST = (ROWS[row][2] for row in (2, 4, 10))


def xxh3(data, seed):
    function = ctypes.CDLL("libxxhash.so.0").XXH3_64bits_withSeed
    function.argtypes = ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64
    function.restype = ctypes.c_uint64
    return function(data, len(data), seed)


def digest_of(transitions):
    digest = 0
    for observation, reward, terminated, truncated, _, *extras in transitions:
        digest = xxh3(msgpack.packb(observation), digest)
        if not (extras and "start" in extras[0]):
            digest = xxh3(struct.pack("<3d", reward, terminated, truncated), digest)
    return digest


@pytest.fixture
def peer(start_farm, dial):
    return dial(start_farm("--env", "cartpole", "--capacity", 2)).hello()


def test_each_row_of_the_test_vectors_is_one_hash():
    assert [xxh3(data, seed) for data, seed, _ in ROWS] == [result for *_, result in ROWS]


def test_cartpole_gives_the_digests_of_the_test_vector(peer):
    lease = peer.call("acquire", "cartpole", {"start_records": True})
    transitions = [peer.run_one(lease, None, *operation) for operation in REPLAY]
    assert ROWS[0][0] in peer.received and ROWS[1][0] in peer.received
    assert digest_of(transitions) == DIGEST
    answer = peer.run_one(lease, None, "restore", {"replay": REPLAY, "details": True})
    assert answer == [DIGEST, EMPTY_INFOS_DIGEST, None]


def test_an_info_gives_the_digest_of_the_test_vector(start_farm, dial):
    peer = dial(start_farm("--factory", "echo=envs.informing:OptionsAsInfo")).hello()
    lease = peer.call("acquire", "echo", {"start_records": True})
    restore = {"replay": [["reset", [None, INFO]]], "details": True}
    assert peer.run_one(lease, None, "restore", restore)[1] == INFO_DIGEST


def test_an_episode_that_an_autoreset_began_goes_on_in_another_lease(peer):
    options = {"start_records": True, "autoreset": "next_step"}
    old, new = peer.call("acquire_batch", "cartpole", 2, options)
    peer.call("reset", old, 7)
    while not peer.call("step", old, 1)[2]:
        pass
    transitions = [peer.call("step", old, 0) for _ in range(3)]
    replay = [["reset", None], ["step", 0], ["step", 0]]
    restore = {"state": transitions[0][5]["start"], "replay": replay}
    assert peer.run_one(new, None, "restore", restore) == digest_of(transitions)
    assert peer.call("step", new, 1)[:5] == peer.call("step", old, 1)[:5]


def test_a_checkpoint_is_followed_by_the_step_that_brought_it(peer):
    options = {"start_records": True, "checkpoint_steps": 2}
    old, new = peer.call("acquire_batch", "cartpole", 2, options)
    assert peer.call("inspect", old)["saves_mid_episode"] is True
    peer.call("reset", old, 7)
    last = [peer.call("step", old, 1) for _ in range(3)][-1]
    restore = {"state": last[5]["checkpoint"], "mid_episode": True, "replay": [["step", 1]]}
    assert peer.run_one(new, None, "restore", restore) == digest_of([last])


def test_an_env_moves_at_its_reset(peer):
    old, new = peer.call("acquire_batch", "cartpole", 2, {"autoreset": "same_step"})
    peer.call("reset", old, 7)
    while isinstance(payload := peer.run_one(old, None, "depart", ["step", 1]), list):
        assert not payload[2]
    moved = peer.run_one(new, None, "resume", payload["handover"])
    assert moved[2] and "final_observation" in moved[5]


def test_describe_names_the_envs_and_draining_is_announced(start_farm, dial):
    peer = dial(start_farm("--env", "pole=cartpole", "--env", "pendulum"))
    peer.call("hello", {"version": 1, "notices": True})
    assert peer.call("describe")["envs"] == ["pole", "pendulum"]
    for draining in True, False:
        peer.call("drain", draining)
        assert msgpack.packb([2, "draining", [draining]]) in peer.received


def test_options_that_exclude_each_other_are_invalid(peer):
    with refused("invalid", "reuse"):
        peer.call("acquire_batch", "cartpole", 2, {"reuse": True, "envs_per_worker": 2})
    with refused("invalid", "autoreset"):
        peer.call(
            "acquire", "cartpole", {"parent": peer.lease("cartpole"), "autoreset": "disabled"}
        )
