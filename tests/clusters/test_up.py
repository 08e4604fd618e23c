"""`farmer up` and `farmer down`, on hosts that have Python and no envfarm."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hosts import network_of, processes, processes_in, wait_until
from lab import PYTHON, SHARED, make_python
from network import ROOT

TYPED = """\
// The lab's machines.
{"farms": [
\t["node5.lab:7", 0]  # out of order
]}
"""
STEP = """
import envfarm, gymnasium as gym
with envfarm.FarmVectorEnv([lambda: gym.make("CartPole-v1")] * {}, farms="farmlist.json") as envs:
    envs.reset(seed=0)
    envs.step(envs.action_space.sample())
    print(sorted(set(envs.farms)))
"""
HOLD = """
import envfarm
with envfarm.Farmer() as farmer, farmer.acquire("cartpole"):
    print("leased", flush=True)
    input()
"""


def listed(lab):
    return sorted(entry["host"] for entry in json.loads(lab.list.read_text())["farms"])


def problems(text):
    return dict(re.findall(r"^problem: (\S+): (.*(?:\n  .*)*)", text, re.MULTILINE))


def local_ssh():
    return [pid for pid, (name, _) in processes_in(network_of("self")).items() if name == "ssh"]


def stamps(*folders):
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    return {
        path: (path.stat().st_ino, path.stat().st_mtime_ns)
        for path in files
        if path.name != "lock" and "log" not in path.name and path.suffix != ".pyc"
    }


def json_of(text):
    return json.loads(text.splitlines()[-1])


def system_library(lab, name):
    return re.search(rf"{name}\S+ => (\S+)", lab.run("ldd", ROOT / "python/envfarm/bin/farm"))[1]


def fake(name, script):
    """A script for a host to run in place of a program."""
    path = SHARED / f"fake-{name}"
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def test_a_second_up_changes_nothing_and_down_restores_the_list(lab):
    first = lab.add("node1")
    second = lab.add("node2", home=first.home)
    (first.home / ".bashrc").write_text("printf 'Welcome'; echo 'no newline' >&2\n")
    lab.configure("node1", "RequestTTY force", "RemoteCommand top")
    lab.list.write_text(TYPED)

    text = lab.run("farmer", "up", "node1", "ann@node2", "--", "--capacity", "1")
    assert "drain and restart the farm, and run any code as ann on node1, ann@node2." in text
    assert lab.list.read_text().startswith(TYPED.partition("]  #")[0] + "],  # out of order\n\t{")
    assert str([first.farm, second.farm]) in lab.run("python", "-c", STEP.format(2))

    for host in first, second:
        host.wait_until_logged_out()
        assert [processes()[pid][1] for pid in host.farms()] == [1]

    # The farms tidy their caches when they please.
    folders = lab.project, lab.home, first.home / ".envfarm"
    before = stamps(*folders), first.farms(), second.farms()
    text = lab.run("farmer", "up", "node1", "ann@node2")
    assert text.count("already up") == 2
    assert (stamps(*folders), first.farms(), second.farms()) == before

    text = lab.run("farmer", "down", "--list=other.json")
    assert f"node1: left running, as a farm of {lab.list}" in text
    lab.run("farmer", "down", second.farm)
    second.wait_until_idle()
    assert first.farms() == before[1] and first.farm in lab.list.read_text()
    lab.run("farmer", "down")
    first.wait_until_idle()
    assert lab.list.read_text() == TYPED
    assert not list(first.home.rglob("key*"))
    assert "no farm that `farmer up` started" in lab.run("farmer", "down")


def test_a_key_is_made_once_travels_on_no_command_line_and_guards_the_farm(lab):
    host = lab.add("node1")

    def command_lines_of_up():
        lab.ssh_calls.write_text("")
        text = lab.run("farmer", "up", "node1")
        assert (host.state / "key").read_bytes() == lab.key.read_bytes()
        assert {key.stat().st_mode & 0o777 for key in (lab.key, host.state / "key")} == {0o600}
        [farm] = host.farms()
        lines = {*lab.ssh_calls.read_text().splitlines(), Path(f"/proc/{farm}/cmdline").read_text()}
        return text, lines

    text, with_first_key = command_lines_of_up()
    assert f"key: making {lab.key}" in text and "installing envfarm" in text
    assert "needs a key" in lab.run("farmer", "check", "--list", json.dumps([host.farm]), status=1)
    lab.run("farmer", "down")

    lab.key.unlink()
    lab.run("farm", "keygen", lab.key)
    lab.list.write_text('[["NODE1.lab", 1]]')
    own = lab.key.read_bytes()
    text, with_own_key = command_lines_of_up()
    assert lab.key.read_bytes() == own and "making" not in text and "installing" not in text
    assert with_own_key == with_first_key
    assert 'Give that entry "key_file": "~/.envfarm/farm.key"' in text
    assert lab.list.read_text() == '[["NODE1.lab", 1]]'


def test_all_hosts_are_served_at_once_and_progress_shows_meanwhile(lab):
    hosts = [lab.add("node1"), lab.add("node2")]
    for host in hosts:
        (host.home / ".bashrc").write_text(": >waiting; until [ -e go ]; do sleep 0.05; done\n")

    def hold_up_the_first(*words, begun, done):
        process = lab.start("farmer", *words, stderr=subprocess.PIPE)
        wait_until(
            lambda: all((host.home / "waiting").exists() for host in hosts),
            lambda: "it logs in to one host at a time",
        )
        assert any(line == f"node2: {begun}\n" for line in process.stderr)
        (hosts[1].home / "go").touch()
        assert any(line.startswith(f"node2: {done}") for line in process.stderr)
        meanwhile = listed(lab)
        (hosts[0].home / "go").touch()
        process.communicate()
        assert process.returncode == 0
        for host in hosts:
            (host.home / "go").unlink()
            (host.home / "waiting").unlink()
        return meanwhile

    meanwhile = hold_up_the_first("up", "node1", "node2", begun="connecting", done="up")
    assert meanwhile == [hosts[1].farm]
    meanwhile = hold_up_the_first("down", begun="draining", done="down")
    assert meanwhile == [hosts[0].farm]


def test_each_bad_host_is_reported_with_its_cause_and_stops_no_other(lab):
    good = lab.add("good")
    lab.add("off").power_off()
    lab.add("silent").filter("drop;")
    lab.configure("silent", "ConnectTimeout 1")
    lab.add("taken", settings="Port 20099")
    lab.add("locked", settings="DenyUsers ann")
    lab.add("stranger")
    lab.configure("stranger", "UserKnownHostsFile /dev/null")
    lab.add("arm", setup=f"mount --bind {fake('uname', 'echo Linux sparc64')} /usr/bin/uname")
    old = fake("python", "echo 3.8 /usr/bin/python3")
    lab.add("old", settings=f"SetEnv PATH={SHARED}/old:/usr/bin:/bin")
    (SHARED / "old").mkdir()
    for name in "python3", "python{}.{}".format(*sys.version_info):
        (SHARED / "old" / name).symlink_to(old)
    # This library loads, and lacks the symbol versions that the programs ask for.
    other, jansson = system_library(lab, "libssl"), system_library(lab, "libjansson")
    lab.add("dated", setup=f"mount --bind {other} {jansson}")
    lab.add("full", setup="mount -t tmpfs -o size=256k,uid=1500 tmpfs /home/ann")
    walled = lab.add("walled")
    walled.allow_only_ssh()

    names = [host.name for host in lab.hosts]
    found = problems(lab.run("farmer", "up", "nowhere", *names, status=1))
    causes = {
        "nowhere": "Could not resolve hostname nowhere.lab",
        "off": "Connection refused",
        "silent": "timed out",
        "taken": "To choose another port",
        "locked": "ssh-copy-id locked",
        "stranger": "Run `ssh stranger` once",
        "arm": "it runs Linux sparc64",
        "old": "is Python 3.8",
        "dated": "is too old for this build",
        "full": "No space left on device",
        "walled": "add --tunnel",
    }
    assert found.keys() == causes.keys()
    assert [name for name, cause in causes.items() if cause not in found[name]] == []
    assert listed(lab) == [good.farm]
    walled.wait_until_idle()
    assert [host["host"] for host in json_of(lab.run("farmer", "down", "--json"))["hosts"]] == [
        "good"
    ]


def test_a_tunnel_needs_only_the_ssh_port_and_comes_back(lab):
    gate, inner = lab.add("gate"), lab.add("inner")
    for host in gate, inner:
        host.allow_only_ssh()
    lab.configure("inner", "ProxyJump gate", "LocalForward 127.0.0.1:7777 127.0.0.1:7777")
    lab.run("farmer", "up", "gate", "inner", "--tunnel", "--", "--capacity=1")
    farms = listed(lab)
    assert farms == ["127.0.0.1:20200", "127.0.0.1:20201"]
    assert str(farms) in lab.run("python", "-c", STEP.format(2))
    tunnels, pids = local_ssh(), inner.farms()
    assert lab.run("farmer", "up", "gate", "inner", "--tunnel").count("already up") == 2
    wait_until(lambda: local_ssh() == tunnels, local_ssh)

    for pid in tunnels:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not local_ssh(), local_ssh)
    lab.run("farmer", "check", status=1)
    lab.run("farmer", "up", "gate", "inner")
    lab.run("farmer", "check")
    assert (listed(lab), inner.farms()) == (farms, pids)

    lab.run("farmer", "down")
    wait_until(lambda: not local_ssh(), local_ssh)
    for host in gate, inner:
        host.wait_until_idle()
    assert listed(lab) == []


def test_a_host_that_forbids_tunnels_is_told_apart_and_left_idle(lab):
    host = lab.add("node1", settings="AllowTcpForwarding no")
    assert "AllowTcpForwarding yes" in lab.run("farmer", "up", "node1", "--tunnel", status=1)
    wait_until(lambda: not local_ssh(), local_ssh)
    host.wait_until_idle()
    assert not lab.list.exists()


def test_flags_arrive_as_typed_and_no_difference_passes_in_silence(lab):
    host = lab.add("node1")
    note = 'NOTE=it\'s "$(touch x)" `touch x` \\ ; é\n*'
    flags = "--env=cartpole", "--allow-code=false", "--listen", "0.0.0.0:7001", "--worker-env", note
    text = lab.run("farmer", "up", "node1", "--python", PYTHON, "--key-file=my.key", "--", *flags)
    assert "drain and restart the farm on node1." in text and "any code" not in text
    [farm] = host.farms()
    assert Path(f"/proc/{farm}/cmdline").read_text().split("\0")[-len(flags) - 1 : -1] == [*flags]
    assert listed(lab) == ["node1.lab:7001"] and not (host.home / "x").exists()
    lab.run("farmer", "run", "cartpole", "--envs=1")

    assert "with other flags" in lab.run("farmer", "up", "node1", "--", "--capacity=3", status=1)
    assert "with another key" in lab.run("farmer", "up", "node1", "--key-file=b.key", status=1)
    newer = lab.folder / "newer"
    shutil.copytree(ROOT / "python", newer)
    (newer / "envfarm/extra.py").write_text("")
    lab.environment["PYTHONPATH"] = str(newer)
    assert "with another build of envfarm" in lab.run("farmer", "up", "node1", status=1)
    assert host.farms() == [farm]

    host.power_off()
    host.boot()
    assert "installing" not in lab.run("farmer", "up", "node1")
    [farm] = host.farms()
    assert note in Path(f"/proc/{farm}/cmdline").read_text()
    [extra] = host.home.glob(".envfarm/copies/*/python/envfarm/extra.py")
    assert host.has_loaded(str(extra.relative_to(host.home).with_name("bin")))


def test_a_farm_that_cannot_start_leaves_nothing(lab):
    host = lab.add("node1")
    text = lab.run("farmer", "up", "node1", "--", "--capasity=3", status=1)
    assert 'did you mean "--capacity"' in problems(text)["node1"]
    assert "is not a Python" in lab.run("farmer", "up", "node1", "--python=$(id)", status=1)
    host.wait_until_idle()
    assert not lab.list.exists() and not (host.state / "key").exists()
    assert json_of(lab.run("farmer", "down", "--json")) == {"ok": True, "hosts": []}


def test_missing_packages_and_libraries_are_installed_or_named(lab):
    """The host has no cloudpickle, and a libjansson that does not load."""
    packages = SHARED / "without-cloudpickle"
    packages.mkdir()
    wheels = SHARED / "wheels"
    wheels.mkdir()
    [record] = SHARED.glob("packages/cloudpickle-*.dist-info")
    with zipfile.ZipFile(wheels / f"{record.stem}-py3-none-any.whl", "w") as wheel:
        for path in SHARED.glob("packages/cloudpickle*/*"):
            if path.is_file():
                wheel.write(path, path.relative_to(record.parent))
    for path in SHARED.glob("packages/*"):
        if not path.name.startswith("cloudpickle"):
            (packages / path.name).symlink_to(path)
    python = make_python(SHARED / "lacking", packages)
    jansson = system_library(lab, "libjansson")
    host = lab.add("node1", setup=f"mount --bind /dev/null {jansson}")

    settings = host.home / ".config/pip/pip.conf"
    settings.parent.mkdir(parents=True)
    settings.write_text("[global]\nno-index = true\nfind-links = /home/ann\n")
    text = lab.run("farmer", "up", "node1", "--python", python, status=1)
    assert f"Run `{python} -m pip install cloudpickle==" in text

    settings.write_text(f"[global]\nno-index = true\nfind-links = {wheels}\n")
    assert "with pip" in lab.run("farmer", "up", "node1", "--python", python)
    assert host.farm in lab.run("python", "-c", STEP.format(1))
    assert host.has_loaded("/libraries/libjansson") and not host.has_loaded("/libraries/libssl")
    assert "with pip" not in lab.run("farmer", "up", "node1")


def test_down_drains_so_that_a_run_loses_no_episode(lab):
    first, second = lab.add("node1"), lab.add("node2")
    # A host may go by two names, and its farm must then get only one signal.
    lab.run(
        "farmer", "up", "node1", "ann@node1", "node2", "--", "--env=CartPole-v1", "--capacity=2"
    )
    lab.environment["NUM_ENVS"] = "2"
    trainer = lab.start("python", ROOT / "tests/clusters/steered_trainer.py")
    progress = lab.project / "progress.json"
    wait_until(progress.exists, lambda: "the trainer takes no step")
    assert sorted(json.loads(progress.read_text())["farms"]) == [first.farm, second.farm]

    lab.run("farmer", "down", "node1", "ann@node1")
    first.wait_until_idle()
    (lab.project / "stop").touch()
    assert trainer.wait() == 0
    final = json.loads(progress.read_text())
    assert (final["farms"], final["faults"]) == ([second.farm] * 2, 0)


def test_force_ends_a_farm_that_another_down_is_draining(lab):
    host = lab.add("node1")
    lab.run("farmer", "up", "node1", "--", "--env=cartpole", "--grace=10m")
    holder = lab.start("python", "-c", HOLD, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert holder.stdout.readline() == "leased\n"
    patient = lab.start("farmer", "down")
    log = host.state / "log"
    wait_until(lambda: "drain" in log.read_text(), log.read_text)

    lab.run("farmer", "down", "--force")
    assert patient.wait() == 0
    host.wait_until_idle()
    holder.communicate("\n")


def test_down_ends_only_the_farm_that_up_started(lab):
    reused, lost = lab.add("node1"), lab.add("node2")
    lab.run("farmer", "up", "node1", "node2")
    lost.power_off()
    # After a restart, another process of ann's has the pid that the farm had.
    reused.power_off()
    reused.boot()
    pid = lab.run("ssh", "node1", "setsid sleep 1000 >/dev/null 2>&1 & echo $!").strip()
    identity = reused.state / "identity"
    identity.write_text(f"{pid} {identity.read_text().partition(' ')[2]}")

    text = lab.run("farmer", "down", status=1)
    assert "node1: down; its farm had already ended" in text
    assert "its farm may still run" in problems(text)["node2"]
    assert processes()[int(pid)][0] == "sleep" and listed(lab) == []
    assert "node2: forgotten" in lab.run("farmer", "down", "--force")

    lab.list.write_text('["node1.lab"]')
    assert "has no farm there" in lab.run("farmer", "down", "node1", status=1)
    assert lab.list.read_text() == '["node1.lab"]'


def test_down_finds_a_farm_whose_up_was_interrupted(lab):
    host = lab.add("node1")
    (host.home / "slow.py").write_text("import signal\nopen('loading', 'w')\nsignal.pause()\n")
    up = lab.start("farmer", "up", "node1", "--", "--factory=slow:make", stderr=subprocess.DEVNULL)
    wait_until((host.home / "loading").exists, lambda: "the farm does not load its env")
    up.send_signal(signal.SIGINT)
    assert up.wait() == 128 + signal.SIGINT
    lab.run("farmer", "down")
    wait_until(lambda: list(host.machine.residents()) == [host.sshd.pid], host.machine.residents)


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ([], "up needs HOST"),
        (["-oProxyCommand=x"], "unknown flag"),
        (["ann@-x"], "is not a host"),
        (["a;b"], "is not a host"),
        ([""], "is not a host"),
        (["node1:22"], "ssh's port goes in your ssh config"),
        (["node1", "--", "--python=x"], "put --python before the --"),
        (["node1", "--list=farms/"], "not the file of a farm list"),
    ],
)
def test_a_wrong_command_line_makes_no_key_and_no_list(lab, words, complaint):
    assert complaint in lab.run("farmer", "up", *words, status=2)
    assert not lab.key.exists() and not list(lab.project.iterdir())
