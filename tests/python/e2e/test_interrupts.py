"""An exception from a signal handler loses no result and no failure, wherever it lands."""

import contextlib
import logging
import signal
import sys

import gymnasium
import numpy as np
import pytest
from envs.scripted import DIE, GO, RAISE, OutOfCheese, Puppet
from gymnasium.error import AlreadyPendingCallError, NoAsyncCallError

import envfarm
from envfarm.sb3 import FarmVecEnv


class Preempted(Exception):
    """What a trainer's own handler might raise."""


either_interrupt = pytest.mark.parametrize("interrupt", [KeyboardInterrupt, Preempted])


class Talker(Puppet):
    """Its observations have no fixed layout, so Python code batches them."""

    def __init__(self):
        super().__init__()
        self.observation_space = gymnasium.spaces.Text(4, charset="0123456789")

    def reset(self, **kwargs):
        return "0", super().reset(**kwargs)[1]

    def step(self, action):
        observation, *rest = super().step(action)
        return str(int(observation[0])), *rest


@contextlib.contextmanager
def interrupted_at(wanted_event, wanted_name, interrupt=KeyboardInterrupt):
    """Raises where a handler could: as a Python function is entered, or as a C one has returned."""

    def profile(frame, event, function):
        name = function.__name__ if event.startswith("c_") else frame.f_code.co_name
        if (event, name) == (wanted_event, wanted_name):
            raise interrupt

    with pytest.raises(interrupt):
        sys.setprofile(profile)
        try:
            yield
        finally:
            sys.setprofile(None)


@contextlib.contextmanager
def interrupted_in_logging(interrupt):
    class Interrupter(logging.Handler):
        def emit(self, record):
            logger.removeHandler(self)
            raise interrupt

    logger, handler = logging.getLogger("envfarm"), Interrupter(logging.WARNING)
    logger.addHandler(handler)
    try:
        with pytest.raises(interrupt):
            yield
    finally:
        logger.removeHandler(handler)


@pytest.fixture(scope="module")
def farmer(start_module_farm):
    farm = start_module_farm("--factory", "puppet=envs.scripted:Puppet", "--capacity", 6)
    with envfarm.Farmer([farm.address]) as farmer:
        yield farmer


@pytest.fixture
def envs(farmer):
    with envfarm.make_vec("puppet", 3, farms=farmer) as envs:
        envs.reset()
        yield envs


def counts(results):
    return results[0].ravel().tolist()


@either_interrupt
def test_a_step_that_is_interrupted_as_it_returns_is_still_pending(envs, interrupt):
    with interrupted_at("c_return", "step", interrupt):
        envs.step([GO] * 3)
    with interrupted_at("c_return", "wait_step", interrupt):
        envs.step_wait()
    assert counts(envs.step_wait()) == [1, 1, 1]
    assert counts(envs.step([GO] * 3)) == [2, 2, 2]


def test_so_are_a_reset_and_a_call(envs):
    envs.step([GO] * 3)
    with interrupted_at("c_return", "wait_reset"):
        envs.reset(options={"reset_mask": np.array([False, True, False])})
    assert counts(envs.reset_wait()) == [1, 0, 1]
    with interrupted_at("c_return", "wait_call"):
        envs.call("add", 2, b=3)
    assert envs.call_wait() == (5, 5, 5)


def test_an_interrupted_recv_leaves_its_envs_first_in_line(envs):
    for env in 2, 0, 1:
        envs.send([GO], [env])
        with interrupted_at("c_return", "receive_steps"):
            envs.recv()
    with interrupted_at("c_return", "receive_steps"):
        envs.recv(2)
    assert envs.recv()[-1].tolist() == [2, 0, 1]


def test_an_interrupted_recv_of_chosen_envs_can_be_repeated(envs):
    envs.send([GO] * 3)
    with interrupted_at("c_return", "receive_chosen"):
        envs.recv(env_ids=[2, 0])
    assert counts(envs.recv(env_ids=[0, 1, 2])) == [1, 1, 1]
    stats = envs.stats()
    assert stats["steps_per_second"] * stats["seconds"] == pytest.approx(3)


def test_a_call_that_is_refused_brings_no_earlier_results_back(envs):
    envs.step([GO] * 3)
    with interrupted_at("call", "seconds"):
        envs.step_wait()
    with pytest.raises(NoAsyncCallError):
        envs.step_wait()
    with pytest.raises(envfarm.UsageError):
        envs.step([GO])
    assert counts(envs.step([GO] * 3)) == [2, 2, 2]


@either_interrupt
def test_an_exception_from_a_logging_handler_loses_nothing(envs, interrupt):
    with interrupted_in_logging(interrupt):
        envs.step([GO, DIE, GO])
    assert envs.step_wait()[3].tolist() == [False, True, False]

    envs.send([DIE, GO, GO])
    with interrupted_in_logging(interrupt):
        envs.recv()
    *_, truncated, _, env_ids = envs.recv(3)
    assert env_ids[truncated].tolist() == [0]


@either_interrupt
def test_an_interrupted_conversion_loses_nothing(interrupt):
    with envfarm.FarmVectorEnv([Talker] * 2) as envs:
        envs.reset()
        with interrupted_at("call", "_array_parts", interrupt):
            envs.step([GO, GO])
        assert envs.step_wait()[0] == ("1", "1")


def test_results_that_cannot_be_converted_do_not_stay_pending():
    def misshapen():
        env = Puppet()
        env.observation = np.zeros(2, np.float32)
        return env

    with envfarm.FarmVectorEnv([misshapen]) as envs:
        with pytest.raises(envfarm.UsageError, match="does not fit"):
            envs.reset()
        assert envs.call("add", 1) == (1,)


@either_interrupt
def test_an_envs_failure_outlasts_an_interrupt_and_is_raised_once(envs, interrupt):
    with interrupted_at("call", "from_status", interrupt):
        envs.step([GO, RAISE, GO])
    with pytest.raises(OutOfCheese):
        envs.step_wait()

    envs.send([GO, GO, RAISE])
    with interrupted_at("call", "from_status", interrupt):
        envs.recv()
    with pytest.raises(OutOfCheese):
        envs.recv()
    assert sorted(envs.recv()[-1]) == [0, 1]


def test_a_single_env_does_not_go_on_past_a_step_that_nobody_saw(farmer):
    with farmer.acquire("puppet") as env:
        env.reset()
        with interrupted_at("c_return", "step"):
            env.step(GO)
        with pytest.raises(AlreadyPendingCallError, match="call `reset`"):
            env.step(GO)
        env.reset()
        assert counts(env.step(GO)) == [1]


def test_sb3_keeps_an_interrupted_step_and_the_seeds_of_an_interrupted_reset():
    with contextlib.closing(FarmVecEnv([Puppet] * 2)) as envs:
        envs.seed(7)
        with interrupted_at("call", "_reset_options"):
            envs.reset()
        envs.reset()
        assert envs.get_attr("np_random_seed") == [7, 8]
        with interrupted_at("c_return", "wait_step"):
            envs.step(np.array([GO, GO]))
        assert counts(envs.step_wait()) == [1, 1]


def test_real_signals_at_any_moment_neither_lose_nor_repeat_a_step():
    def in_step(frame):
        return frame and (
            frame.f_code is envfarm.FarmVectorEnv.step.__code__ or in_step(frame.f_back)
        )

    def interrupt(_, frame):
        nonlocal armed
        if armed and in_step(frame):
            armed = False
            raise KeyboardInterrupt

    armed, seen, interrupts = False, 0, 0
    actions = np.array([GO, GO])
    with envfarm.FarmVectorEnv([lambda: Puppet(length=10**9)] * 2) as envs:
        envs.reset()
        before = signal.signal(signal.SIGVTALRM, interrupt)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.001, 0.001)
        try:
            while interrupts < 50:
                try:
                    armed = True
                    results = envs.step(actions)
                except KeyboardInterrupt:
                    interrupts += 1
                    try:
                        results = envs.step_wait()
                    except NoAsyncCallError:  # The interrupt came before the step was sent.
                        continue
                seen += 1
                assert counts(results) == [seen, seen]
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            signal.signal(signal.SIGVTALRM, before)
