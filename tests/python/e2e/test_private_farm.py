"""The farm that a vector env starts for itself: what it is given, and how it ends."""

import math
import os
import shutil
from pathlib import Path

import pytest
from support import built_path

import envfarm


def children():
    tasks = Path("/proc/self/task").glob("*/children")
    return {int(pid) for task in tasks for pid in task.read_text().split()}


def flags_of_the_farm_for(**options):
    others = children()
    with envfarm.make_vec("cartpole", 3, **options):
        (farm,) = children() - others
        words = Path(f"/proc/{farm}/cmdline").read_text().split("\0")
    return dict(word.split("=", 1) for word in words if "=" in word)


@pytest.mark.parametrize("path", ["libenv.so.1", "lr=0.1/libenv.so", "./a=b.so.1.2", "--env.so"])
def test_a_plug_in_is_known_by_any_path_that_a_farm_takes(tmp_path, monkeypatch, path):
    monkeypatch.chdir(tmp_path)
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    shutil.copy(built_path("examples/plugins/corridor.so"), path)
    with envfarm.make_vec(path, 2) as envs:
        assert envs.reset(seed=0)[0] in envs.observation_space


def test_the_farm_has_a_slot_for_each_env_and_spare():
    assert flags_of_the_farm_for(spares=2)["--capacity"] == "5"


def test_the_farms_deadlines_are_raised_to_the_trainers_but_never_lowered():
    flags = flags_of_the_farm_for(step_timeout=300.5, reset_timeout=math.inf, construct_timeout=60)
    assert flags["--step-timeout"] == "300500ms"
    assert "--reset-timeout" in flags and "--construct-timeout" not in flags


def test_a_wrong_option_is_named_and_leaves_no_farm():
    others = children()
    with pytest.raises(envfarm.UsageError, match="spares"):
        envfarm.make_vec("cartpole", 1, spares=-1)
    assert children() == others
