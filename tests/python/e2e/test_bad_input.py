"""Peers that pass a farm's limits, while another holder goes on stepping."""

import contextlib
import itertools
import os
import resource
import signal
import socket
import time

import dialogue
import msgpack
import numpy as np
import pytest
import support
from dialogue import (
    ALL_STEPS,
    HANG,
    IDLE,
    MIB,
    PRINT,
    fields,
    is_closed,
    peak_memory,
    probe,
    refused,
    resident_memory,
)

import envfarm

dial = dialogue.dial


@pytest.fixture
def start_watched(start_farm):
    """Starts a farm on which a farmer holds a lease.

    `farm.check(growth)` steps that lease, and bounds the rise of the farm's peak memory. It runs
    once more as the test ends.
    """
    with contextlib.ExitStack() as cleanup:

        def start(*args, growth=16 * MIB):
            common = "--env", probe(), "--capacity", 6, "--close-timeout", "200ms"
            farm = start_farm(*common, *args, env=dialogue.lean_environment())
            env = cleanup.enter_context(envfarm.Farmer([farm.address])).acquire("probe")
            env.reset()
            before, steps = peak_memory(farm), itertools.count(1)

            def check():
                assert env.step(IDLE)[0][ALL_STEPS] == next(steps)
                assert peak_memory(farm) - before < growth

            farm.check = check
            cleanup.callback(check)
            return farm

        yield start


def header(kind, length):
    return bytes([kind]) + length.to_bytes(4)


HEARTBEAT = b"\x94\x00\x07\xa9heartbeat"  # Its params come next.
BIN, ARRAY, MAP = 0xC6, 0xDD, 0xDF


def last_words(peer):
    with pytest.raises(dialogue.Refused) as caught:
        peer.result(0)
    assert peer.next_message() is None
    return str(caught.value)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (HEARTBEAT + b"\x91" + header(BIN, 256 * MIB), "limit: a message of 268435475 bytes"),
        (HEARTBEAT + header(ARRAY, 2**32 - 1), "limit: a message of"),
        (HEARTBEAT + b"\x91" + header(MAP, 2**31), "limit: a message of"),
        (HEARTBEAT + header(ARRAY, 2**24), "limit: a message has more than 16777216 elements"),
        (HEARTBEAT + b"\x91" * 64, "limit: a message is nested more than 64 deep"),
        (HEARTBEAT + b"\x91\xc1", "protocol: byte 0xc1"),
        (HEARTBEAT + b"\x05", "protocol: a request is [0, id, method, params]"),
        (msgpack.packb([0, 2**32, "heartbeat", []]), "protocol: a request is"),
        (msgpack.packb({"method": "heartbeat"}), "protocol: a message must be a MessagePack array"),
        (b"GET / HTTP/1.1\r\n\r\n", "protocol: the peer sent text, such as HTTP"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_a_bad_message_is_refused_by_its_first_bytes(start_watched, dial, data, words):
    peer = dial(start_watched()).hello()
    peer.socket.sendall(data)
    assert last_words(peer).startswith(words)


def test_a_message_at_the_limits_is_taken(start_watched, dial):
    peer = dial(start_watched("--max-message", "64K")).hello()
    peer.socket.sendall(HEARTBEAT + b"\x91" * 63 + b"\x00")
    assert peer.result(7) is None
    filling = 65536 - len(HEARTBEAT) - 6
    peer.socket.sendall(HEARTBEAT + b"\x91" + header(BIN, filling) + bytes(filling))
    assert peer.result(7) is None


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"\x94\x00\x01\xa5hello\x91" + header(BIN, 4096), "passes the limit of 4096"),
        (b"POST /step HTTP/1.1\r\nHost: farm\r\n\r\n" + bytes(100_000), "such as HTTP"),
    ],
    ids=["large", "http"],
)
def test_a_stranger_is_told_what_is_wrong(start_watched, dial, data, words):
    peer = dial(start_watched())
    peer.socket.sendall(data)
    assert words in last_words(peer)


def test_calls_and_items_in_flight_are_limited(start_watched, dial):
    farm = start_watched(growth=96 * MIB)
    calls, items = dial(farm).hello("holder"), dial(farm).hello("holder")
    lease = calls.lease()
    stuck = [lease, 2, "step", [0, HANG]]

    numbers = [calls.send("run", [stuck]) for _ in range(8192)]
    with refused("limit", "8192 calls"):
        calls.call("run", [stuck])
    assert not calls.is_answered(numbers[-1])
    number = items.send("run", [stuck] * 65536)
    with refused("limit", "65536 items"):
        items.call("run", [stuck])
    farm.check()

    calls.call("release", lease)
    assert len(items.result(number)) == 65536
    assert calls.count_step(calls.lease()) == items.count_step(items.lease()) == 1


def test_waits_for_slots_are_limited(start_watched, dial):
    peer = dial(start_watched("--capacity", 1)).hello()
    numbers = [peer.send("acquire", "probe", {"wait": 60}) for _ in range(64)]
    with refused("limit", "64 times at once"):
        peer.call("acquire", "probe", {"wait": 60})
    assert not peer.is_answered(numbers[-1])


def try_hello(dial, farm):
    peer = dial(farm)
    with contextlib.suppress(dialogue.Refused):
        return peer.hello()
    peer.close()
    return None


def test_connections_are_limited(start_watched, dial):
    farm = start_watched("--max-connections", 8)
    peers = []
    with refused("limit", "its limit of 8 connections"):
        for _ in range(8):
            peers.append(dial(farm).hello())
    farm.check()
    peers[0].close()
    support.wait_until(lambda: try_hello(dial, farm))


def test_a_peer_that_never_reads_is_no_longer_read(start_watched, dial):
    farm = start_watched()
    peer = dial(farm).hello()
    lease = peer.lease(env_kwargs={"extra_bytes": MIB})
    requests = msgpack.packb([0, 9, "run", [[[lease, 1, "reset", None]]]]) * 1000

    peer.socket.settimeout(0.3)
    with pytest.raises(TimeoutError):
        for _ in range(2000):
            peer.socket.sendall(requests)
            farm.check()
    farm.check()
    peer.socket.settimeout(dialogue.PATIENCE)
    assert all(len(fields(peer.result(9)[0][2])) == 8 + MIB // 8 for _ in range(20))


def test_a_peer_that_trickles_holds_up_nobody_and_is_answered(start_watched, dial):
    farm = start_watched()
    peer = dial(farm).hello()
    peer.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for byte in msgpack.packb([0, 70000, "step", [peer.lease(), [1.5, 0]]]):
        peer.socket.sendall(bytes([byte]))
        farm.check()
    assert peer.result(70000)[1] == 1.5


def test_unfinished_messages_share_one_budget(start_watched, dial):
    budget = 4 * 4 * MIB + 64 * MIB
    farm = start_watched("--max-message", "4M", growth=2 * budget)
    peers = [dial(farm).hello() for _ in range(80)]
    for peer in peers:
        peer.socket.sendall(HEARTBEAT + b"\x91" + header(BIN, 3 * MIB + 1) + bytes(3 * MIB))
        farm.check()
    support.wait_until(
        lambda: sum(not is_closed(peer.socket) for peer in peers) <= budget / 3 / MIB
    )
    peers[-1].socket.sendall(b"\0")
    assert peers[-1].result(7) is None


def test_a_few_more_bytes_do_not_keep_a_large_message_in_memory(start_watched, dial):
    farm = start_watched(growth=512 * MIB)
    before, peer = resident_memory(farm), dial(farm).hello()
    peer.socket.sendall(HEARTBEAT + b"\x91" + header(BIN, 64 * MIB) + bytes(64 * MIB) + HEARTBEAT)
    assert peer.result(7) is None
    support.wait_until(lambda: resident_memory(farm) - before < 32 * MIB)
    peer.socket.sendall(b"\x90")
    assert peer.result(7) is None


def test_a_long_pipeline_of_requests_takes_turns_with_other_peers(start_watched, dial):
    farm = start_watched()
    hog, other = dial(farm).hello("holder"), dial(farm).hello("holder")
    lease = hog.lease()
    hog.call("step", lease, [40_000, PRINT])
    search = msgpack.packb([0, 9, "logs", [{"lease": 99}]])  # Goes through every line.

    farm.process.send_signal(signal.SIGSTOP)
    hog.socket.sendall(search * 400 + msgpack.packb([0, 10, "release", [lease]]))
    number = other.send("describe")
    farm.process.send_signal(signal.SIGCONT)
    assert other.result(number)["held"] == 1
    assert hog.result(10) is True


def test_results_cannot_be_piled_up_behind_a_slow_item(start_watched, dial):
    farm = start_watched("--max-message", "4M", growth=64 * MIB)
    holder = dial(farm).hello("holder")
    stuck = [holder.lease(), 2, "step", [0, HANG]]
    large = holder.lease(env_kwargs={"extra_bytes": 3 * MIB})
    numbers = []
    for sequence in range(2, 42):
        item = [large, sequence, "step", [0, 0]]
        numbers.append(holder.send("run", [stuck, item]))
        holder.run_one(*item)
    farm.check()

    holder.call("release", stuck[0])
    assert "a later one has freed its result" in holder.result(numbers[0])[1][2][1]
    assert fields(holder.result(numbers[-1])[1][2])[ALL_STEPS] == 40


def test_a_farm_out_of_descriptors_says_so_and_recovers(start_watched, dial):
    farm = start_watched()
    holder = dial(farm).hello()
    limits = resource.prlimit(farm.pid, resource.RLIMIT_NOFILE)
    highest = max(map(int, os.listdir(f"/proc/{farm.pid}/fd")))
    resource.prlimit(farm.pid, resource.RLIMIT_NOFILE, (highest + 4, limits[1]))

    peers = []
    with refused("limit", "out of file descriptors"):
        for _ in range(highest):
            peers.append(dial(farm).hello())
    with refused("fault", "Too many open files"):
        holder.lease()
    farm.check()

    for peer in peers:
        peer.close()
    support.wait_until(lambda: try_hello(dial, farm))
    resource.prlimit(farm.pid, resource.RLIMIT_NOFILE, limits)
    assert holder.count_step(holder.lease()) == 1


def test_a_wrong_action_from_a_bare_client_does_not_reach_the_env(start_watched, dial):
    peer = dial(start_watched()).hello()
    lease = peer.lease()
    for action in [0], [0, 0, 0], [[0, 0], [0, 0]], bytes(15), "left", None, {"a": 1}, [0, "b"]:
        with refused("invalid", "action"):
            peer.call("step", lease, action)
    assert peer.count_step(lease) == 1


def test_a_wrong_action_in_a_batch_is_refused_before_any_env_steps(start_watched):
    with envfarm.make_vec("probe", 3, farms=[start_watched().address]) as envs:
        envs.reset()
        for actions in np.zeros((2, 2)), np.zeros((4, 2)), [IDLE, IDLE, np.zeros(3)]:
            with pytest.raises(envfarm.UsageError, match="for 3 envs|env 2"):
                envs.step(actions)
        assert list(envs.step(np.zeros((3, 2)))[0][:, ALL_STEPS]) == [1, 1, 1]


def assert_whole(observation, steps):
    assert observation[ALL_STEPS] == steps
    assert np.array_equal(observation[8:], np.arange(8 + steps, len(observation) + steps))


def test_64_mib_observations_arrive_whole_and_cost_nobody_a_lease(start_watched):
    ttl = 2
    farm = start_watched("--lease-ttl", ttl, growth=512 * MIB)
    with envfarm.Farmer([farm.address]) as farmer:
        env = farmer.acquire("probe", env_kwargs={"extra_bytes": 64 * MIB})
        assert env.reset()[0].nbytes == 64 * MIB + 64
        until, steps = time.monotonic() + 1.25 * ttl, itertools.count(1)
        while time.monotonic() < until:
            assert_whole(env.step(IDLE)[0], next(steps))


@pytest.mark.parametrize(
    ("size", "limit", "packing"), [(64 * MIB, "65M", 1), (40_000, "64K", 1), (40_000, "64K", 3)]
)
def test_a_batch_too_large_for_one_reply_comes_in_several(start_watched, size, limit, packing):
    farm = start_watched("--max-message", limit, growth=16 * size + 16 * MIB)
    options = {"env_kwargs": {"extra_bytes": size}, "envs_per_worker": packing}
    with envfarm.make_vec("probe", 3, farms=[farm.address], **options) as envs:
        envs.reset()
        observations, rewards, *_ = envs.step(np.array([[1.0, 0], [2, 0], [3, 0]]))
    assert list(rewards) == list(observations[:, 3]) == [1, 2, 3]
    for observation in observations:
        assert_whole(observation, 1)


LADEN = """
import gymnasium
def make():
    env = gymnasium.make("CartPole-v1")
    env.ballast = lambda size: bytes(size)
    return env
"""


def test_a_result_or_argument_over_the_limit_fails_only_that_call(start_farm, tmp_path):
    (tmp_path / "laden.py").write_text(LADEN)
    farm = start_farm("--factory", "laden=laden:make", "--max-message", "64K", cwd=tmp_path)
    with envfarm.Farmer([farm.address]) as farmer, farmer.acquire("laden") as env:
        env.reset(seed=0)
        with pytest.raises(envfarm.UsageError, match="the call ran, .* --max-message of 65536"):
            env.call("ballast", 70_000)
        with pytest.raises(envfarm.UsageError, match="--max-message; the call did not run"):
            env.call("ballast", bytes(70_000))
        assert len(env.call("ballast", 60_000)) == 60_000
        assert env.step(0)[1] == 1


def test_a_result_over_the_limit_fails_only_that_item(start_watched, dial):
    peer = dial(start_watched("--max-message", "64K")).hello()
    small, large = (
        peer.lease(),
        peer.call("acquire", "probe", {"env_kwargs": {"extra_bytes": 70000}}),
    )
    outcomes = peer.call("run", [[large, None, "reset", [0, None]], [small, None, "step", [0, 0]]])
    assert outcomes[0][2][0] == "limit" and "--max-message of 65536" in outcomes[0][2][1]
    assert fields(outcomes[1][2])[ALL_STEPS] == 1
    assert peer.call("describe")["held"] == 2
