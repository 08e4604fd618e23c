"""The farm's methods, as a client in any language meets them, and the farm's start and stop."""

import json
import os
import re
import signal
import socket
import sys

import dialogue
import msgpack
import numpy as np
import pynvim.msgpack_rpc
import pytest
import support
from dialogue import ALL_STEPS, HANG, PID, fields, probe, refused, run_farm

import envfarm

dial = dialogue.dial


@pytest.fixture
def farm(start_farm):
    envs = "--env", probe(), "--env", "cartpole"
    return start_farm(*envs, "--capacity", 3, "--close-timeout", 1)


@pytest.fixture
def peer(farm, dial):
    return dial(farm).hello("holder")


def test_a_stock_client_leases_steps_and_releases_cartpole(farm):
    session = pynvim.msgpack_rpc.tcp_session(farm.host, farm.port)
    session.error_wrapper = dialogue.Refused
    try:
        session.request("hello", {"version": 1})
        lease = session.request("acquire", "cartpole")
        start = np.frombuffer(session.request("reset", lease, 7)[0], np.float32)
        steps = [session.request("step", lease, 1)]
        while not steps[-1][2]:
            steps.append(session.request("step", lease, 1))

        assert start.shape == (4,) and np.abs(start).max() <= 0.05
        assert 7 <= len(steps) <= 12  # Pushed one way, the pole soon falls the other.
        assert np.frombuffer(steps[-1][0], np.float32)[2] < -0.2
        assert {step[1] for step in steps} == {1.0}
        assert session.request("release", lease) is True
        with refused("unknown_lease"):
            session.request("step", lease, 1)
    finally:
        session.close()


def test_hello_tells_the_farms_limits(start_farm, dial):
    farm = start_farm("--env", "cartpole", "--max-message", "1M", "--step-timeout", "never")
    peer = dial(farm).hello()
    assert re.fullmatch("[0-9a-f]{32}", peer.greeting["boot"])
    wanted = {"version": 1, "max_message": 1 << 20, "lease_ttl": 30, "step_timeout": None}
    assert wanted.items() <= peer.greeting.items()
    with refused("invalid", "hello already"):
        peer.hello()
    assert peer.call("heartbeat") is None


@pytest.mark.parametrize(
    ("request_", "name", "text"),
    [
        (("describe",), "protocol", "the first request must be hello"),
        (("hello", {"version": 2}), "version", "speaks protocol 1, not 2"),
        (("hello",), "version", 'hello takes {"version": 1}'),
        (("hello", {"version": 1, "holder": "x" * 33}), "invalid", "1 to 32 characters"),
    ],
)
def test_a_bad_opening_is_named_and_ends_the_connection(farm, dial, request_, name, text):
    peer = dial(farm)
    with refused(name, text):
        peer.call(*request_)
    assert peer.next_message() is None


def test_a_bad_request_is_named_and_the_connection_goes_on(peer):
    for request, name, text in [
        (("aquire", "probe"), "invalid", 'did you mean "acquire"'),
        (("acquire", "pong"), "unknown_env", 'does not offer "pong", but offers probe, cartpole'),
        (("acquire",), "unknown_env", "but offers"),
        (("acquire", "probe", 5), "invalid", "the options must be a map"),
        (("acquire", "probe", {"reuze": True}), "invalid", 'did you mean "reuse"'),
        (("acquire", "probe", {"step_timeout": -1}), "invalid", "step_timeout takes seconds"),
        (("acquire_batch", "probe", 0), "invalid", "above 0"),
        (("acquire_batch", "probe", 4), "never_fits", "more than 3"),
        (("spaces", "pong"), "unknown_env", "but offers"),
        (("reserve", {"env": "pong"}), "unknown_env", "but offers"),
        (("commit", "token", 0), "invalid", "a count above 0"),
        (("commit", "token", 1), "full", "the reservation has lapsed"),
        (("step", "0" * 32, 0), "unknown_lease", "you hold no lease of that id"),
        (("reset", 7), "unknown_lease", ""),
        (("inspect",), "unknown_lease", ""),
        (("run", {}), "invalid", "an array of items"),
        (("release", 7), "invalid", "a lease's id"),
        (("release_batch", "id"), "invalid", "an array of ids"),
        (("release_batch", [], ["token"] * 257), "limit", "256 tokens"),
    ]:
        with refused(name, text):
            peer.call(*request)
    assert peer.call("describe")["free"] == 3


def test_a_full_farm_says_so_and_a_release_makes_room_once(farm, peer, dial):
    first, *others = peer.call("acquire_batch", "probe", 3)
    with refused("full", "you hold 3 of its 3"):
        peer.call("acquire", "probe")
    with refused("full", "you hold 0 of its 3"):
        dial(farm).hello().call("acquire", "probe")
    wanted = {"capacity": 3, "free": 0, "leased": 3, "held": 3, "envs": ["probe", "cartpole"]}
    assert wanted.items() <= peer.call("describe").items()

    assert peer.call("release", first) is True
    successor = peer.lease()
    assert peer.call("release", first) is False
    with refused("unknown_lease"):
        peer.count_step(first)
    assert peer.count_step(successor) == 1
    assert peer.call("release_batch", [first, *others, *others]) == 2
    assert peer.call("describe")["leased"] == 1


def test_spaces_and_inspect_describe_an_env_and_spaces_keeps_no_slot(peer):
    plain = peer.call("spaces", "probe")
    larger = peer.call("spaces", "probe", {"env_kwargs": {"extra_bytes": 16}})
    assert plain["observation_space"]["shape"] == [8]
    assert larger["observation_space"]["shape"] == [10]
    leases = peer.call("acquire_batch", "probe", 3)
    assert peer.call("inspect", leases[0]) == plain == peer.call("spaces", "probe")


def test_reserve_holds_slots_until_commit_groups_them_by_worker(farm, peer, dial):
    grant = peer.call("reserve", {"env": "probe", "token": "t", "want": 5})
    assert (grant["granted"], grant["most"], grant["held"]) == (3, 3, 0)
    workers = peer.call("commit", "t", 3, {"envs_per_worker": 2})
    pids = [{fields(peer.call("reset", lease))[PID] for lease in leases} for leases in workers]
    assert sorted(map(len, workers)) == [1, 2]
    assert [len(each) for each in pids] == [1, 1] and pids[0] != pids[1]
    with refused("full", "lapsed"):
        peer.call("commit", "t", 1)

    peer.call("release_batch", [], ["t"])
    assert peer.call("describe")["leased"] == 0


def test_an_acquire_repeated_with_its_token_gives_the_same_leases(farm, peer, dial):
    leases = peer.call("acquire_batch", "probe", 2, {"token": "once"})
    peer.close()
    again = dial(farm).hello("holder")
    assert again.call("acquire_batch", "probe", 2, {"token": "once"}) == leases
    assert again.call("describe")["leased"] == 2
    assert dial(farm).hello().call("acquire", "probe", {"token": "once"}) not in leases


def test_a_repeated_sequence_number_gives_the_stored_result(peer):
    lease = peer.call("acquire", "probe")
    peer.run_one(lease, 1, "reset", [None, None])
    first = peer.run_one(lease, 2, "step", [5, 0])
    assert peer.run_one(lease, 2, "step", [5, 0]) == first
    with refused("invalid", "2 was used for a step"):
        peer.run_one(lease, 2, "reset", [None, None])
    assert fields(peer.run_one(lease, 3, "step", [5, 0]))[ALL_STEPS] == 2
    with refused("invalid", "2 is behind the lease's, 3"):
        peer.run_one(lease, 2, "step", [5, 0])
    assert fields(peer.run_one(lease, None, "step", [5, 0]))[ALL_STEPS] == 3


def test_a_repeated_sequence_number_joins_the_running_item(farm, peer, dial):
    lease = peer.call("acquire", "probe")
    worker = int(fields(peer.run_one(lease, 1, "reset", [None, None]))[PID])
    other = dial(farm).hello("holder")
    item = [lease, 2, "step", [5, 0]]

    os.kill(worker, signal.SIGSTOP)
    asked = peer.send("run", [item])
    assert not peer.is_answered(asked)
    joined = other.send("run", [item])
    with refused("busy", "still running"):
        other.run_one(lease, 3, "step", [5, 0])
    assert not other.is_answered(joined)
    os.kill(worker, signal.SIGCONT)

    assert peer.result(asked) == other.result(joined)
    assert peer.count_step(lease) == 2


def test_each_item_of_a_run_has_its_own_outcome(peer):
    good, ending = peer.lease(), peer.lease()
    items = [[good, None, "close", None], ["0" * 32, None, "step", [0, 0]]]
    items += [[ending, None, "step", [0, 7]], [good, None, "step", [0, 0]], [good]]
    outcomes = peer.call("run", items)
    names = [payload[0] if status else "ok" for status, _, payload in outcomes]
    assert names == ["invalid", "unknown_lease", "ok", "ok", "invalid"]
    assert [ended for _, ended, _ in outcomes] == [False, False, True, False, False]
    assert peer.call("run", []) == []


def test_notifications_are_ignored_and_names_may_be_bin(farm, dial):
    peer = dial(farm)
    peer.socket.sendall(msgpack.packb([2, b"anything", []]))
    peer.call(b"hello", {b"version": 1})
    assert peer.call(b"release", peer.call(b"acquire", b"probe").encode()) is True


def test_goodbye_frees_the_slots_as_does_closing_without_a_token(farm, peer, dial):
    nameless, watcher = dial(farm).hello(), dial(farm).hello()
    peer.lease(), nameless.lease()
    assert peer.call("goodbye") is None
    assert peer.next_message() is None
    assert watcher.call("describe")["leased"] == 1
    nameless.close()
    support.wait_until(lambda: watcher.call("describe")["free"] == 3, timeout=8)


def test_a_slow_env_delays_no_other_worker(peer):
    slow, quick = peer.lease(), peer.lease()
    stuck = peer.send("step", slow, [0, HANG])
    assert [peer.count_step(quick) for _ in range(50)] == list(range(1, 51))
    assert peer.count_step(peer.lease()) == 1
    assert not peer.is_answered(stuck)
    peer.call("release", slow)
    with refused("unknown_lease", "it may have run"):
        peer.result(stuck)


def test_a_farm_serves_over_ipv6(start_farm):
    farm = start_farm("--env", "cartpole", "--listen", "[::1]:0")
    assert farm.address.startswith("[::1]:")
    with envfarm.Farmer([farm.address]) as farmer, farmer.acquire("cartpole") as env:
        env.reset(seed=0)
        assert (env.step(0)[1], env.farm) == (1.0, farm.address)


def test_a_config_file_sets_up_the_farm_and_flags_override_it(start_farm, dial, tmp_path):
    config = tmp_path / "farm.json"
    config.write_text(json.dumps({"env": {"pole": "cartpole"}, "capacity": 7, "lease_ttl": "9s"}))
    peer = dial(start_farm("--config", config, "--capacity", 5)).hello()
    described = peer.call("describe")
    assert (described["envs"], described["capacity"]) == (["pole"], 5)
    assert peer.greeting["lease_ttl"] == 9


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (("--env", "./missing.so"), "No such file"),
        (("--env", "Missing-v0"), "doesn't exist"),
        (("--factory", "missing_module:make"), "No module named 'missing_module'"),
    ],
)
def test_a_source_that_cannot_be_loaded_stops_the_start(source, cause):
    common = "--env", "cartpole", "--listen", "127.0.0.1:0", "--python", sys.executable
    ran = run_farm("serve", *common, *source)
    assert (ran.returncode, ran.stdout) == (1, "")
    assert f"cannot load {source[1]}" in ran.stderr and cause in ran.stderr


def test_a_port_in_use_stops_the_start():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        ran = run_farm("serve", "--env", "cartpole", "--listen", address)
    assert (ran.returncode, ran.stdout) == (1, "")
    assert f"cannot listen on {address}: Address already in use" in ran.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_the_farm_and_it_restarts_on_its_port(start_farm, farm, peer, dial, number):
    lease = peer.lease()
    farm.process.send_signal(number)
    assert farm.process.wait(30) == 0
    assert peer.next_message() is None
    support.wait_until(lambda: not farm.descendants())

    again = dial(start_farm("--env", probe(), "--listen", farm.address)).hello("holder")
    assert again.greeting["boot"] != peer.greeting["boot"]
    with refused("unknown_lease"):
        again.count_step(lease)
