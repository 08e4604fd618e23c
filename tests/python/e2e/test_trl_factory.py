"""envfarm.trl.factory, used as TRL uses it. tests/agents has the real trainer."""

import asyncio
import gc
import inspect
import json
import os
import pickle
import signal
import subprocess
import sys

import gymnasium
import pytest
import support
from envs.tool_users import Abacus

import envfarm


@pytest.fixture(scope="module")
def listed(start_module_farm, tmp_path_factory):
    """The arguments that reach a farm."""
    key = tmp_path_factory.mktemp("key") / "farm.key"
    subprocess.run([support.built_program("farm"), "keygen", key], check=True, capture_output=True)
    farm = start_module_farm("--allow-code", "--key-file", key, "--capacity", 4)
    return {"farms": [farm.address], "key_file": key}


@pytest.fixture
def make(listed):
    made = []

    def make(**options):
        made.append(envfarm.trl.factory(Abacus, **listed, **options))
        return made[-1]

    yield make
    for factory in made:
        factory.close()


def wait_for_no_leases(listed):
    with envfarm.Farmer(**listed) as farmer:
        support.wait_until(lambda: not farmer.leases()["leases"])


def public_functions(env):
    names = [name for name, _ in inspect.getmembers(type(env), inspect.isfunction)]
    methods = {name: getattr(env, name) for name in names if not name.startswith("_")}
    return {
        name: (f.__name__, inspect.signature(f), inspect.getdoc(f), inspect.iscoroutinefunction(f))
        for name, f in methods.items()
    }


def test_it_shows_the_classs_own_functions_and_runs_them_elsewhere():
    with envfarm.trl.factory(Abacus, env_kwargs={"start": 1}) as factory:
        env, other = factory(), factory()
        assert public_functions(env) == public_functions(Abacus())
        assert type(env).__name__ == "Abacus"
        assert len({env.pid, other.pid, os.getpid()}) == 3

        assert env.reset(target=9, prompt=[{"role": "user"}]) == " Reach 9."
        assert (env.add(n=2), env.double(), env.square(n=3)) == (3, 6, 9)
        assert (env.step(), env.close()) == ({"done": True}, "Closed at 6.")
        assert asyncio.run(env.peek()) == "It is 6."
        assert (env.get_reward(), env.total, env._distance(2), other.total) == (-3, 6, 6, -1)
        env.target = 6
        assert env.get_reward() == 0
        assert not hasattr(env, "absent")
        pid = env.pid
    support.wait_until(lambda: not support.is_alive(pid))


def test_an_argument_that_cannot_travel_is_the_models_mistake_and_keeps_the_env(make):
    env = make()()
    env.reset(target=9)
    total = env.add(n=2)
    with pytest.raises(ValueError, match="nested more than"):
        env.add(n=json.loads("[" * 60 + "]" * 60))
    assert envfarm.trl.fault(env) is None and env.total == total


def test_the_models_mistakes_read_as_they_would_here(make):
    def mistakes(env):
        env.reset()
        for arguments in {"n": -1}, {"m": 1}, {"n": "one"}:
            with pytest.raises((TypeError, ValueError)) as caught:
                env.add(**arguments)
            yield type(caught.value), str(caught.value)

    assert list(mistakes(make()())) == list(mistakes(Abacus()))


def test_async_tools_of_one_env_take_turns(make):
    async def gathered(env):
        return await asyncio.gather(*(env.peek() for _ in range(5)))

    assert asyncio.run(gathered(make()())) == ["It is -1."] * 5


def test_a_lost_worker_passes_the_handler_that_would_show_it_to_the_model(make, tmp_path):
    env = make()()
    env.reset()
    assert not issubclass(envfarm.trl.RolloutLost, Exception)
    for use in lambda: env.crash(str(tmp_path / "once")), env.get_reward, lambda: env.total:
        with pytest.raises(envfarm.trl.RolloutLost, match="lost its Abacus.*code 3.*on_fault"):
            use()
    env.reset()
    assert env.add(1) == 1


def test_a_loss_in_an_async_tool_is_repeated_by_the_next_reset(make, tmp_path):
    async def as_the_trainer_does(call):
        await asyncio.gather(call, return_exceptions=True)

    env = make()()
    env.reset()
    asyncio.run(as_the_trainer_does(env.crash_later(str(tmp_path / "once"))))
    with pytest.raises(envfarm.trl.RolloutLost):
        env.reset()


def test_a_skipped_rollout_has_no_reward_and_is_logged(make, tmp_path, caplog):
    env = make(on_lost="skip")()
    env.reset()
    with pytest.raises(envfarm.EnvFault):
        env.crash(str(tmp_path / "once"))
    assert env.get_reward() is None
    assert "code 3" in str(envfarm.trl.fault(env))
    assert "a rollout has lost its Abacus" in caplog.text
    env.reset(target=2)
    assert (env.get_reward(), envfarm.trl.fault(env)) == (-2, None)

    pid = env.pid
    os.kill(pid, signal.SIGKILL)
    support.wait_until(lambda: not support.is_alive(pid))
    assert env.reset(target=3) == " Reach 3."


def test_a_lost_worker_is_replayed_if_that_was_asked_for(make, tmp_path):
    env = make(on_fault="replay")()
    env.reset(target=5)
    env.add(2), env.step(), env.add(1)
    assert env.crash(str(tmp_path / "once")) == "Survived."
    assert (env.get_reward(), envfarm.trl.fault(env)) == (-2, None)


def test_no_lease_outlives_what_holds_the_envs(make, listed):
    factory = make()
    envs = [factory(), factory()]
    asyncio.run(envs[0].peek())
    del envs
    gc.collect()
    wait_for_no_leases(listed)


def test_a_used_factory_pickles_and_its_leases_end_with_the_other_process(listed):
    class Local:
        def reset(self):
            return "fresh"

    with envfarm.trl.factory(Local, **listed) as factory:
        factory()
        pickled = pickle.dumps(factory)
    program = "import pickle, sys; env = pickle.load(sys.stdin.buffer)(); print(env.reset())"
    assert subprocess.check_output([sys.executable, "-c", program], input=pickled) == b"fresh\n"
    wait_for_no_leases(listed)


@pytest.mark.parametrize(
    ("env_class", "options", "message"),
    [
        (lambda: Abacus(), {}, "give the env's class"),
        (dict, {}, "no reset method"),
        (Abacus, {"step_timeuot": 1}, "did you mean 'step_timeout'"),
        (Abacus, {"on_lost": "ignore"}, '"stop" or "skip"'),
        (Abacus, {"key_file": "farm.key"}, "key_file needs farms"),
        (Abacus, {"farms": "farms.json", "confine": True}, "--confine"),
    ],
)
def test_wrong_arguments_are_refused_at_once(env_class, options, message):
    with pytest.raises((TypeError, envfarm.UsageError), match=message):
        envfarm.trl.factory(env_class, **options)


def test_a_gymnasium_env_is_refused(listed):
    kind = type(gymnasium.make("CartPole-v1").unwrapped)
    factory = envfarm.trl.factory(kind, **listed)
    with factory, pytest.raises(envfarm.UsageError, match="has spaces"):
        factory()
