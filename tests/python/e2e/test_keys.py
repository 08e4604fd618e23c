"""Keys: who gets in, what each holder can reach, and changing keys while a farm runs."""

import base64
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import dialogue
import msgpack
import pytest
import support
from dialogue import ALL_STEPS, CRASH, IDLE, MIB, PRINT, make_key, probe, refused, run_farm
from support import ISOLATED

import envfarm

FOR_EVER = 3600  # A wait that would outlast the test, were the refusal not immediate.

dial = dialogue.dial


@pytest.fixture
def lease():
    """`lease(farm, key)` gives a probe that has been reset, from a farmer of its own."""
    with contextlib.ExitStack() as cleanup:

        def acquire(farm, key, timeout=FOR_EVER):
            farmer = envfarm.Farmer([farm.address], key_file=key, connect_timeout=FOR_EVER)
            env = cleanup.enter_context(farmer).acquire("probe", timeout)
            env.reset()
            return env

        yield acquire


class Lab:
    """A farm with the keys `ann` and `bob` in its config file."""

    def __init__(self, start_farm, folder):
        self.ann, self.bob = make_key(folder / "ann.key"), make_key(folder / "bob.key")
        self.keys = {name: {"name": name, "file": f"{name}.key"} for name in ("ann", "bob")}
        self.config = folder / "farm.json"
        self._write()
        args = "--env", probe(), "--capacity", 4, "--log-level", "debug", "--config", self.config
        self.farm = start_farm(*args, env=dialogue.lean_environment())

    def _write(self):
        self.config.write_text(json.dumps({"keys": list(self.keys.values())}))

    def reload(self):
        self._write()
        before = self.farm.log.count("keys reloaded")
        self.farm.process.send_signal(signal.SIGHUP)
        support.wait_until(lambda: self.farm.log.count("keys reloaded") > before)


@pytest.fixture
def lab(start_farm, tmp_path):
    return Lab(start_farm, tmp_path)


def steps(env):
    return env.step(IDLE)[0][ALL_STEPS]


def test_keygen_writes_a_private_key_and_never_replaces_one(tmp_path):
    key = make_key(tmp_path / "key")
    secret = key.read_bytes()
    assert (len(secret), key.stat().st_mode & 0o777) == (32, 0o600)
    again = run_farm("keygen", key)
    assert again.returncode == 1 and "already exists" in again.stderr
    assert key.read_bytes() == secret != make_key(tmp_path / "other").read_bytes()


@contextlib.contextmanager
def tapped(farm):
    """A relay to the farm. Gives its address, and a list of all that passes either way."""
    passed = []

    def pump(source, sink):
        passed.append(seen := bytearray())
        with contextlib.suppress(OSError):
            while data := source.recv(MIB):
                seen += data
                sink.sendall(data)

    def accept(listener, cleanup):
        with contextlib.suppress(OSError):
            while True:
                near = cleanup.enter_context(listener.accept()[0])
                far = cleanup.enter_context(dialogue.connect(farm))
                for ends in (near, far), (far, near):
                    threading.Thread(target=pump, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener, contextlib.ExitStack() as cleanup:
        acceptor = threading.Thread(target=accept, args=(listener, cleanup))
        acceptor.start()
        try:
            yield f"127.0.0.1:{listener.getsockname()[1]}", passed
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            acceptor.join()


def spellings(key):
    secret = key.read_bytes()
    encoded = base64.b64encode(secret), base64.urlsafe_b64encode(secret)
    hexadecimal = secret.hex().encode()
    return [secret, hexadecimal, hexadecimal.upper(), *(text[:40] for text in encoded)]


@pytest.mark.parametrize("keyed", [False, True])
def test_a_key_hides_the_traffic(start_farm, tmp_path, keyed):
    key = make_key(tmp_path / "key")
    farm = start_farm("--env", probe(), *["--key-file", key] * keyed)
    key_file = key if keyed else None
    with tapped(farm) as (address, passed), envfarm.Farmer([address], key_file=key_file) as farmer:
        env = farmer.acquire("probe", env_kwargs={"extra_bytes": 3 * MIB})
        env.reset()
        observation = env.step(IDLE)[0]
    traffic = b"".join(passed)
    assert observation[-1] == len(observation)
    for telltale in b"hello", b"probe", observation[-4:].tobytes():
        assert (telltale in traffic) != keyed
    assert not any(spelling in traffic for spelling in spellings(key))


def test_each_mistake_with_a_key_has_its_own_message_at_once(lab, start_farm, lease, tmp_path):
    with pytest.raises(envfarm.AccessDenied, match="wrong key"):
        lease(lab.farm, make_key(tmp_path / "other.key"))
    with pytest.raises(envfarm.AccessDenied, match="needs a key, and none was given"):
        lease(lab.farm, None)
    with pytest.raises(envfarm.AccessDenied, match="the farm has no key"):
        lease(start_farm("--env", probe()), lab.ann)
    assert steps(lease(lab.farm, lab.ann)) == 1


def test_a_farmer_with_a_key_never_falls_back_to_plain_text(tmp_path):
    key = make_key(tmp_path / "key")
    with dialogue.MockFarm() as mock, envfarm.Farmer([mock.address], key_file=key) as farmer:
        with pytest.raises(envfarm.Unavailable):
            farmer.acquire("any", timeout=0.5)
        key.unlink()
        with pytest.raises(envfarm.Unavailable):
            farmer.acquire("any", timeout=0)
    assert len(mock.heard) > 2
    assert {bytes(heard[:1]) for heard in mock.heard} <= {b"\x16", b""}


def test_a_list_entry_may_name_its_own_key(lab, start_farm, tmp_path):
    far_key = make_key(tmp_path / "far.key")
    far = start_farm("--env", probe(), "--capacity", 1, "--key-file", far_key)
    farms = [[lab.farm.address, 1], {"host": far.address, "key_file": "far.key"}]
    (tmp_path / "list.json").write_text(json.dumps(farms))
    with envfarm.make_vec("probe", 2, farms=tmp_path / "list.json", key_file=lab.ann) as envs:
        assert set(envs.farms) == {lab.farm.address, far.address}


def test_a_key_file_that_others_can_read_is_refused_on_both_sides(lab, lease):
    lab.ann.chmod(0o640)
    ran = run_farm("serve", "--env", "cartpole", "--listen", "127.0.0.1:0", "--key-file", lab.ann)
    assert ran.returncode == 1 and f"chmod 600 {lab.ann}" in ran.stderr
    with pytest.raises(envfarm.ConfigError, match="chmod 600"):
        lease(lab.farm, lab.ann)


def test_a_quota_counts_all_the_holders_of_a_key(lab, lease, dial):
    lab.keys["bob"]["quota"] = 2
    lab.reload()
    first, second = lease(lab.farm, lab.bob), lease(lab.farm, lab.bob)
    with pytest.raises(envfarm.FarmsFull, match="quota is 2"):
        lease(lab.farm, lab.bob, timeout=0)
    with refused("never_fits", "more than 2"):
        dial(lab.farm, lab.bob).hello().call("acquire_batch", "probe", 3)
    assert steps(lease(lab.farm, lab.ann)) == 1
    first.close()
    assert steps(lease(lab.farm, lab.bob)) == 1

    lab.keys["bob"]["quota"] = 0
    lab.reload()
    assert steps(second) == 1
    with pytest.raises(envfarm.Unavailable, match="quota is 0"):
        lease(lab.farm, lab.bob)


def test_a_waiter_is_told_when_a_lower_quota_means_that_it_never_fits(lab, dial):
    dial(lab.farm, lab.ann).hello().call("acquire_batch", "probe", 2)
    bob = dial(lab.farm, lab.bob).hello()
    number = bob.send("acquire_batch", "probe", 3, {"wait": FOR_EVER})
    assert not bob.is_answered(number)

    lab.keys["bob"]["quota"] = 2
    lab.reload()
    assert bob.is_answered(number)
    with refused("never_fits", "more than 2"):
        bob.result(number)


def test_keys_whose_long_names_differ_only_at_the_end_stay_apart(lab, dial):
    lab.keys["ann"] |= {"name": "k" * 254 + "a", "admin": True}
    lab.keys["bob"] |= {"name": "k" * 254 + "b"}
    lab.reload()
    assert "keys reloaded: 2 in force" in lab.farm.log
    assert dial(lab.farm, lab.ann).hello().call("status")["admin"]
    assert not dial(lab.farm, lab.bob).hello().call("status")["admin"]


@pytest.mark.parametrize("how", ["unlisted", "deleted"])
def test_a_revoked_key_loses_its_leases_while_others_go_on(lab, lease, dial, tmp_path, how):
    copy = tmp_path / "copy.key"
    copy.touch(0o600)
    copy.write_bytes(lab.bob.read_bytes())
    anns, bobs = lease(lab.farm, lab.ann), lease(lab.farm, copy)
    absent = dial(lab.farm, copy).hello("away")
    absent.lease()
    absent.close()

    lab.keys.pop("bob") if how == "unlisted" else lab.bob.unlink()
    lab.reload()
    assert dial(lab.farm, lab.ann).hello().call("describe")["leased"] == 1
    with pytest.raises(envfarm.EnvFault, match="wrong key"):
        steps(bobs)
    with pytest.raises(envfarm.AccessDenied, match="wrong key"):
        lease(lab.farm, copy)
    assert steps(anns) == 1


def test_a_replaced_key_keeps_the_leases_of_those_who_have_the_new_one(lab, lease, dial, tmp_path):
    anns, bobs = lease(lab.farm, lab.ann), lease(lab.farm, lab.bob)
    old = tmp_path / "old.key"
    os.link(lab.bob, old)
    outdated = dial(lab.farm, old).hello()

    make_key(tmp_path / "new.key").replace(lab.bob)
    lab.reload()
    with pytest.raises((EOFError, ConnectionError)):
        outdated.call("heartbeat")
    with pytest.raises(envfarm.AccessDenied, match="wrong key"):
        lease(lab.farm, old)
    assert steps(anns) == steps(bobs) == 1


def test_a_reload_adds_keys_and_survives_mistakes(lab, lease, tmp_path):
    bobs = lease(lab.farm, lab.bob)
    lab.keys["cy"] = {"file": str(make_key(tmp_path / "cy.key"))}
    lab.bob.chmod(0o644)
    lab.reload()
    assert 'key "bob" stays as it was' in lab.farm.log

    lab.config.write_text("{")
    lab.farm.process.send_signal(signal.SIGHUP)
    support.wait_until(lambda: "the keys stay as they were" in lab.farm.log)
    assert steps(bobs) == steps(lease(lab.farm, tmp_path / "cy.key")) == 1


def test_a_farm_whose_last_key_is_revoked_lets_nobody_in(lab, lease):
    lab.keys.clear()
    lab.reload()
    for key in None, lab.ann:
        with pytest.raises(envfarm.AccessDenied):
            lease(lab.farm, key)


def test_no_key_shows_in_logs_replies_or_processes(start_farm, dial, lease, tmp_path):
    key, wrong = make_key(tmp_path / "the.key"), make_key(tmp_path / "wrong.key")
    farm = start_farm("--env", probe(), "--log-level", "debug", env={"ENVFARM_KEY_FILE": str(key)})
    peer = dial(farm, key).hello()
    peer.lease(), peer.call("describe"), peer.call("spaces", "probe")
    with pytest.raises(envfarm.AccessDenied) as caught:
        lease(farm, wrong)
    farm.process.send_signal(signal.SIGHUP)
    support.wait_until(lambda: "keys reloaded" in farm.log)

    def shown_by(pid):
        return b"".join(Path(f"/proc/{pid}/{name}").read_bytes() for name in ("cmdline", "environ"))

    # The worker that told the spaces ends. The template, a guardian and the lease's worker stay.
    support.wait_until(lambda: len(farm.descendants()) == 3)
    children = [shown_by(pid) for pid in farm.descendants()]
    assert len(children) >= 2 and not any(b"the.key" in shown for shown in children)
    log = Path(f"/proc/{farm.pid}/fd/2").read_bytes()
    shown = b"".join(
        [log, peer.received, str(caught.value).encode(), shown_by(farm.pid), *children]
    )
    assert not any(spelling in shown for spelling in spellings(key) + spellings(wrong))


@pytest.mark.parametrize("host", ["0.0.0.0", "[::]", "192.0.2.1"])
def test_listening_beyond_loopback_is_refused_before_binding(host):
    """The last address cannot be bound, so an attempt would end in another message."""
    ran = run_farm("serve", "--env", "cartpole", "--listen", f"{host}:0", within=ISOLATED)
    assert (ran.returncode, ran.stdout) == (1, "")
    for remedy in "farm keygen farm.key", "farm serve --key-file farm.key", "--insecure":
        assert remedy in ran.stderr


@pytest.mark.parametrize("keyed", [False, True])
def test_a_key_or_insecure_allows_listening_beyond_loopback(tmp_path, keyed):
    consent = ["--key-file", make_key(tmp_path / "key")] if keyed else ["--insecure"]
    command = [*ISOLATED, support.built_program("farm"), "serve", "--env", "cartpole", *consent]
    command += ["--listen", "0.0.0.0:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as farm:
        try:
            assert farm.stdout.readline().startswith("listening on 0.0.0.0:")
        finally:
            farm.terminate()


@pytest.mark.parametrize(("key", "token"), [("ann", "other"), ("bob", "other"), ("bob", "owner")])
def test_a_holder_cannot_reach_anothers_lease(lab, dial, key, token):
    owner = dial(lab.farm, lab.ann).hello("owner")
    lease = owner.lease(token="acquired")
    owner.call("reserve", {"env": "probe", "token": "reserved"})
    other = dial(lab.farm, getattr(lab, key)).hello(token)

    with refused("full", "lapsed"):
        other.call("commit", "reserved", 1)
    for request in ("step", lease, [0, 0]), ("reset", lease), ("inspect", lease):
        with refused("unknown_lease"):
            other.call(*request)
    with refused("unknown_lease"):
        other.run_one(lease, 1, "reset", None)  # The stored result.
    assert other.call("release", lease) is False
    assert other.call("release_batch", [lease], ["acquired"]) == 0
    assert other.call("acquire", "probe", {"token": "acquired"}) != lease
    other.call("goodbye")
    assert owner.count_step(lease) == 1


def test_a_workers_output_and_errors_reach_only_its_holder(lab, dial):
    owner, other = dial(lab.farm, lab.ann).hello("same"), dial(lab.farm, lab.bob).hello("same")
    lease = owner.lease()
    owner.call("step", lease, [3, PRINT])
    with refused("fault", "probe line 3"):
        owner.call("step", lease, [0, CRASH])
    with refused("unknown_lease"):
        other.count_step(lease)

    for successor in other.call("acquire_batch", "probe", 4, {"wait": 30}):
        other.call("reset", successor)
        with refused("fault", "probe: crash in step"):
            other.call("step", successor, [0, CRASH])
    other.call("describe")
    assert b"probe line" not in other.received


def test_a_holder_cannot_change_what_others_are_told_of_an_env(start_farm, dial):
    farm = start_farm("--env", "CartPole-v1")
    owner, other = dial(farm).hello(), dial(farm).hello()
    lease = owner.call("acquire", "CartPole-v1")
    owner.run_one(lease, None, "call", ["set_outer", "metadata", [{"private": 1}], {}])
    assert owner.run_one(lease, None, "call", ["get", "metadata", [], {}]) == {"private": 1}
    owner.call("inspect", lease)
    assert "private" not in other.call("spaces", "CartPole-v1", {"wait": 30})["metadata"]


def test_strangers_get_little_memory_and_time_and_crowd_out_no_farmer(lab, lease):
    openings = [b"", b"\x16\x03\x01\x0f\x00\x01\x00\x0e\xfc" + bytes(3000), b"\x94\x00\x01\xa5he"]
    early = lease(lab.farm, lab.ann)
    before = dialogue.peak_memory(lab.farm)
    with contextlib.ExitStack() as cleanup:
        strangers = [cleanup.enter_context(dialogue.connect(lab.farm)) for _ in range(600)]
        for number, stranger in enumerate(strangers):
            with contextlib.suppress(ConnectionError):
                stranger.sendall(openings[number % 3])

        assert steps(lease(lab.farm, lab.bob)) == steps(early) == 1
        assert len(os.listdir(f"/proc/{lab.farm.pid}/fd")) < 256 + 50
        assert dialogue.peak_memory(lab.farm) - before < 48 * MIB

        def all_are_gone():  # Even one that keeps talking.
            with contextlib.suppress(ConnectionError):
                strangers[-3].sendall(msgpack.packb([2, "chatter", []]))
            return all(map(dialogue.is_closed, strangers))

        support.wait_until(all_are_gone, timeout=25)
    assert lab.farm.log.count("turned away") < 200


HELLO_FROM_ANOTHER_PROCESS = """
import socket, sys
with socket.socket(socket.AF_UNIX) as sock:
    sock.connect(sys.argv[1].replace("@", "\\0"))
    try:
        sock.sendall(bytes.fromhex(sys.argv[2]))
        print(len(sock.recv(999)))
    except ConnectionError:
        print(0)
"""


def private_farms_name():
    """Of the farm that this process is connected to."""
    for fd in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError), socket.fromfd(int(fd), socket.AF_UNIX, 1) as sock:
            if isinstance(name := sock.getpeername(), bytes) and name.startswith(b"\0envfarm-"):
                return name.decode()
    raise AssertionError("there is no private farm")


def test_the_private_farm_answers_its_trainer_and_no_other_process():
    hello = msgpack.packb([0, 1, "hello", [{"version": 1}]])
    with envfarm.make_vec("cartpole", 1) as envs, socket.socket(socket.AF_UNIX) as own:
        name = private_farms_name()
        own.connect(name)
        own.sendall(hello)
        assert b"boot" in own.recv(999)
        script = HELLO_FROM_ANOTHER_PROCESS, name.replace("\0", "@"), hello.hex()
        assert subprocess.check_output([sys.executable, "-c", *script], timeout=60) == b"0\n"
        envs.reset()


def test_a_key_that_gained_a_line_end_is_the_same_key(start_farm, tmp_path):
    key, copy = make_key(tmp_path / "lab.key"), make_key(tmp_path / "copy.key")
    farm = start_farm("--env", "cartpole", "--key-file", key)
    for end in b"\n", b"\r\n", b"\r", b"\n\n":
        copy.write_bytes(key.read_bytes() + end)
        with envfarm.Farmer([farm.address], key_file=copy) as farmer:
            farmer.acquire("cartpole", timeout=0).close()
    for damaged in key.read_bytes() + b"x\n", key.read_bytes().hex().encode():
        copy.write_bytes(damaged)
        with pytest.raises(envfarm.FarmError, match="copy it again"):
            envfarm.Farmer([farm.address], key_file=copy)
