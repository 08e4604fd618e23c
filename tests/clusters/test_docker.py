"""deploy/Dockerfile: its lint, and its command without the image."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from container import DOCKERFILE, Container, Image, as_user, mount, sandbox
from network import output


def hadolint(text):
    command = [Path(sys.executable).with_name("hadolint"), "--no-color", "-"]
    return subprocess.run(command, input=text, capture_output=True, text=True)


def test_hadolint_accepts_the_dockerfile():
    verdict = hadolint(DOCKERFILE.read_text())
    assert (verdict.returncode, verdict.stdout) == (0, "")


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        ("WORKDIR", "WORKDRI", "unexpected"),
        ("--from=build", "--from=biuld", "DL3022"),
        ("USER 10001:10001", "USER root", "DL3002"),
    ],
)
def test_hadolint_rejects_a_broken_copy(right, wrong, complaint):
    verdict = hadolint(DOCKERFILE.read_text().replace(right, wrong))
    assert verdict.returncode != 0
    assert complaint in verdict.stdout


def test_the_images_command_serves_and_stops_as_process_1(network, commands, tmp_path):
    image, machine, key = Image(), network.add("docker"), tmp_path / "lab.key"
    output("farm", "keygen", key)
    shutil.chown(key, image.user)
    options = ["--as-pid-1", *image.options, *mount(key, "/run/envfarm/key")]
    user = as_user(image.user, image.group)
    command = [*sandbox(commands, *options), *user, *image.entrypoint, *image.cmd]
    farm = Container(machine, command, image.env, tmp_path / "farm.log")
    farm.wait_for_log("listening on")
    status = Path(f"/proc/{farm.main_pid()}/status").read_text()
    assert f"NSpid:\t{farm.main_pid()}\t1\n" in status
    assert os.stat(f"/proc/{farm.main_pid()}").st_uid == image.user != 0

    output("farmer", "run", "CartPole-v1", f'--list=["docker:{image.port}"]', f"--key-file={key}")
    farm.terminate()
    assert farm.wait() == 0
