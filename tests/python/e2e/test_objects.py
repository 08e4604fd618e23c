"""Envs that are plain objects, with no base class or spaces."""

import collections
import os
import signal
import subprocess
import types

import numpy as np
import pytest
from envs.objects import Dice, Echo, Spaceless, Turn, Waiter, make_waiter
from support import built_program, is_alive, wait_until

import envfarm


@pytest.fixture(scope="module")
def local():
    with envfarm.Farmer.local(capacity=3) as farmer:
        yield farmer


@pytest.fixture(scope="module")
def farm(start_module_farm):
    return start_module_farm("--factory", "echo=envs.objects:Echo", "--capacity", 2)


@pytest.fixture
def listed(farm):
    with envfarm.Farmer([farm.address]) as farmer:
        yield farmer


def kill_worker(env):
    pid = env.get_attr("pid")
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not is_alive(pid))


def test_arguments_and_results_pass_as_they_are(listed):
    with listed.acquire("echo", env_kwargs={"label": "x"}) as env:
        assert isinstance(env, envfarm.FarmObject)
        assert env.reset() == ((), {})
        assert env.reset(1, (2, [3]), self=4, seed="s") == ((1, (2, [3])), {"self": 4, "seed": "s"})
        assert env.step("a", b"b", options=None) == (("a", b"b"), {"options": None})
        for value in None, "é\udc80", {"fault": 1}, {1: {2}}, 2**80, "long " * 200_000:
            assert env.step(value) == value
        assert env.step(np.float32([1, 2])).dtype == np.float32
        assert (env.call("add", 1, name=2), env.call("label")) == (3, "x")
        env.set_attr("label", (1, 2))
        assert env.get_attr("label") == (1, 2)


def test_other_objects_travel_only_with_the_trainers_code(local, listed):
    with local.acquire(Echo) as env:
        assert env.call("turn") == env.step(Turn("hello", False, {})) == Turn("hello", False, {})
        circle = Turn("circle", False, {})
        circle.metadata["self"] = circle
        returned = env.step(circle)
        assert returned.metadata["self"] is returned
    with listed.acquire("echo") as env:
        with pytest.raises(envfarm.UsageError, match=r"turn\(\).*Turn.*given the factory"):
            env.call("turn")
        assert env.step(1) == 1


@pytest.mark.parametrize("spaces", ["absent", None, "bare"])
def test_a_gymnasium_env_without_spaces_is_an_object(local, spaces):
    with local.acquire(Spaceless, env_kwargs={"spaces": spaces}) as env:
        assert (env.reset(task="sum"), env.step("text")) == ("sum", "text")


def test_async_methods_share_one_loop(local, tmp_path):
    farewell = tmp_path / "farewell"
    for factory, kwargs in (make_waiter, {}), (Waiter, {"farewell": farewell}):
        with local.acquire(factory, env_kwargs=kwargs, step_timeout=20) as env:
            assert (env.reset(), env.step("a"), env.call("shout", "b")) == ("ready", "A", "B!")
    wait_until(farewell.exists)


def test_an_episodes_end_is_recognised_where_the_result_shows_it(local):
    shown = [
        (("o", 0, True, False, {}), True),
        (("o", 0, False, np.True_, {}), True),
        (("o", 1, False, False, {}), False),
        (("o", 0, True, {}), True),
        (("o", 1, False, None), False),
        ({"done": True}, True),
        ({"terminated": False, "truncated": True}, True),
        ({"terminated": False}, False),
        (Turn("", True, {}), True),
        (types.SimpleNamespace(terminated=False), False),
        (collections.namedtuple("Step", "done text")(True, ""), True),
        ("done", None),
        ({"done": "the dishes"}, None),
        ((1, 1, 1, 1), None),
    ]
    with local.acquire(Echo) as env:
        for result, done in shown:
            env.step(result)
            env.call("add", 1)
            assert env.done is done, result
        env.reset()
        assert env.done is False


def test_the_envs_exceptions_are_told_from_ours(listed):
    def failure(function, *args):
        with pytest.raises(Exception) as caught:
            function(*args)
        return type(caught.value), envfarm.raised_by_env(caught.value)

    with listed.acquire("echo", step_timeout=2) as env:
        assert failure(env.call, "fail", "timeout") == (TimeoutError, True)
        assert failure(env.call, "fail", "unknown") == (envfarm.EnvError, True)
        assert failure(env.call, "missing") == (AttributeError, True)
        assert failure(env.step, object()) == (TypeError, False)
        for name in "reset", "step", "close", "__init__":
            assert failure(env.call, name) == (envfarm.UsageError, False)
        assert failure(env.call, "hang") == (envfarm.EnvFault, False)
        assert failure(env.step, 1) == (envfarm.LeaseEnded, False)
    with listed.acquire("echo", fault_on=RuntimeError) as env:
        assert failure(env.call, "fail", "fault") == (envfarm.EnvFault, False)


def test_what_needs_spaces_is_refused_by_name(local, listed, farm):
    with pytest.raises(envfarm.UsageError, match=r"check_actions.*objects\.Echo"):
        local.acquire(Echo, check_actions=True)
    with pytest.raises(envfarm.UsageError, match="truncate"):
        local.acquire(Echo, on_fault="truncate")
    with pytest.raises(envfarm.UsageError, match=r"objects\.Echo.*vector env.*Farmer.acquire"):
        envfarm.make_vec("echo", 2, farms=listed)
    with pytest.raises(TypeError, match="the class envs.objects.Echo, not an instance"):
        local.acquire(lambda: Echo)
    command = [built_program("farmer"), "run", "--list", f'["{farm.address}"]', "echo"]
    refusal = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert refusal.returncode
    assert "Farmer.acquire" in refusal.stderr


def play(env, disturb=lambda env: None):
    texts = []
    for seed in 3, 4:
        env.reset(seed, start=10)
        for times in 100, 2000:
            result = env.step(times)
            texts += [result.text if isinstance(result, Turn) else result[0], env.call("peek")]
            disturb(env)
    return texts


@pytest.mark.parametrize("form", ["tuple", "object"])
def test_a_replay_repeats_steps_and_calls_and_passes_over_timers(local, form):
    with local.acquire(Dice, env_kwargs={"form": form}) as env:
        undisturbed = play(env)
    with local.acquire(Dice, env_kwargs={"form": form}, on_fault="replay") as env:
        assert play(env, kill_worker) == undisturbed
        assert env.fault_counts == {"faults": 3, "replays": 3, "fallbacks": 0, "moves": 0}


@pytest.mark.parametrize(
    ("leak", "form"),
    [
        *((leak, "tuple") for leak in ("reset", "observation", "info", "tool")),
        *((leak, "object") for leak in ("observation", "info")),
    ],
)
def test_a_replay_that_differs_anywhere_raises_until_the_next_reset(local, leak, form):
    with local.acquire(Dice, env_kwargs={"leak": leak, "form": form}, on_fault="replay") as env:
        env.reset(3, start=0)
        env.step(1)
        env.call("peek")
        kill_worker(env)
        with pytest.raises(envfarm.EnvFault, match="episode is lost.*other results"):
            env.step(1)
        with pytest.raises(envfarm.EnvFault, match="episode is lost"):
            env.call("peek")
        with pytest.raises(envfarm.EnvFault, match="episode is lost"):
            env.get_attr("total")
        env.reset(3, start=7)
        assert env.get_attr("total") == 7


def test_recycling_changes_the_worker_and_not_the_results(local):
    pids = set()
    with local.acquire(Dice) as env:
        undisturbed = play(env)
    with local.acquire(Dice, recycle_episodes=1) as env:
        assert play(env, lambda env: pids.add(env.get_attr("pid"))) == undisturbed
    assert len(pids) == 2


def test_a_snapshot_brings_this_env_or_another_to_the_same_point(local):
    with local.acquire(Dice, snapshots=True) as env, local.acquire(Dice, snapshots=True) as other:
        env.reset(3, start=0)
        env.call("peek")
        last = env.step(100)[0]
        snapshot = envfarm.Snapshot.from_bytes(bytes(env.snapshot()))
        following = env.step(100)[0]
        for each in env, other:
            assert each.restore(snapshot)[0] == last
            assert each.step(100)[0] == following
    with (
        local.acquire(Echo, snapshots=True) as env,
        pytest.raises(envfarm.UsageError, match="Dice"),
    ):
        env.restore(snapshot)
