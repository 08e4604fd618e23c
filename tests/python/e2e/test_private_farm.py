"""The farm that a vector env starts for itself: what it is given, and how it ends."""

import ctypes
import math
import os
import shutil
import signal
import threading
import time
from pathlib import Path

import pytest
from envs.scripted import GO, HANG, WAIT, Puppet
from support import built_path, is_alive, wait_until

import envfarm

# A farm's close deadline is 10 s, so a close that waits for that takes longer than this.
PROMPTLY = 8
PTRACE_SEIZE, PTRACE_INTERRUPT = 0x4206, 0x4207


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


def seconds_to_close(envs):
    start = time.monotonic()
    envs.close()
    return time.monotonic() - start


def closed_in(folder):
    return {int(path.name) for path in folder.glob("[0-9]*")}


def test_closing_after_ctrl_c_kills_a_hung_worker_and_gives_the_others_their_time(tmp_path):
    class ClosesLast(Puppet):
        def close(self):
            wait_until(lambda: not is_alive(self.hung))
            super().close()

    envs = envfarm.FarmVectorEnv([lambda: ClosesLast(closed_dir=tmp_path)] * 2)
    envs.reset()
    healthy, hung = envs.get_attr("pid")
    envs.set_attr("hung", hung)
    envs.step_async([GO, HANG])
    try:
        raise KeyboardInterrupt
    except KeyboardInterrupt:
        assert seconds_to_close(envs) < PROMPTLY
    assert closed_in(tmp_path) == {healthy}


def interrupt_a_step(envs, exception):
    def handler(*_):
        raise exception

    envs.step_async([WAIT])
    previous = signal.signal(signal.SIGUSR1, handler)
    with pytest.raises(exception):
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGUSR1)).start()
        envs.step_wait()
    signal.signal(signal.SIGUSR1, previous)


@pytest.mark.parametrize("before", ["nothing", "ctrl_c_and_more_work", "another_exception"])
def test_a_plain_close_lets_a_slow_step_finish_and_the_env_close(tmp_path, before):
    gate = tmp_path / "gate"
    envs = envfarm.FarmVectorEnv([lambda: Puppet(gate=gate, closed_dir=tmp_path)])
    envs.reset()
    pids = envs.get_attr("pid")
    if before == "another_exception":
        interrupt_a_step(envs, TimeoutError)
    else:
        if before == "ctrl_c_and_more_work":
            interrupt_a_step(envs, KeyboardInterrupt)
            gate.touch()
            envs.step_wait()
            gate.unlink()
        envs.send([WAIT])
        with pytest.raises(envfarm.FarmTimeout):
            envs.recv(timeout=0.1)
    threading.Timer(1.5, gate.touch).start()  # After Ctrl-C the step would get 1 s.
    envs.close()
    assert closed_in(tmp_path) == set(pids)


def test_an_abandoned_step_that_ends_soon_is_followed_by_the_envs_close(tmp_path):
    gate = tmp_path / "gate"

    class OpensTheGate(Puppet):
        def close(self):
            gate.touch()
            super().close()

    envs = envfarm.FarmVectorEnv([lambda: OpensTheGate(gate=gate, closed_dir=tmp_path)] * 2)
    envs.reset()
    pids = envs.get_attr("pid")
    envs.step_async([GO, WAIT])
    envs.close()
    assert closed_in(tmp_path) == set(pids)


def test_a_suspended_farm_is_resumed_to_close_its_envs(tmp_path):
    others = children()
    envs = envfarm.FarmVectorEnv([lambda: Puppet(closed_dir=tmp_path)] * 2)
    pids = envs.get_attr("pid")
    (farm,) = children() - others
    os.kill(farm, signal.SIGSTOP)
    assert seconds_to_close(envs) < PROMPTLY
    assert closed_in(tmp_path) == set(pids)


def test_a_farm_that_does_not_respond_is_killed_with_its_workers():
    others = children()
    with envfarm.FarmVectorEnv([Puppet] * 2) as envs:
        pids = envs.get_attr("pid")
        (farm,) = children() - others
        # A traced process that has been interrupted stays stopped, even after SIGCONT.
        for request in PTRACE_SEIZE, PTRACE_INTERRUPT:
            assert ctypes.CDLL(None).ptrace(request, farm, None, None) == 0
        assert seconds_to_close(envs) < 2 * PROMPTLY
    wait_until(lambda: not any(map(is_alive, [farm, *pids])))
