"""Whole trainer processes: shipped code, Ctrl-C, forks and exits."""

import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
import uuid

import gymnasium
import pytest
from envs.scripted import Puppet
from support import MARK, TESTS, built_program, marked_processes, wait_until

import envfarm
from envfarm._trainer import ship_code


@pytest.fixture
def start_script(tmp_path):
    """Runs a script in a session of its own, and checks that it leaves no process behind."""
    mark = uuid.uuid4().hex
    started = []

    def start(source):
        path = tmp_path / "train.py"
        path.write_text(
            f"import os, sys; sys.path.append({str(TESTS)!r})\n"
            "import gymnasium, envfarm\nfrom envs.scripted import *\n" + textwrap.dedent(source)
        )
        process = subprocess.Popen(
            [sys.executable, "-u", path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            cwd=tmp_path,
            env={**os.environ, MARK: mark},
            start_new_session=True,
        )
        started.append(process)
        return process

    yield start
    for process in started:
        process.kill()
        process.communicate()
    wait_until(lambda: not marked_processes(mark), what="the trainer's processes to end")


def output_of(process):
    out, err = process.communicate(timeout=60)
    assert (process.returncode, err) == (0, "")
    return out.splitlines()


@pytest.mark.oldest_gymnasium
def test_a_script_needs_no_main_guard_and_may_register_its_own_envs(start_script, tmp_path):
    (tmp_path / "unrelated.py").write_text(
        "import threading\nlock = threading.Lock()\nclass Other: pass\n"
        "print('unrelated is imported')"
    )
    script = start_script("""
        import unrelated
        print("top level")

        class Mine(Puppet):
            def reset(self, **kwargs):
                return super().reset(**kwargs)[0], {"imported": "unrelated" in sys.modules}

        gymnasium.register("Mine-v0", Mine, kwargs={"length": 7}, disable_env_checker=True)
        gymnasium.register("Other-v0", unrelated.Other)
        gymnasium.register("Locked-v0", Mine, kwargs={"lock": unrelated.lock})

        envs = envfarm.FarmVectorEnv(
            [lambda n=n: gymnasium.make(f"Mine-v{n * 0}", closed_dir=".") for n in range(2)]
        )
        print(envs.reset()[1]["imported"], envs.get_attr("length"))
        print(envfarm.make_vec("Mine-v0", 1).get_attr("length"))
        try:
            envfarm.make_vec("Locked-v0", 1, context="fork")
        except Exception as error:
            print("cannot be pickled" in str(error))
    """)
    assert output_of(script) == [
        "unrelated is imported",
        "top level",
        "[False False] (7, 7)",
        "(7,)",
        "True",
    ]
    # Nothing closed `envs` but the interpreter's exit.
    assert len(list(tmp_path.glob("[0-9]*"))) == 2


def test_ctrl_c_raises_once_and_leaves_the_envs_usable(start_script, tmp_path):
    script = start_script("""
        envs = envfarm.FarmVectorEnv([lambda: Puppet(gate="gate")] * 2)
        envs.reset()

        def interrupted_step():
            try:
                envs.step_async([GO, WAIT])
                print("waiting")
                envs.step_wait()
            except KeyboardInterrupt:
                print("interrupted")

        interrupted_step()
        try:
            envs.step([GO, GO])
        except envfarm.FarmError as error:
            print(error)
        open("gate", "w").close()
        print(envs.step_wait()[0].ravel())
        os.remove("gate")

        interrupted_step()
        open("gate", "w").close()
        print(envs.reset()[0].ravel())
        os.remove("gate")

        interrupted_step()
        try:
            print("waiting")
            envs.close()
        except KeyboardInterrupt:
            print("closed in haste")
    """)
    lines = []
    for line in script.stdout:
        if line == "waiting\n":
            wait_until(lambda: is_asleep(script.pid))
            os.killpg(script.pid, signal.SIGINT)
        else:
            lines.append(line.strip())
    assert output_of(script) == []
    assert "a step is pending" in lines.pop(1)
    assert lines[::2] == ["interrupted"] * 3
    assert lines[1::2] == ["[1. 1.]", "[0. 0.]", "closed in haste"]


@pytest.mark.parametrize(
    "body",
    [
        "hang()",
        "with envs: hang()",
        "try: hang()\n        except KeyboardInterrupt: envs.close()",
        "envs.step_async([GO, HANG]); print('waiting'); input()",
        "try: hang()\n        except KeyboardInterrupt: pass\n        envs.close()",
        "with envs: envs.step_async([GO, HANG]); print('waiting'); input()",
    ],
    ids=["uncaught", "in_with", "caught", "before_the_wait", "caught_earlier", "in_with_no_wait"],
)
def test_ctrl_c_with_a_hung_env_ends_the_trainer_before_the_close_deadline(
    start_script, tmp_path, body
):
    script = start_script(f"""
        envs = envfarm.FarmVectorEnv([lambda: Puppet(closed_dir=".")] * 2)
        envs.reset()
        def hang():
            envs.step_async([GO, HANG])
            print("waiting")
            envs.step_wait()
        {body}
    """)
    assert script.stdout.readline() == "waiting\n"
    wait_until(lambda: is_asleep(script.pid))
    start = time.monotonic()
    os.killpg(script.pid, signal.SIGINT)
    script.wait(60)
    assert time.monotonic() - start < 8
    assert len(list(tmp_path.glob("[0-9]*"))) == 1


def is_asleep(pid):
    with open(f"/proc/{pid}/stat") as file:
        return file.read().rpartition(")")[2].split()[0] == "S"


def test_a_signal_handler_may_close_the_env_that_is_waiting(start_script):
    script = start_script("""
        import signal, warnings
        warnings.filterwarnings("ignore", "Calling `close` while waiting")
        envs = envfarm.FarmVectorEnv([Puppet])
        envs.reset()
        signal.signal(signal.SIGALRM, lambda *_: envs.close(terminate=True))
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        try:
            envs.step([HANG])
        except gymnasium.error.ClosedEnvironmentError:
            print("closed")
    """)
    assert output_of(script) == ["closed"]


def test_a_forked_child_can_neither_use_nor_release_the_envs(start_script):
    script = start_script("""
        envs = envfarm.FarmVectorEnv([Puppet] * 2)
        envs.reset()
        for closes in True, False:
            if os.fork() == 0:
                try:
                    envs.step([GO, GO])
                except envfarm.FarmError as error:
                    print("refused", "fork" in str(error))
                if closes:
                    envs.close(terminate=True)
                sys.exit()
            print(os.wait()[1], envs.step([GO, GO])[0].ravel())
    """)
    assert output_of(script) == ["refused True", "0 [1. 1.]", "refused True", "0 [2. 2.]"]


def test_a_killed_trainer_takes_its_private_farm_with_it(start_script):
    script = start_script("""
        envs = envfarm.FarmVectorEnv([Puppet])
        envs.reset()
        envs.step_async([HANG])
        print(os.getpid())
        input()
    """)
    assert int(script.stdout.readline()) == script.pid
    script.kill()


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, envfarm; print({'gymnasium', 'numpy', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_equal_factories_give_equal_code_and_name_what_to_preload():
    def factory(env_id):
        return lambda: gymnasium.wrappers.ClipAction(gymnasium.make(env_id))

    codes, modules, *_ = ship_code.ship([factory("Hopper-v5"), factory("Hopper-v5"), Puppet])
    assert codes[0] == codes[1] != codes[2]
    assert {"gymnasium.envs.mujoco.hopper_v5", "envs.scripted"} <= set(modules)
    assert not {__name__, "gymnasium.envs.mujoco.ant_v5", "pytest"} & set(modules)


def test_a_factory_that_cannot_be_pickled_is_named():
    lock = threading.Lock()
    with pytest.raises(envfarm.UsageError, match="factory of env 1 cannot be pickled.*lock"):
        envfarm.FarmVectorEnv([Puppet, lambda: Puppet(gate=lock)], context="fork")


def test_a_listed_farm_runs_shipped_code_only_if_it_allows_it(start_farm, tmp_path, monkeypatch):
    key = tmp_path / "key"
    subprocess.run([built_program("farm"), "keygen", key], check=True, capture_output=True)
    strict = start_farm("--env", "cartpole", "--key-file", key)
    trusting = start_farm("--allow-code", "--key-file", key)
    factories = [lambda: Puppet(length=3)]

    with pytest.raises(envfarm.FarmError, match="--allow-code"):
        envfarm.FarmVectorEnv(factories, farms=[strict.address], key_file=key)
    with envfarm.FarmVectorEnv(
        factories, farms=[strict.address, trusting.address], key_file=key
    ) as envs:
        assert (envs.farms, envs.get_attr("length")) == ((trusting.address,), (3,))

    monkeypatch.setattr(ship_code, "_PYTHON", (3, 2))
    with pytest.raises(RuntimeError, match=r"for Python 3\.2, and this farm runs") as caught:
        envfarm.FarmVectorEnv(factories, farms=[trusting.address], key_file=key)
    assert trusting.address in "".join(caught.value.__notes__)
