"""OpenEnv's environments on a farm, through envfarm's own handles."""

import subprocess
import sys

import environments
import pytest
import support

import envfarm

pytestmark = pytest.mark.agents


@pytest.fixture(scope="module")
def farmer(start_for_module):
    farm = start_for_module.farm("--factory", "env=environments:make", "--capacity", 8)
    with envfarm.Farmer([farm.address]) as farmer:
        yield farmer


def call_tool(env, name, **arguments):
    reply = env.step({"type": "call_tool", "tool_name": name, "arguments": arguments})
    return reply["observation"]["result"]["structured_content"]


def test_an_episode_has_the_forms_of_the_protocol(farmer, tmp_path):
    with farmer.acquire("env", env_kwargs={"closed_mark": str(tmp_path / "closed")}) as env:
        assert env.reset(seed=7, junk=1)["observation"]["text"] == "seed=7 level=0"
        assert env.step({"op": "own_loop", "n": 2})["observation"]["extra"] == "ran"
        assert env.done is False
        assert env.step({"op": "end"}) == {
            "observation": {"metadata": {"k": 1}, "text": "end 2", "extra": None},
            "reward": 1.0,
            "done": True,
            "metadata": {"k": 1},
        }
        assert env.done is True
        assert env.get_attr("state")["total"] == 2
        assert env.call("list_splits") == ["train", "hard"]
    support.wait_until((tmp_path / "closed").exists)


def test_a_bad_action_is_the_callers_mistake_and_the_env_goes_on(farmer):
    with farmer.acquire("env") as env:
        env.reset()
        with pytest.raises(ValueError, match="op\n  Field required") as caught:
            env.step({"n": 1})
        assert envfarm.raised_by_env(caught.value)
        with pytest.raises(TypeError, match="a dict of the fields of Move, not str"):
            env.step("add")
        assert env.get_attr("state")["step_count"] == 0


def test_sessions_of_an_env_that_allows_only_one_share_no_module_state(farmer):
    with farmer.acquire("env") as first, farmer.acquire("env") as second:
        first.reset(), second.reset()
        counts = [env.step({"op": "module"})["observation"]["extra"] for env in [first, second] * 2]
    assert counts == [1, 1, 2, 2]


def test_async_methods_are_preferred_and_share_one_loop(farmer):
    with farmer.acquire("env", env_kwargs={"kind": "Waiter"}) as env:
        assert env.reset(seed=1, task="x")["observation"]["text"] == "1 ['task']"
        assert env.step({"op": "go"})["observation"]["extra"] is True


def test_a_class_can_be_shipped_and_given_its_own_actions():
    with envfarm.Farmer.local() as farmer, farmer.acquire(environments.Counter) as env:
        env.reset()
        assert env.step(environments.Move(op="add", n=3))["observation"]["text"] == "add 3"


def test_an_env_whose_action_is_unknown_is_refused_with_the_remedy(farmer):
    with pytest.raises(TypeError, match="Unannotated does not say which Action.*action_cls"):
        farmer.acquire("env", env_kwargs={"kind": "Unannotated"})


def test_an_episode_is_replayed_though_its_state_has_a_random_id(farmer, tmp_path):
    with farmer.acquire("env", on_fault="replay") as env:
        env.reset(seed=1)
        env.step({"op": "draw", "n": 2})
        env.step({"op": "timed"})
        env.get_attr("state")
        with pytest.raises(ValueError, match="Field required"):
            env.step({})
        reply = env.step({"op": "exit", "n": 3, "path": str(tmp_path / "once")})
        assert reply["observation"]["text"] == "exit 5"
        assert env.fault_counts["replays"] == 1


def test_an_episode_that_comes_out_differently_is_not_replayed(farmer, tmp_path):
    with farmer.acquire("env", on_fault="replay") as env:
        env.reset()
        env.step({"op": "pid"})
        with pytest.raises(envfarm.EnvFault, match="not replayed"):
            env.step({"op": "exit", "path": str(tmp_path / "once")})


@pytest.mark.parametrize("is_reset", [True, False])
def test_tools_are_replayed(farmer, tmp_path, is_reset):
    with farmer.acquire("env", env_kwargs={"kind": "Tools"}, on_fault="replay") as env:
        if is_reset:
            env.reset()
        call_tool(env, "note", text="a")
        assert call_tool(env, "exit_once", path=str(tmp_path / "once")) == {"result": "survived"}
        assert call_tool(env, "note", text="b") == {"result": ["a", "b"]}


def test_a_snapshot_goes_back_to_the_middle_of_an_episode(farmer):
    with farmer.acquire("env", snapshots=True) as env:
        env.reset(seed=5)
        env.step({"op": "draw"})
        snapshot = env.snapshot()
        after = env.step({"op": "draw"})
        env.restore(snapshot)
        assert env.step({"op": "draw"}) == after


def test_a_clone_goes_on_from_the_same_point(farmer):
    with farmer.acquire("env") as env:
        env.reset(seed=5)
        env.step({"op": "draw", "n": 1})
        (clone,) = env.clone(1)
        with clone:
            assert clone.step({"op": "draw"}) == env.step({"op": "draw"})


def test_tools_work_when_confined(start):
    farm = start.farm("--factory", "env=environments:Tools", "--confine")
    with envfarm.Farmer([farm.address]) as farmer, farmer.acquire("env") as env:
        assert call_tool(env, "add", a=1, b=2) == {"result": 3}


def test_workers_fork_from_a_template_that_has_done_the_slow_imports(start):
    farm = start.farm("--factory", "env=as_installed:Inspector")
    with envfarm.Farmer([farm.address]) as farmer, farmer.acquire("env", 100) as env:
        seen = call_tool(env, "look")
    assert seen["has_gradio"]
    assert seen["imported_by"] != seen["pid"]
    assert len(seen["new_modules"]) < 10


def test_envfarm_imports_neither_library():
    imports = "envfarm.aio, envfarm.openenv, envfarm.trl, envfarm._worker.__main__"
    program = f"import sys, {imports}; print(*{{'openenv', 'trl', 'pydantic'}} & {{*sys.modules}})"
    assert subprocess.check_output([sys.executable, "-c", program]) == b"\n"
