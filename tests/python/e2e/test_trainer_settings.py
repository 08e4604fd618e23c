"""What the workers of a clean template take from their trainer."""

import multiprocessing
import os
import pdb
import shutil
import sys

import cloudpickle
import pytest
from envs.scripted import Puppet

import envfarm


def seen_by_worker(look, context="fork"):
    def make():
        env = Puppet()
        env.seen = look()
        return env

    with envfarm.FarmVectorEnv([make], context=context) as envs:
        return envs.get_attr("seen")[0]


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_workers_get_the_command_line_and_the_key(monkeypatch, context):
    monkeypatch.setattr(sys, "argv", ["train.py", "--bonus", "é", *["long" * 20000] * 3])

    def look():
        key = bytes(multiprocessing.current_process().authkey)
        return sys.argv, key, any(key.hex() in value for value in os.environ.values())

    assert seen_by_worker(look, context) == look()


def test_workers_get_the_recursion_limit(monkeypatch):
    monkeypatch.setattr(sys, "getrecursionlimit", lambda: 4321)
    assert seen_by_worker(lambda: sys.getrecursionlimit()) == 4321


def test_the_module_path_is_taken_before_any_library_is_imported(tmp_path, monkeypatch):
    shutil.copytree(os.path.dirname(cloudpickle.__file__), tmp_path / "own" / "cloudpickle")
    (tmp_path / "random.py").write_text("raise SystemExit('not the library')")
    path = [entry for entry in sys.path if os.path.isabs(entry)]
    monkeypatch.setattr(sys, "path", [str(tmp_path / "own"), *path])
    monkeypatch.chdir(tmp_path)
    assert seen_by_worker(lambda: cloudpickle.__file__).startswith(str(tmp_path / "own"))


@pytest.mark.parametrize("stop", [lambda: breakpoint(), lambda: pdb.set_trace()])
def test_a_debugger_in_a_worker_says_where_it_works(stop):
    with pytest.raises(RuntimeError, match='context="inline"'):
        seen_by_worker(stop)


@pytest.mark.parametrize("context", ["fork", "inherit"])
def test_workers_are_numbered_children_of_the_trainer(context):
    def make():
        env, parent = Puppet(), multiprocessing.parent_process()
        own = multiprocessing.current_process()
        env.seen = own.name, own._identity, parent.pid, parent.is_alive()
        return env

    with envfarm.FarmVectorEnv([make] * 2, context=context) as envs:
        expected = [(f"envfarm-worker-{i}", (i + 1,), os.getpid(), True) for i in range(2)]
        assert list(envs.get_attr("seen")) == expected
