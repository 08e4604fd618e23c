"""What a user is told at the limits on descriptors and processes."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from operating import farmer, report
from support import built_program

import envfarm

STRANGER = 61_234  # A user id that runs nothing else.


@pytest.fixture
def limited(start_farm):
    """Starts a farm of cartpoles through the command `within`, from a folder that all can read."""
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as farms:
        os.chmod(folder, 0o755)
        for name in "farm", "farm-worker":
            shutil.copy(built_program(name), folder)

        def start(within, capacity):
            script = Path(folder, "start")
            script.write_text(f'#!/bin/sh\nexec {within} {folder}/farm "$@"\n')
            script.chmod(0o755)
            farm = start_farm("--env=cartpole", "--capacity", capacity, program=script, cwd=folder)
            farms.callback(farm.stop)
            return farm

        yield start


def room_of(farm, capacity, limit):
    """The number of workers, on which the farm's log and `farmer check` must agree."""
    [problem] = report([farm], "check")["problems"]
    words = re.search(rf"only (\d+) of its {capacity} slots, under {limit}", problem["message"])
    assert problem["kind"] == "limit"
    assert f"{words[0]}. {problem['remedy']}" in farm.log
    return int(words[1])


def test_a_farm_says_how_many_workers_its_descriptors_allow_and_starts_that_many(limited):
    farm = limited("prlimit --nofile=64", 400)
    room = room_of(farm, 400, "the limit of 64 open files")
    assert room >= 13
    assert [hint["kind"] for hint in report([farm], "status")["hints"]] == ["limit"]

    args = "run", "cartpole", "--envs"
    assert report([farm], *args, room)["ok"]
    refusal = farmer([farm], *args, room + 1).stderr
    assert f"leaves room for {room}" in refusal
    assert "ulimit -Hn" in refusal
    assert report([farm], *args, 40, "--envs-per-worker", 20)["ok"]


def test_a_farm_with_room_for_its_slots_says_nothing_of_limits(limited):
    farm = limited("prlimit --nofile=64", 4)
    assert report([farm], "check")["ok"]
    assert "limit" not in farm.log


def test_leases_that_run_into_the_limit_one_by_one_get_the_remedy_and_one_warning(limited):
    farm = limited("prlimit --nofile=64", 400)
    remedy = "limit of 64 open files.*ulimit -Hn"
    with envfarm.Farmer([farm.address]) as holder, pytest.raises(envfarm.FarmError, match=remedy):
        _ = [holder.acquire("cartpole", timeout=0) for _ in range(64)]
    assert farm.log.count("could not be started") == 1


def test_the_limit_on_processes_is_named_at_the_start_and_when_it_is_reached(limited):
    # Root has no such limit. Anyone else gets a count of their own in a new user namespace.
    alone = "unshare --map-current-user"
    if os.geteuid() == 0:
        alone = f"setpriv --reuid={STRANGER} --regid={STRANGER} --clear-groups"
    farm = limited(f"{alone} prlimit --nproc=20", 40)
    assert room_of(farm, 40, "this user's limit of 20 processes") <= 9

    result = farmer([farm], "run", "cartpole", "--envs", 30)
    assert result.returncode == 1
    assert "limit of 20 processes" in result.stderr
    assert "ulimit -u" in result.stderr
    assert farm.log.count("could not be started") == 1


def test_a_vector_env_beyond_the_descriptor_limit_gets_one_error_with_the_remedy():
    code = "import envfarm; envfarm.make_vec('cartpole', 128)"
    command = ["prlimit", "--nofile=256", sys.executable, "-c", code]
    errors = subprocess.run(command, capture_output=True, text=True, timeout=60).stderr
    assert errors.startswith("Traceback")
    assert "cannot start 128 workers: the limit of 256 open files" in errors
    assert "ulimit -Hn" in errors
