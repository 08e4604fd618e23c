"""The calls of a vector env: their order, their arguments and their errors."""

import logging
import multiprocessing
import os
import re
import signal
import threading
import traceback

import gymnasium
import numpy as np
import pytest
from envs.scripted import (
    DIE,
    DISCONNECT,
    FAULT,
    GO,
    HANG,
    RAISE,
    WAIT,
    OutOfCheese,
    Puppet,
)
from gymnasium import wrappers
from gymnasium.error import AlreadyPendingCallError, ClosedEnvironmentError, NoAsyncCallError
from gymnasium.vector import AutoresetMode
from oracles import assert_same_run
from support import is_alive, wait_until

import envfarm

pytestmark = pytest.mark.oldest_gymnasium


@pytest.fixture(scope="module")
def farmer(start_module_farm):
    farm = start_module_farm("--factory", "puppet=envs.scripted:Puppet", "--capacity", 12)
    with envfarm.Farmer([farm.address]) as farmer:
        yield farmer


@pytest.fixture
def gate(tmp_path):
    return tmp_path / "gate"


@pytest.fixture
def puppets(farmer, gate):
    """Makes three puppets that have been reset."""
    made = []

    def make(length=1000, **options):
        kwargs = {"length": length, "gate": str(gate), "render_mode": "rgb_array"}
        made.append(envfarm.make_vec("puppet", 3, farms=farmer, env_kwargs=kwargs, **options))
        made[-1].reset(seed=0)
        return made[-1]

    yield make
    gate.touch()
    for envs in made:
        envs.close()


def counts(step):
    return step[0][:, 0].tolist()


def test_attributes_methods_and_frames_are_reached_in_every_env(puppets):
    envs = puppets()
    assert envs.call("add", 1, b=2) == (3, 3, 3)
    envs.set_attr("colour", ["a", "b", "c"])
    assert envs.get_attr("colour") == ("a", "b", "c")
    envs.set_attr("colour", "blue")
    assert envs.call("colour") == ("blue",) * 3
    assert envs.render_mode == "rgb_array"
    assert [frame.shape for frame in envs.render()] == [(2, 3, 3)] * 3
    with pytest.raises(ValueError, match="2 values for 3 envs"):
        envs.set_attr("colour", ["a", "b"])
    with pytest.raises(AttributeError, match="flavour"):
        envs.get_attr("flavour")


def test_wrong_arguments_are_refused_before_any_env_runs(puppets):
    envs = puppets()
    for actions in [GO] * 2, np.zeros(4, int), np.zeros((3, 2), int):
        with pytest.raises(ValueError, match="action"):
            envs.step(actions)
    for actions in 0, np.array(0), [GO, GO, object()]:
        with pytest.raises(TypeError):
            envs.step(actions)
    for mask, error in (
        ([True] * 3, TypeError),
        (np.ones(3, int), TypeError),
        (np.ones(2, bool), ValueError),
        (np.zeros(3, bool), ValueError),
    ):
        with pytest.raises(error, match="reset_mask"):
            envs.reset(options={"reset_mask": mask})
    with pytest.raises(ValueError, match="2 seeds"):
        envs.reset(seed=[1, 2])
    assert counts(envs.step([GO] * 3)) == [1, 1, 1]


def test_wrong_options_are_named(farmer):
    with pytest.raises(TypeError, match="did you mean 'step_timeout'"):
        envfarm.make_vec("puppet", 1, farms=farmer, step_timout=1)
    with pytest.raises(ValueError, match="on_fault"):
        envfarm.make_vec("puppet", 1, farms=farmer, on_fault="shrug")
    with pytest.raises(TypeError, match="fault_on"):
        envfarm.make_vec("puppet", 1, farms=farmer, fault_on=[3])
    with pytest.raises(TypeError, match="step_timeout must be a number"):
        envfarm.make_vec("cartpole", 1, step_timeout="5m")
    with pytest.raises(ValueError, match="num_envs"):
        envfarm.make_vec("puppet", 0, farms=farmer)
    with pytest.raises(ValueError, match="at least one env"):
        envfarm.FarmVectorEnv([])
    with pytest.raises(TypeError, match=r"env_fns\[0\] must be a function"):
        envfarm.FarmVectorEnv([Puppet()])


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"key_file": "lab.key"}, envfarm.UsageError, "key_file needs farms"),
        ({"autoreset_mode": "same_step"}, envfarm.UsageError, "'SameStep'"),
        ({"vectorization_mode": "async"}, TypeError, "leave it out"),
        ({"vector_kwargs": {}}, TypeError, "keyword of its own"),
        ({"batch_size": 1}, TypeError, "recv"),
    ],
)
def test_a_habit_from_another_pool_is_told_its_remedy(options, kind, message):
    with pytest.raises(kind, match=message):
        envfarm.make_vec("cartpole", 1, **options)


@pytest.mark.parametrize("env_fns", [Puppet, "CartPole-v1"])
def test_factories_must_come_in_a_list(env_fns):
    with pytest.raises(TypeError, match="a list with a function for each env"):
        envfarm.FarmVectorEnv(env_fns)


def test_a_mask_is_not_taken_for_env_ids(puppets):
    with pytest.raises(TypeError, match="not a mask"):
        puppets().send([GO, GO], np.array([True, False]))


def test_async_calls_must_come_in_pairs(puppets):
    envs = puppets()
    for wait in envs.step_wait, envs.reset_wait, envs.call_wait, envs.recv:
        with pytest.raises(NoAsyncCallError):
            wait()
    envs.step_async([GO] * 3)
    for start in envs.reset_async, envs.render, lambda: envs.send([GO] * 3):
        with pytest.raises(AlreadyPendingCallError) as caught:
            start()
        assert caught.value.name == "step"
    assert counts(envs.step_wait()) == [1, 1, 1]
    envs.call_async("add", 4)
    assert envs.call_wait() == (4, 4, 4)
    envs.reset_async()
    assert counts(envs.reset_wait()) == [0, 0, 0]
    envs.close()
    envs.close()
    with pytest.raises(ClosedEnvironmentError):
        envs.step([GO] * 3)


def test_a_step_that_timed_out_can_still_be_waited_for(puppets, gate):
    envs = puppets()
    envs.step_async([GO, WAIT, GO])
    with pytest.raises(multiprocessing.TimeoutError):
        envs.step_wait(timeout=0.02)
    gate.touch()
    assert counts(envs.step_wait()) == [1, 1, 1]


def test_an_exception_keeps_its_type_and_shows_its_env_and_traceback(puppets):
    envs = puppets()
    with pytest.raises(OutOfCheese, match="redo from start") as caught:
        envs.step([GO, GO, RAISE])
    shown = "".join(traceback.format_exception(caught.value))
    assert "env 2" in shown
    assert shown.count('raise OutOfCheese("redo from start")') == 1
    assert counts(envs.step([GO] * 3)) == [2, 2, 1]


def test_final_observations_are_true_though_the_env_reuses_its_array(puppets):
    envs = puppets(length=1, autoreset_mode="SameStep")
    step = envs.step([GO] * 3)
    assert counts(step) == [0, 0, 0]
    assert [last[0] for last in step[4]["final_obs"]] == [1, 1, 1]


def test_stepping_an_ended_env_without_autoreset_is_an_error(puppets):
    envs = puppets(length=1, autoreset_mode=AutoresetMode.DISABLED)
    envs.step([GO] * 3)
    with pytest.raises(envfarm.UsageError, match="reset"):
        envs.step([GO] * 3)


def test_recv_returns_those_that_are_ready_with_infos_for_their_rows(puppets, gate):
    envs = puppets()
    envs.send(np.array([WAIT, GO, GO]))
    for expected in 1, 2, 3:
        *step, ids = envs.recv(batch_size=2)
        assert sorted(ids) == [1, 2]
        assert counts(step) == step[4]["steps"].tolist() == [expected] * 2
        envs.send([GO, GO], ids)
    envs.recv(2)
    with pytest.raises(envfarm.FarmTimeout):
        envs.recv(1, timeout=0.02)
    with pytest.raises(ValueError, match="batch_size is 2"):
        envs.recv(2)
    for ids in [0], [3], [-1], [1, 1]:
        with pytest.raises(envfarm.UsageError):
            envs.send([GO] * len(ids), ids)
    gate.touch()
    assert envs.recv()[5].tolist() == [0]
    assert counts(envs.step([GO] * 3)) == [2, 5, 5]


def test_first_ready_handles_faults_and_exceptions_as_lock_step_does(puppets):
    envs = puppets()
    envs.send([DIE], [1])
    _, _, _, truncated, infos, ids = envs.recv()
    assert (ids.tolist(), truncated.tolist(), infos["_fault"].tolist()) == ([1], [True], [True])
    envs.send([RAISE, GO], [0, 2])
    with pytest.raises(OutOfCheese):
        envs.recv(2)
    assert envs.recv()[5].tolist() == [2]


@pytest.mark.parametrize(
    ("order", "cause"),
    [(DIE, "(?i)kill"), (FAULT, "simulator is gone"), (DISCONNECT, "no server"), (HANG, "step")],
)
def test_a_fault_truncates_one_episode_and_is_logged(puppets, caplog, order, cause):
    envs = puppets(fault_on=ConnectionError, step_timeout=0.3 if order == HANG else None)
    envs.step([GO] * 3)
    with caplog.at_level(logging.WARNING, "envfarm"):
        step = envs.step([GO, order, GO])
    assert counts(step) == [2, 1, 2]
    assert (step[1].tolist(), step[3].tolist()) == ([1, 0, 1], [False, True, False])
    assert re.search(cause, step[4]["fault"][1])
    assert re.search(cause, caplog.text)
    assert counts(envs.step([GO] * 3)) == [3, 0, 3]


def test_a_call_that_meets_a_fault_runs_again_and_the_next_step_truncates(puppets):
    envs = puppets()
    envs.step([GO] * 3)
    before = envs.get_attr("pid")
    os.kill(before[1], signal.SIGKILL)
    wait_until(lambda: not is_alive(before[1]))
    assert envs.get_attr("pid")[1] not in before
    step = envs.step([GO] * 3)
    assert (counts(step), step[3].tolist()) == ([2, 1, 2], [False, True, False])


def test_a_crash_inside_a_same_step_autoreset_is_a_truncation_by_fault():
    class DiesAtAutoreset(Puppet):
        def reset(self, **kwargs):
            if self.observation[0]:
                os.kill(os.getpid(), signal.SIGKILL)
            return super().reset(**kwargs)

    with envfarm.FarmVectorEnv([lambda: DiesAtAutoreset(2)], autoreset_mode="SameStep") as envs:
        envs.reset()
        envs.step([GO])
        _, rewards, terminated, truncated, infos = envs.step([GO])
    assert (rewards[0], terminated[0], truncated[0], infos["_fault"][0]) == (0, False, True, True)
    assert infos["final_obs"][0] == [1]


def test_fault_counts_can_be_read_during_a_step_and_after_closing(puppets, gate):
    envs = puppets()
    envs.step([GO, DIE, GO])
    envs.step([GO] * 3)

    def is_stepping():
        try:
            return not envs.farms
        except envfarm.UsageError:
            return True

    stepper = threading.Thread(target=envs.step, args=([WAIT, GO, GO],))
    stepper.start()
    wait_until(is_stepping)
    assert envs.fault_counts["faults"] == 1
    gate.touch()
    stepper.join()
    envs.close()
    assert envs.fault_counts["faults"] == 1


def test_with_on_fault_raise_a_reset_makes_the_vector_env_whole(puppets):
    envs = puppets(on_fault="raise")
    with pytest.raises(envfarm.EnvFault) as caught:
        envs.step([GO, DIE, GO])
    assert caught.value.env_index == 1
    envs.reset()
    assert counts(envs.step([GO] * 3)) == [1, 1, 1]


@pytest.mark.parametrize("mode", [AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP])
def test_a_cleanrl_stack_logs_its_episodes_through_killed_workers(mode):
    def make():
        env = gymnasium.make("Pendulum-v1", max_episode_steps=15)
        env = wrappers.ClipAction(wrappers.RecordEpisodeStatistics(env))
        env = wrappers.NormalizeReward(wrappers.NormalizeObservation(env))
        env.unwrapped.pid = os.getpid()
        return wrappers.TransformReward(env, lambda reward: np.clip(reward, -10, 10))

    lengths = []
    with envfarm.FarmVectorEnv([make] * 2, autoreset_mode=mode, spares=1) as envs:
        envs.reset(seed=0)
        for step in range(40):
            if step in (5, 30):
                os.kill(envs.get_attr("pid")[0], signal.SIGKILL)
            _, _, terminated, truncated, infos = envs.step(np.zeros((2, 1), np.float32))
            for env in np.flatnonzero(terminated | truncated):
                episode = infos.get("final_info", infos)["episode"]
                assert episode["r"][env] < 0
                lengths.append((int(env), int(episode["l"][env]), "fault" in infos))
    cut = 9 if mode is AutoresetMode.SAME_STEP else 7
    assert [each[1:] for each in lengths if each[0] == 0] == [(5, True), (15, False), (cut, True)]
    assert [each[1] for each in lengths if each[0] == 1] == [15, 15]


def test_recycling_changes_the_workers_and_not_the_run():
    def make():
        env = gymnasium.make("CartPole-v1", max_episode_steps=5)
        env.unwrapped.pid = os.getpid()
        return env

    with envfarm.FarmVectorEnv([make] * 2, recycle_episodes=2, recycle_memory="8G") as envs:
        before = envs.get_attr("pid")
        assert_same_run(envs, gymnasium.vector.SyncVectorEnv([make] * 2), 30)
        assert not set(before) & set(envs.get_attr("pid"))


def test_closing_a_private_farm_closes_its_envs_and_ends_its_workers(tmp_path):
    envs = envfarm.FarmVectorEnv([lambda: Puppet(closed_dir=tmp_path)] * 2, step_timeout=1000)
    pids = envs.get_attr("pid")
    envs.close()
    assert {int(path.name) for path in tmp_path.iterdir()} == set(pids)
    wait_until(lambda: not any(map(is_alive, pids)))


@pytest.mark.parametrize("how", [{"timeout": 0.05}, {"terminate": True}])
def test_closing_can_end_a_hung_step_before_the_farms_own_deadline(capfd, how):
    envs = envfarm.FarmVectorEnv([Puppet], context="spawn")
    envs.reset()
    (pid,) = envs.get_attr("pid")
    envs.step_async([HANG])
    envs.close(**how)
    wait_until(lambda: not is_alive(pid), timeout=5)
    assert "close deadline" not in capfd.readouterr().err


def test_a_private_farm_runs_built_in_envs():
    with envfarm.make_vec("cartpole", 64, envs_per_worker="auto") as envs:
        observations, _ = envs.reset(seed=0)
        assert observations in envs.observation_space
        assert envs.step(np.ones(64, int))[1].tolist() == [1] * 64
    with pytest.raises(envfarm.FarmError, match="absent.so"):
        envfarm.make_vec("./absent.so", 1)
