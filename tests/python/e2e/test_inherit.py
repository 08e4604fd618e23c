"""Workers that descend from a fork of the trainer, by request or because a factory needs it."""

import ctypes
import enum
import importlib.util
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import textwrap
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import numpy as np
import psutil
import pytest
from envs.scripted import DIE, GO, HANG, Puppet
from support import MARK, TESTS, is_alive, marked_processes, wait_until

import envfarm


class Runs(Puppet):
    """Its method `run` calls the function that it was made with."""

    def __init__(self, run, **kwargs):
        super().__init__(**kwargs)
        self.run = run


def inheriting(run, count=1, **options):
    return envfarm.FarmVectorEnv([lambda: Runs(run)] * count, context="inherit", **options)


def template_of(envs):
    return psutil.Process(envs.get_attr("pid")[0]).parent().parent()


def test_queues_pipes_values_and_files_of_the_trainer_work(tmp_path):
    queue, value = multiprocessing.Queue(), multiprocessing.Value("i", 0)
    ours, theirs = multiprocessing.Pipe()
    queue.put("before")  # Its feeder thread does not survive the fork.
    assert queue.get(timeout=10) == "before"
    with open(tmp_path / "log", "w") as log:

        def run():
            queue.put("queued")
            theirs.send("sent")
            print("written", file=log, flush=True)
            return value.value

        with inheriting(run) as envs:
            value.value = 7
            assert envs.call("run") == (7,)
    assert (queue.get(timeout=10), ours.recv()) == ("queued", "sent")
    assert (tmp_path / "log").read_text() == "written\n"


@pytest.mark.parametrize("options", [{}, {"envs_per_worker": 2}, {"spares": 1}])
def test_a_replacement_comes_from_the_same_state(options):
    state = ["at the fork"]
    factories = [lambda: Runs(lambda: state[0]) for _ in range(2)]
    with envfarm.FarmVectorEnv(factories, context="inherit", step_timeout=0.3, **options) as envs:
        state[0] = "later"
        for fault in DIE, HANG:
            envs.reset()
            assert envs.step([fault, GO])[3][0]
        envs.reset()
        assert envs.call("run") == ("at the fork",) * 2


def test_replay_and_recycling_work():
    factories = [lambda: Puppet(length=3)]
    options = {"context": "inherit", "on_fault": "replay", "recycle_episodes": 1}
    with envfarm.FarmVectorEnv(factories, **options) as envs:
        envs.reset(seed=0)
        envs.step([GO])
        os.kill(envs.get_attr("pid")[0], signal.SIGKILL)
        assert [envs.step([GO])[0].item() for _ in range(2)] == [2, 3]
        before = envs.get_attr("pid")
        envs.step([GO])
        assert envs.get_attr("pid") != before


def test_the_trainers_memory_does_not_count_towards_recycling():
    table = np.ones(64 << 20, np.uint8)
    with inheriting(lambda: table.size, recycle_memory="48M") as envs:
        before = envs.get_attr("pid")
        for _ in range(2):
            envs.reset()
            envs.step([GO])
        assert envs.get_attr("pid") == before


def test_the_global_generators_are_those_of_a_forked_async_vector_env():
    def make():
        return Runs(lambda: (np.random.random(), random.random()))

    np.random.seed(3)
    original = gymnasium.vector.AsyncVectorEnv([make] * 2, context="fork")
    expected = original.call("run")
    original.close()
    with envfarm.FarmVectorEnv([make] * 2, context="inherit") as envs:
        first, second = envs.call("run")
    assert first[0] == second[0] == expected[0][0]
    assert first[1] != second[1] and expected[0][1] != expected[1][1]


def test_the_trainers_own_classes_are_the_same_on_both_sides():
    class Mode(enum.Enum):
        HARD = 1

    class Stuck(Exception):
        pass

    def run(mode):
        if mode is not Mode.HARD:
            raise Stuck
        return mode

    with inheriting(run) as envs:
        assert envs.call("run", Mode.HARD)[0] is Mode.HARD
        with pytest.raises(Stuck):
            envs.call("run", None)


def test_after_the_templates_death_envs_run_on_and_cannot_be_replaced():
    with inheriting(None, acquire_timeout=0.5) as envs:
        envs.reset()
        template = template_of(envs)
        template.kill()
        wait_until(lambda: not template.is_running())
        assert envs.step([GO])[0].item() == 1
        with pytest.raises(envfarm.FarmError, match="fork of the trainer .* has ended"):
            envs.step([DIE])
            envs.reset()


def test_a_killed_farm_takes_the_template_and_workers_along():
    with inheriting(None) as envs:
        farm = template_of(envs).parent()
        family = farm.children(recursive=True)
        assert farm.ppid() == os.getpid()
        farm.kill()
        wait_until(lambda: not any(is_alive(each.pid) for each in family))
    assert not farm.is_running()


SCRIPT = """
    import atexit, ctypes, os, signal, sys
    files = [open(f"{number}.txt", "w") for number in range(8)]
    import envfarm
    from envs.scripted import *

    def make():
        for file in files:
            os.write(file.fileno(), b"worker ")
        return Puppet()

    atexit.register(print, "exit")
    signal.signal(signal.SIGTERM, lambda *_: print("handler", flush=True))
    files[0].write("trainer")
    print("pending")
    ctypes.CDLL(None).puts(b"native")
    envs = envfarm.FarmVectorEnv([make], context="inherit")
    envs.reset()
    try:
        os.killpg(0, signal.SIGINT)
        signal.pause()
    except KeyboardInterrupt:
        print(envs.step([GO])[3], flush=True)
    os.kill(envs.get_attr("pid")[0], signal.SIGTERM)
    print(envs.step([HANG])[3], flush=True)
    if sys.argv[1] == "killed":
        envs.reset()
        envs.step_async([HANG])
        os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.parametrize("end", ["exits", "killed"])
def test_nothing_of_the_trainers_happens_twice_and_nothing_outlives_it(tmp_path, end):
    mark = uuid.uuid4().hex
    path = os.pathsep.join([str(TESTS), *map(os.path.abspath, sys.path)])
    ran = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(SCRIPT), end],
        capture_output=True,
        text=True,
        cwd=tmp_path,
        env={**os.environ, MARK: mark, "PYTHONPATH": path, "PYTHONUNBUFFERED": ""},
        start_new_session=True,
        timeout=60,
        check=False,
    )
    wait_until(lambda: not marked_processes(mark), what="the trainer's processes to end")
    last = ["exit"] if end == "exits" else []
    assert ran.stdout.splitlines() == ["pending", "native", "[False]", "[ True]", *last]
    assert not any(word in ran.stderr for word in ("pending", "native", "exit", "handler"))
    assert (tmp_path / "0.txt").read_text().count("trainer") == len(last)
    assert all(file.read_text().startswith("worker") for file in tmp_path.glob("*.txt"))


def test_one_built_env_cannot_be_two_envs_of_a_worker():
    env = Puppet()
    with pytest.raises(ValueError, match="same object.*envs_per_worker=1"):
        envfarm.FarmVectorEnv([lambda: env] * 2, context="inherit", envs_per_worker=2)


def test_only_python_envs_on_a_private_farm_can_inherit():
    with pytest.raises(envfarm.UsageError, match="leave out `farms`"):
        inheriting(None, farms=["127.0.0.1:1"])
    with pytest.raises(envfarm.UsageError, match="cartpole is a C env"):
        envfarm.make_vec("cartpole", context="inherit")


class Rebuilt(gymnasium.utils.EzPickle):
    level = 0


def tuned(*_):
    held = Rebuilt()
    held.level = 5
    return lambda: held.level


def shared_array(*_):
    held = np.frombuffer(multiprocessing.RawArray("d", [5]))[:1]
    return lambda: held[0]


def read_only_map(folder, _):
    np.save(folder / "five.npy", [5])
    held = np.load(folder / "five.npy", mmap_mode="r")
    return lambda: held[0]


def array_and_view(*_):
    whole = np.zeros(4)
    part = whole[2:]
    return lambda: whole.fill(5) or part[0]


def pipe(*_):
    ours, theirs = multiprocessing.Pipe()
    ours.send(5)
    return lambda: theirs.recv()


def lock(*_):
    held = threading.Lock()
    return lambda: 5 * held.acquire()


def large_table(*_):
    held = np.full(1 << 20, 5)
    return lambda: held[-1]


def module_by_path(folder, monkeypatch):
    (folder / "far_away.py").write_text("def five(): return 5")
    spec = importlib.util.spec_from_file_location("far_away", folder / "far_away.py")
    monkeypatch.setitem(sys.modules, "far_away", module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    return module.five


@pytest.mark.parametrize(
    ("hold", "named"),
    [
        (tuned, "Rebuilt"),
        (shared_array, "shared memory"),
        (read_only_map, "shared memory"),
        (array_and_view, "a view of it"),
        (pipe, "Connection"),
        (lock, "_thread.lock"),
        (large_table, "MiB of data"),
        (module_by_path, "module far_away"),
    ],
)
def test_a_private_farm_inherits_by_itself_and_says_why(hold, named, tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO", "envfarm")
    run = hold(tmp_path, monkeypatch)
    with envfarm.FarmVectorEnv([Puppet, lambda: Runs(run)]) as envs:
        assert envs._base.call([["call", "run", [], {}]], [1]) == [5]
    assert 'context="inherit"' in caplog.text and "env 1" in caplog.text and named in caplog.text


@pytest.mark.parametrize("draw", [lambda: np.random.random(), lambda: ctypes.CDLL(None).rand()])
def test_workers_that_inherit_by_themselves_draw_their_own_numbers(draw):
    held = large_table()
    with envfarm.FarmVectorEnv([lambda: Runs(lambda: held() * draw())] * 2) as envs:
        drawn = envs.call("run")
        envs.reset()
        envs.step([DIE, GO])
        envs.reset()
        assert len({*drawn, envs.call("run")[0]}) == 3


@pytest.mark.parametrize("module", [random, np.random])
def test_a_function_imported_from_random_uses_the_workers_generator(module):
    draw, name = module.random, module.__name__

    def run():
        first = draw()
        sys.modules[name].seed(1)
        return first, draw()

    with envfarm.FarmVectorEnv([lambda: Runs(run)] * 2) as envs:
        first, second = envs.call("run")
    assert first[0] != second[0] and first[1] == second[1]


def test_ordinary_factories_keep_the_clean_template(caplog):
    caplog.set_level("INFO", "envfarm")
    with envfarm.FarmVectorEnv([lambda: Runs(lambda: "conftest" in sys.modules)]) as envs:
        assert envs.call("run") == (False,)
    assert "inherit" not in caplog.text


def test_a_thread_can_fork_while_another_vector_env_runs():
    with inheriting(lambda: "first") as first, ThreadPoolExecutor(1) as pool:
        first.reset()
        with pool.submit(inheriting, lambda: "second").result() as second:
            family = [template := template_of(first), *template.children(recursive=True)]
            assert first.step([GO])[0].item() == 1
            first.close()
            wait_until(lambda: not any(is_alive(each.pid) for each in family))
            assert second.call("run") == ("second",)
