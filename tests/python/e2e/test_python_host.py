"""The Gymnasium host in a real worker, with the test in the farm's place on its channel."""

import os
import socket
import subprocess
import sys
from typing import NamedTuple

import cloudpickle
import gymnasium as gym
import msgpack
import numpy as np
import pytest
import support

import envfarm
from envfarm._host import pack, unpack

pytestmark = pytest.mark.oldest_gymnasium

# From common/protocol/rpc.h and farmer.h.
STEP, RESET, CALL, INSPECT, RESTORE, MAKE, RESUME, CLOSE = range(8)
REFUSED, RAISED, NOT_BUILT, FAULT = 1, 16, 17, 18
ACTION = np.float32([0.5, 1])


class Failure(Exception):
    def __init__(self, status, error):
        super().__init__(error[1])
        self.status = status
        self.details = error[2] if len(error) > 2 else {}


class Ending(NamedTuple):
    status: int
    output: str


class Worker:
    def __init__(self, *source, env=None):
        self.pickles = source[0] == "code"
        self.channel, theirs = socket.socketpair()
        self.channel.settimeout(60)
        progress = os.memfd_create("progress")
        os.truncate(progress, 64)
        command = sys.executable, "-m", "envfarm._worker", *source
        self.process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4<&1 </dev/null >&2', "-", *command],
            stdin=theirs,
            stdout=progress,
            stderr=subprocess.PIPE,
            cwd=support.TESTS,
            env={**os.environ, "ENVFARM_ROLE": "worker", **(env or {})},
            text=True,
        )
        theirs.close()
        os.close(progress)

    def send(self, op, argument):
        self.channel.sendall(pack([[0, op, argument]], True))

    def ask(self, op, argument=None):
        self.send(op, argument)
        framer, reply = msgpack.Unpacker(), b""
        while True:
            reply += (data := self.channel.recv(1 << 16))
            assert data, self.end()
            framer.feed(data)
            try:
                framer.skip()
                break
            except msgpack.OutOfData:
                continue
        [[_, status, _, payload]] = unpack(reply, self.pickles)
        if status:
            raise Failure(status, payload)
        return payload

    def make(self, code=None, **options):
        self.ask(CLOSE)
        self.ask(MAKE, [5, options, code and cloudpickle.dumps(code), 0, 0, 0, 1 << 20])
        return self

    def call(self, verb, name=None, *args, **kwargs):
        return self.ask(CALL, [verb, name, args, kwargs])

    def play(self, script):
        self.ask(RESET, [None, {"script": script}])
        return self.ask(STEP, ACTION)

    def end(self):
        self.channel.close()
        output = self.process.communicate(timeout=30)[1]
        return Ending(self.process.returncode, output)


@pytest.fixture(scope="module")
def worker():
    worker = Worker("factory", "envs.hosted:wrapped")
    yield worker
    assert worker.end().status == 0


@pytest.fixture(scope="module")
def bare():
    worker = Worker("gymnasium", "envs.hosted:Puppet")
    yield worker
    assert worker.end().status == 0


@pytest.fixture(scope="module")
def coder():
    worker = Worker("code", "<code>", "no_such_module", "envs.hosted")
    yield worker
    assert worker.end().status == 0


def failure_of(action, *args, **kwargs):
    with pytest.raises(Failure) as caught:
        action(*args, **kwargs)
    return caught.value


def test_a_description_holds_what_can_travel(bare):
    options = {"env_kwargs": {"render_mode": "ansi", "max_episode_steps": 9}}
    description = bare.make(**options).ask(INSPECT)
    assert description["action_space"]["type"] == "box"
    assert description["metadata"] == {"render_modes": ["ansi"]}
    assert description["render_mode"] == "ansi"
    assert description["wrappers"][0] == "gymnasium.wrappers.common.TimeLimit"
    spec = description["spec"]
    assert (spec.id, spec.max_episode_steps, spec.entry_point) == ("Puppet-v0", 9, None)
    assert "episode_key" not in description


def test_an_action_reaches_the_env_uncast_and_a_fitting_observation_is_a_bin(bare):
    bare.make().ask(RESET, [1, None])
    for sent, dtype in (np.float64([0.1, 1]), "f8"), (ACTION.tobytes(), "f4"):
        observation, *middle, info = bare.ask(STEP, sent)
        assert (observation, middle, info["action"].dtype) == (bytes(8), [2.0, False, False], dtype)


def test_each_step_carries_the_return_so_far(worker):
    assert worker.make(start_records=True).ask(INSPECT)["episode_key"] == "totals"
    worker.ask(RESET)
    assert [worker.ask(STEP, ACTION)[5]["tally"] for _ in range(2)] == [2.0, 4.0]


def test_rewards_flags_and_infos_may_be_of_any_like_type(bare):
    assert bare.make().play("loose types")[1:] == [1.5, True, False, {"a": 1}]


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        ("old reset", r"reset\(\) must return \(observation, info\).* old Gym API"),
        ("old step", "not 4 values.* old Gym API"),
        ("nothing", r"step\(\) must return .* not NoneType"),
        ("text reward", "reward that is not one real number: str"),
        ("two flags", "not one bool"),
        ("no info", "dict as info, not NoneType"),
    ],
)
def test_a_malformed_result_says_what_was_expected(bare, script, complaint):
    with pytest.raises(Failure, match=complaint):
        bare.make().play(script)


def test_a_value_that_cannot_travel_fails_that_call_alone(bare):
    failure = failure_of(bare.make().play, "odd info")
    assert failure.status == REFUSED
    assert str(failure).startswith("info['parts'][1]['lock'] has type _thread.lock")
    assert bare.play(None)[1] == 2.0


def test_an_envs_exception_comes_with_its_traceback(bare):
    failure = failure_of(bare.make().play, "bug")
    assert (failure.status, str(failure)) == (RAISED, "KeyError: 'missing'")
    assert 'hosted.py", line' in failure.details["traceback"]
    assert "pickle" not in failure.details


@pytest.mark.parametrize(
    ("script", "fault_on", "status"),
    [
        ("fault", None, FAULT),
        ("gone", ["builtins.ConnectionError"], FAULT),
        ("gone", ["builtins.KeyError", "tabnanny.NannyNag"], RAISED),
    ],
)
def test_faults_are_told_from_bugs_by_name(script, fault_on, status):
    worker = Worker("gymnasium", "envs.hosted:Puppet-v0")
    assert not worker.make(fault_on=fault_on).call("call", "imported", "tabnanny")
    assert failure_of(worker.play, script).status == status
    worker.end()


def test_each_verb_has_its_own_librarys_meaning(worker):
    worker.make(env_kwargs={"level": 3})
    assert worker.call("call", "level") == worker.call("get", "level") == 3
    assert (worker.call("call", "raise_level", 1), worker.call("render")) == (4, "level 4")
    assert worker.call("method", "raise_level", by=2) == 6
    assert "not callable" in str(failure_of(worker.call, "method", "level"))
    assert "has type builtins.method" in str(failure_of(worker.call, "get", "raise_level"))
    assert (worker.call("has", "raise_level"), worker.call("has", "wings")) == (True, False)

    worker.call("set", "level", 10)
    worker.call("set_outer", "level", 20)
    assert (worker.call("render"), worker.call("get", "level")) == ("level 10", 20)

    assert worker.call("is_wrapped", "gymnasium.wrappers.common.RecordEpisodeStatistics")
    assert worker.call("is_wrapped", "gymnasium.core.Wrapper")
    assert not worker.call("is_wrapped", "envs.hosted.Puppet")


@pytest.mark.parametrize(
    "request_",
    [
        None,
        ["eval", "1"],
        ["call", 3],
        ["call", "close"],
        ["call", "__init__"],
        ["set", "level", []],
        ["set", "level", [len]],
    ],
)
def test_a_bad_call_is_refused(worker, request_):
    assert failure_of(worker.make().ask, CALL, request_).status == REFUSED


@pytest.mark.parametrize(
    "kwargs",
    [
        {"id": "tabnanny:Any-v0"},
        {"id": gym.envs.registration.EnvSpec("Any-v0", "tabnanny:check")},
        {"entry_point": "tabnanny:check"},
        {"level": len},
        {1: 2},
    ],
)
def test_kwargs_cannot_choose_what_is_imported(bare, kwargs):
    assert failure_of(bare.make, env_kwargs=kwargs).status == NOT_BUILT
    assert not bare.make().call("call", "imported", "tabnanny")


def test_code_is_ignored_by_a_source_of_another_kind(bare):
    assert bare.make(code=lambda: os._exit(9)).call("get", "level") == 0


def test_the_trainers_code_may_pass_any_object(coder):
    class Token:
        pass

    coder.make(code=lambda: gym.make("Puppet-v0", level=Token()))
    assert type(coder.call("get", "level")) is Token


def test_a_failure_of_the_trainers_code_lists_the_workers_versions(coder):
    failure = failure_of(coder.make, code=lambda: __import__("no_such_module"))
    assert "No module named 'no_such_module'" in failure.details["traceback"]
    for version in (sys.version.split()[0], "envfarm ", gym.__version__, np.__version__):
        assert version in str(failure)
    assert "no reset or step method" in str(failure_of(coder.make, code=lambda: 3))


def test_an_env_learns_its_slot_and_ports(bare):
    slot, ports, _ = bare.make().call("call", "placement")
    assert (slot, len(ports)) == (5, 16)
    assert bare.call("call", "placement")[1] == ports
    with pytest.raises(envfarm.FarmError, match="only in an env that a farm runs"):
        envfarm.slot()


def test_an_envs_threads_run_while_the_worker_waits(bare, tmp_path):
    bare.make().call("call", "touch_later", str(tmp_path / "touched"))
    support.wait_until((tmp_path / "touched").exists)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_an_env_may_use_multiprocessing(bare, method):
    assert bare.make().call("call", "squares", method) == [4, 9]


def test_sys_exit_ends_the_worker_with_its_code():
    worker = Worker("factory", "envs.hosted:Puppet").make()
    worker.ask(RESET, [None, {"script": "exit"}])
    worker.send(STEP, ACTION)
    assert worker.channel.recv(1) == b""
    assert worker.end().status == 7


def test_what_was_printed_before_a_crash_is_kept():
    worker = Worker("factory", "envs.hosted:Puppet", env={"PYTHONUNBUFFERED": ""}).make()
    worker.send(CALL, ["call", "crash", ["last words"]])
    assert worker.channel.recv(1) == b""
    assert "last words" in worker.end().output


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (("gymnasium", "CartPol-v1"), "Did you mean: `CartPole`"),
        (("gymnasium", "nowhere:Env-v0"), "No module named 'nowhere'"),
        (("factory", "envs.hosted:missing"), "has no attribute 'missing'"),
        (("factory", "envs.hosted"), "MODULE:CALLABLE"),
    ],
)
def test_a_source_that_cannot_be_loaded_ends_with_the_cause(source, cause):
    status, output = Worker(*source).end()
    assert status == 1 and cause in output and "Traceback" not in output
