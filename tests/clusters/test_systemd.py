"""deploy/systemd: judged by systemd-analyze, and then run without systemd."""

import configparser
import json
import os
import shlex
import shutil
import subprocess

import pytest
from container import Container, as_user, mount, sandbox, step_until_it_ends
from network import ROOT, output

import envfarm

UNIT = ROOT / "deploy/systemd/envfarm.service"
CONFIG = ROOT / "deploy/systemd/farm.json"
USER = 999


@pytest.fixture(scope="module")
def service():
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(UNIT)
    return unit["Service"]


@pytest.fixture
def etc(tmp_path):
    """/etc/envfarm, as the manual fills it."""
    folder = tmp_path / "etc"
    folder.mkdir()
    shutil.copy(CONFIG, folder)
    install_key(tmp_path / "lab.key", folder)
    return folder


@pytest.fixture
def start(service, network, commands, etc, tmp_path):
    def start(name):
        options = [*mount(etc, "/etc/envfarm"), "--dir", f"/var/lib/{service['StateDirectory']}"]
        command = [
            *sandbox(commands, *options, "--chdir", service["WorkingDirectory"]),
            *as_user(USER, USER),
            *shlex.split(service["ExecStart"]),
        ]
        env = {"PATH": "/usr/bin:/bin", "PYTHONPATH": os.environ["PYTHONPATH"]}
        return Container(network.add(name), command, env, tmp_path / f"{name}.log")

    return start


def install_key(key, etc):
    output("farm", "keygen", key)
    output("install", f"--owner={USER}", "--mode=600", key, etc / "farm.key")


def complaints(commands, folder, text):
    """systemd-analyze only warns of most mistakes, so whatever it prints counts."""
    (folder / UNIT.name).write_text(text)
    options = [*mount(folder, "/units"), "--tmpfs", "/run"]
    command = [*sandbox(commands, *options), "systemd-analyze", "verify", f"/units/{UNIT.name}"]
    verdict = subprocess.run(command, capture_output=True, text=True)
    return verdict.returncode, verdict.stdout + verdict.stderr


def test_systemd_accepts_the_unit(commands, tmp_path):
    assert complaints(commands, tmp_path, UNIT.read_text()) == (0, "")


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        ("KillMode=", "KillMood=", "KillMood"),
        ("OOMPolicy=continue", "OOMPolicy=go-on", "go-on"),
        ("bin/farm ", "bin/barn ", "not executable"),
    ],
)
def test_systemd_rejects_a_broken_copy(commands, tmp_path, right, wrong, complaint):
    assert complaint in complaints(commands, tmp_path, UNIT.read_text().replace(right, wrong))[1]


def test_the_farm_has_time_to_drain_and_close_its_envs(service):
    config = json.loads(CONFIG.read_text())
    needed = sum(int(config[name].removesuffix("s")) for name in ("grace", "close_timeout"))
    assert needed < service.getint("TimeoutStopSec")


def test_a_wrong_setting_has_the_status_that_prevents_a_restart(service, start, etc):
    (etc / "farm.json").write_text(CONFIG.read_text().replace("grace", "grease"))
    assert start("misconfigured").wait() == service.getint("RestartPreventExitStatus")


def test_a_reload_replaces_the_key(service, start, etc, tmp_path):
    farm = start("reloaded")
    farm.wait_for_log("listening on")
    check = ["farmer", "check", '--list=["reloaded"]', "--env=CartPole-v1", "--key-file"]
    output(*check, tmp_path / "lab.key")

    install_key(tmp_path / "new.key", etc)
    output(*shlex.split(service["ExecReload"].replace("$MAINPID", str(farm.main_pid()))))
    farm.wait_for_log("keys reloaded")
    output(*check, tmp_path / "new.key")
    assert (
        b"wrong key" in subprocess.run([*check, tmp_path / "lab.key"], capture_output=True).stdout
    )
    farm.terminate()
    assert farm.wait() == 0


def test_a_stop_costs_no_episode(service, start, tmp_path):
    assert service["KillMode"] == "mixed"  # Which signals the main process alone, as is done here.
    farms = {f"{name}:20099": start(name) for name in ("first", "second")}
    with envfarm.make_vec("CartPole-v1", farms=list(farms), key_file=tmp_path / "lab.key") as envs:
        envs.reset(seed=0)
        stopped = farms.pop(envs.farms[0])
        (other,) = farms.values()
        other.wait_for_log("listening on")
        stopped.terminate()
        step_until_it_ends(envs, stopped)
        envs.step(envs.action_space.sample())
        assert (envs.fault_counts["faults"], envs.fault_counts["moves"]) == (0, 1)
    other.terminate()
    assert (stopped.wait(), other.wait()) == (0, 0)
