"""`farmer COMMAND --private`, and what a private farm refuses those who watch it."""

import json
import os
import re
import socket
import subprocess
from pathlib import Path

import msgpack
import pytest
from support import ISOLATED, built_program, wait_until

import envfarm

HELLO = msgpack.packb([0, 1, "hello", [{"version": 1}]])


def farmer(*args, within=(), **options):
    command = [*within, built_program("farmer"), *args]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, **options)


def own_sockets():
    """The watch sockets of this process's farms, with each farm's name."""
    pattern = rf"@(envfarm-watch/\d+/(trainer-{os.getpid()}-\d+)/\w+)"
    return dict(re.findall(pattern, Path("/proc/net/unix").read_text(errors="replace")))


@pytest.fixture
def watched():
    before = own_sockets().items()
    with envfarm.make_vec("cartpole", 2) as envs:
        envs.reset(seed=0)
        [(path, name)] = own_sockets().items() - before
        yield envs, "\0" + path, name


def test_the_owner_sees_a_running_trainers_farm(watched):
    envs, _, name = watched

    def report(command):
        result = farmer(command, "--private", "--farm", name, "--json")
        assert result.returncode == 0, result.stdout
        return json.loads(result.stdout)

    [farm] = report("status")["farms"]
    assert (farm["farm"], farm["leased"]) == (name, 2)
    assert [lease["holder"]["pid"] for lease in report("leases")["leases"]] == [os.getpid()] * 2
    assert report("errors")["entries"] == report("logs")["entries"] == []
    assert report("check")["hints"] == []
    envs.step(envs.action_space.sample())
    wait_until(lambda: report("status")["totals"]["counters"]["steps"] == 2)


def test_a_watcher_can_neither_lease_nor_run_code_nor_end_anything(watched):
    envs, path, _ = watched
    methods = "acquire", "reserve", "commit", "ship", "fetch", "run", "spaces", "drain", "restart"
    with socket.socket(socket.AF_UNIX) as watcher:
        watcher.settimeout(30)
        watcher.connect(path)
        watcher.sendall(HELLO)
        assert b"boot" in watcher.recv(999)
        for method in (*methods, "release_batch", "goodbye"):
            watcher.sendall(msgpack.packb([0, 2, method, ["cartpole"]]))
            assert msgpack.unpackb(watcher.recv(999))[2][0] == "denied"
    envs.step(envs.action_space.sample())


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be two users")
def test_another_user_gets_no_answer(watched):
    _, path, _ = watched
    with socket.socket(socket.AF_UNIX) as stranger:
        stranger.settimeout(30)
        os.seteuid(61_234)
        try:
            stranger.connect(path)
        finally:
            os.seteuid(0)
        with pytest.raises(ConnectionError):
            greet(stranger)


def greet(sock):
    sock.sendall(HELLO)
    if not sock.recv(999):
        raise ConnectionResetError


def test_what_cannot_be_watched_is_explained(tmp_path):
    assert "no trainer of yours" in farmer("status", "--private", within=ISOLATED).stderr
    assert "add --private" in farmer("status", cwd=tmp_path).stderr
    assert farmer("status", "--private", "--list=[]").returncode == 2
    assert 'unknown flag "--private"' in farmer("restart", "a", "--private").stderr
