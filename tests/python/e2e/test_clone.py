"""`env.clone`: copies by a fork, by a snapshot where a fork will not do, and their processes."""

import asyncio
import contextlib
import logging
import os
import re
import signal
import subprocess
import sys
import threading

import dialogue
import numpy as np
import pytest
from envs import cloned
from projects import Project
from support import ROOT, is_alive, wait_until
from waiting import eventually

import envfarm
from envfarm import aio

FACTORIES = [f"--factory={name}=envs.cloned:{name}" for name in ("Walk", "Unrepeatable")]
REASONS = {
    "thread": "1 other thread",
    "child": r"a child process \(pid \d+\)",
    "daemon": r"a child process \(pid \d+\)",
    "socket": "a socket open",
    "pipe": "a pipe open",
    "file": r"the file \S+/cloned.py open",
    "mapping": "shared memory that it can write to",
    "ports": "claimed ports",
}


@pytest.fixture(scope="module")
def farm(start_module_farm):
    return start_module_farm(*FACTORIES, "--env", "cartpole", "--capacity", 8)


@pytest.fixture
def listed(farm):
    with envfarm.Farmer([farm.address]) as farmer:
        yield farmer


@pytest.fixture(scope="module")
def local():
    with envfarm.Farmer.local(8) as farmer:
        yield farmer


@pytest.fixture(params=["listed", "local"])
def farmer(request):
    return request.getfixturevalue(request.param)


def ask(farm, *request):
    with contextlib.closing(dialogue.Peer(farm).hello()) as peer:
        return peer.call(*request)


def held(farm):
    return ask(farm, "describe")["leased"]


def waiting(farm):
    return ask(farm, "describe")["waiting"]


def play(env, actions):
    """Every result as bytes, with an unseeded reset at each episode's end."""
    results = []
    for action in actions:
        observation, reward, terminated, truncated, _ = env.step(action)
        results.append((observation.tobytes(), reward, terminated, truncated))
        if terminated or truncated:
            results.append(env.reset()[0].tobytes())
    return results


def name_on(farmer, env):
    return env.__name__ if isinstance(env, type) and not farmer._is_local else env


def begin(farmer, env="Walk", steps=5, **options):
    handle = farmer.acquire(name_on(farmer, env), **options)
    handle.reset(seed=3)
    play(handle, [1] * steps)
    return handle


def assert_go_on_alike(*envs, actions=(0, 1, 2) * 5):
    first, *others = [play(env, actions) for env in envs]
    assert others
    assert all(other == first for other in others)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "kwargs"),
    [
        ("HalfCheetah-v5", {"max_episode_steps": 150}),
        ("LunarLander-v3", {}),
        ("ale_py:ALE/Pong-v5", {"repeat_action_probability": 0.25, "max_episode_steps": 150}),
    ],
)
def test_simulators_continue_bit_for_bit_from_a_clone_and_from_its_clone(local, name, kwargs):
    with local.acquire(name, env_kwargs=kwargs) as env:
        env.action_space.seed(0)
        actions = [env.action_space.sample() for _ in range(260)]
        env.reset(seed=1)
        play(env, actions[:60])
        [clone] = env.clone(1)
        [second] = clone.clone(1)
        with clone, second:
            expected = play(env, actions[60:])
            assert len(expected) > 200, "no episode ended"
            assert play(clone, actions[60:]) == expected
            assert play(second, actions[60:]) == expected


@pytest.mark.parametrize("width", [2, 5000], ids=["small", "in shared memory"])
def test_clones_of_an_env_that_no_replay_can_rebuild_are_exact_and_independent(farmer, width):
    with begin(farmer, cloned.Unrepeatable, env_kwargs={"width": width, "length": 12}) as env:
        stray, *clones = env.clone(3)
        play(stray, [2] * 5)
        stray.close()
        # An episode's reset draws a new secret, so the comparison stops before it.
        assert_go_on_alike(env, *clones, actions=[0, 1, 2, 0, 1, 2])
        assert len({each.call("slot") for each in [env, *clones]}) == 3
        for clone in clones:
            clone.close()


def test_a_c_env_is_cloned_even_before_its_first_reset(farmer):
    with farmer.acquire("cartpole") as env, env.clone(1)[0] as early:
        assert np.array_equal(env.reset()[0], early.reset()[0])
        with env.clone(1)[0] as late:
            assert_go_on_alike(env, early, late, actions=[0, 1, 1] * 30)


def test_the_handle_of_a_clone_samples_as_its_parents_does(listed):
    with begin(listed) as env:
        env.action_space.seed(5)
        [clone] = env.clone(1)
        draws = [
            ([each.action_space.sample() for _ in range(20)], each.np_random.random())
            for each in (env, clone)
        ]
        assert draws[0] == draws[1]


def test_a_line_of_clones_outlives_each_parent_and_gathers_no_descriptors(farmer):
    env, reference = begin(farmer, cloned.Walk), begin(farmer, cloned.Walk)
    descriptors = env.call("descriptors")
    for generation in range(6):
        ended = env.call("pid"), env.call("guardian")
        parent, [env] = env, env.clone(1)
        if generation % 3:
            os.kill(ended[generation % 3 - 1], signal.SIGKILL)
        parent.close()
        wait_until(lambda ended=ended: not any(map(is_alive, ended)))
        assert_go_on_alike(env, reference, actions=[generation % 3])
    assert env.call("descriptors") == descriptors
    env.close()
    reference.close()


def test_the_sweep_for_a_killed_guardians_orphans_spares_clones(listed):
    with begin(listed) as env:
        [clone] = env.clone(1)
        daemon = env.call("start_daemon")
        os.kill(env.call("guardian"), signal.SIGKILL)
        wait_until(lambda: not is_alive(daemon))
        assert clone.get_attr("steps") == 5


def test_what_a_parent_or_a_clone_starts_later_ends_with_it_alone(listed):
    env = begin(listed)
    [clone] = env.clone(1)
    parents, clones = env.call("start_daemon"), clone.call("start_daemon")
    env.close()
    wait_until(lambda: not is_alive(parents))
    assert is_alive(clones)
    clone.close()
    wait_until(lambda: not is_alive(clones))


def test_clones_die_with_a_farm_that_is_killed(start_farm):
    farm = start_farm("--env", "cartpole", "--capacity", 4)
    with envfarm.Farmer([farm.address]) as farmer:
        before = len(farm.descendants())
        with begin(farmer, "cartpole") as env:
            clones = env.clone(3)
        wait_until(lambda: len(farm.descendants()) == before + 2 * len(clones))
        farm.kill()
        wait_until(lambda: not farm.descendants())


def test_a_clone_has_its_own_output_and_exit_handlers(listed, tmp_path):
    with begin(listed) as env:
        env.call("say", "the parent's half line", end="")
        env.call("touch_at_exit", str(tmp_path / "parent"))
        with env.clone(1)[0] as clone:
            clone.call("touch_at_exit", str(tmp_path / "clone"))
            clone.call("say", "the clone's line")
            pid = clone.call("pid")
        wait_until(lambda: not is_alive(pid))
        assert [path.name for path in tmp_path.iterdir()] == ["clone"]
        printed = [entry["text"] for entry in listed.logs()["entries"] if entry["pid"] == pid]
        assert printed == ["the clone's line"]


@pytest.mark.parametrize("hazard", REASONS)
def test_an_unsafe_fork_is_refused_with_its_reason_or_replaced_by_a_snapshot(farm, listed, hazard):
    kwargs = {"hazard": hazard}
    with begin(listed, env_kwargs=kwargs) as env:
        with pytest.raises(envfarm.UsageError, match=f"(?s){REASONS[hazard]}.*snapshots=True"):
            env.clone(3)
        wait_until(lambda: held(farm) == 1)
        with begin(listed, env_kwargs=kwargs, snapshots=True) as recorded:
            assert_go_on_alike(env, recorded, *recorded.clone(2))


def test_a_snapshot_that_cannot_be_verified_gives_no_clone(farm, listed):
    with begin(listed, "Unrepeatable", env_kwargs={"hazard": "socket"}, snapshots=True) as env:
        with pytest.raises(envfarm.UsageError, match=r"a socket open.*gave other results"):
            env.clone(3)
        wait_until(lambda: held(farm) == 1)
        assert env.get_attr("steps") == 5


@pytest.mark.slow
def test_a_pool_of_blas_threads_does_not_rule_out_a_fork(start_farm):
    farm = start_farm(*FACTORIES, "--capacity", 2, env={"OMP_NUM_THREADS": "2"})
    with envfarm.Farmer([farm.address]) as farmer, begin(farmer) as env:
        product = env.call("multiply")
        assert env.call("threads") > 1
        [clone] = env.clone(1)
        assert clone.call("multiply") == env.call("multiply") == product


def test_a_full_farm_gives_all_the_clones_or_none_and_a_timeout_waits_for_room(farm, listed):
    with begin(listed, "cartpole") as env:
        others = env.clone(5)
        with pytest.raises(envfarm.FarmsFull, match=r"(?s)room for only 2.*snapshots=True"):
            env.clone(3)
        with pytest.raises(envfarm.Unavailable, match="can never fit"):
            env.clone(9)
        assert held(farm) == 6

        def make_room():
            wait_until(lambda: waiting(farm))
            others[0].close()

        helper = threading.Thread(target=make_room)
        helper.start()
        assert_go_on_alike(env, *env.clone(3, timeout=30), actions=[0, 1])
        helper.join()


def test_a_full_local_farm_is_waited_for_and_never_passed_over_for_a_snapshot(local):
    with begin(local, cloned.Unrepeatable, snapshots=True) as env:
        others = env.clone(7)
        with pytest.raises(envfarm.FarmsFull, match="more capacity"):
            env.clone(1)
        wait = env._begin_clone(1, timeout=30)
        for other in others:
            other.close()
        with wait()[0] as clone:
            assert_go_on_alike(env, clone)


@pytest.mark.parametrize("obstacle", ["full", "draining"])
def test_clones_go_to_another_farm_by_a_snapshot(start_farm, caplog, obstacle):
    capacity = 2 if obstacle == "full" else 8
    farms = {
        farm.address: farm
        for farm in (start_farm("--env", "cartpole", "--capacity", capacity) for _ in range(2))
    }
    caplog.set_level(logging.INFO, "envfarm")
    with envfarm.Farmer(list(farms)) as farmer, begin(farmer, "cartpole", snapshots=True) as env:
        if obstacle == "draining":
            ask(farms[env.farm], "drain", True)
        clones = env.clone(3)
        assert sum(clone.farm != env.farm for clone in clones) == (2 if obstacle == "full" else 3)
        assert "cloning by a snapshot" in caplog.text
        assert_go_on_alike(env, *clones, actions=[0, 1, 1] * 20)


@pytest.mark.parametrize("width", [2, 5000], ids=["small", "in shared memory"])
def test_a_clone_is_replayed_and_snapshotted_with_its_parents_past(farmer, width):
    options = {"env_kwargs": {"width": width}, "on_fault": "replay"}
    with begin(farmer, cloned.Walk, **options) as env, env.clone(1)[0] as clone:
        assert bytes(clone.snapshot()) == bytes(env.snapshot())
        play(env, [2]), play(clone, [2])
        os.kill(clone.call("pid"), signal.SIGKILL)
        assert_go_on_alike(env, clone)
        assert (env.fault_counts["replays"], clone.fault_counts["replays"]) == (0, 1)


def test_a_clone_keeps_what_a_call_changed_in_its_parent_when_it_is_replaced(listed):
    with begin(listed, on_fault="replay") as env:
        env.call("shorten", 7)
        [clone] = env.clone(1)
    with clone:
        os.kill(clone.call("pid"), signal.SIGKILL)
        assert [clone.step(0)[3] for _ in range(2)] == [False, True]


def test_a_clone_is_recycled_when_its_parent_is(farmer):
    options = {"env_kwargs": {"length": 8}, "recycle_episodes": 1}
    with begin(farmer, cloned.Walk, **options) as env, env.clone(1)[0] as clone:
        pid = clone.call("pid")
        assert_go_on_alike(env, clone)
        assert clone.call("pid") != pid


def test_a_parent_that_dies_in_the_fork_is_cloned_by_its_snapshot_or_not_at_all(farm, listed):
    with begin(listed) as env:
        env.call("crash_at_forks")
        with pytest.raises(envfarm.FarmError, match="cannot clone the env by a fork"):
            env.clone(2)
        with pytest.raises(envfarm.EnvFault, match="exited with code 7"):
            env.step(0)
        with pytest.raises(envfarm.LeaseEnded):
            env.clone(1)
    wait_until(lambda: held(farm) == 0)
    with begin(listed, on_fault="replay") as env:
        env.call("crash_at_forks")
        assert_go_on_alike(env, *env.clone(2))


def test_an_interrupted_clone_leases_nothing_and_leaves_the_parent_usable(farm, listed):
    def interrupt():
        wait_until(lambda: waiting(farm))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with begin(listed, "cartpole") as env:
        helper = threading.Thread(target=interrupt)
        helper.start()
        with pytest.raises(KeyboardInterrupt):
            env.clone(8, timeout=None)
        helper.join()
        assert_go_on_alike(env, *env.clone(7), actions=[0, 1])


@pytest.mark.parametrize("hazard", [None, "socket"], ids=["fork", "snapshot"])
def test_clones_are_awaited_and_a_cancelled_clone_leases_nothing(farm, hazard):
    async def main():
        async with aio.Farmer([farm.address]) as farmer:
            env = await farmer.acquire("Walk", env_kwargs={"hazard": hazard}, snapshots=True)
            await env.reset(seed=0)
            clones = await env.clone(2)
            too_many = asyncio.create_task(env.clone(6, timeout=None))
            await eventually(lambda: waiting(farm))
            too_many.cancel()
            await asyncio.wait([too_many])
            await eventually(lambda: not waiting(farm))
            rewards = {(await each.step(1))[1] for each in [env, *clones]}
            assert (len(rewards), held(farm)) == (1, 3)

    asyncio.run(main())


@pytest.mark.parametrize("hazard", [None, "socket"], ids=["fork", "snapshot"])
def test_a_clone_that_is_cancelled_once_it_has_its_slots_gives_them_back(farm, hazard):
    async def main():
        async with aio.Farmer([farm.address]) as farmer:
            env = await farmer.acquire("Walk", env_kwargs={"hazard": hazard}, snapshots=True)
            await env.reset(seed=0)
            cloning = asyncio.create_task(env.clone(3))
            while held(farm) == 1 and not cloning.done():
                await asyncio.sleep(0)
            assert cloning.cancel()
            await asyncio.wait([cloning])
            await eventually(lambda: held(farm) == 1)
            await env.step(1)

    asyncio.run(main())


def test_an_env_can_be_used_before_the_task_that_was_cloning_it_has_ended(farm):
    async def main():
        async with aio.Farmer([farm.address]) as farmer:
            env = await farmer.acquire("cartpole")
            for use in (env.reset, lambda: env.step(1)):
                cloning = asyncio.create_task(env.clone(8, timeout=None))
                await eventually(lambda: waiting(farm))
                cloning.cancel()
                observation, *_ = await use()
                assert observation in env.observation_space
                await eventually(lambda: not waiting(farm))

    asyncio.run(main())


def test_closing_an_env_ends_the_clone_that_it_waits_for(farm):
    async def main():
        async with aio.Farmer([farm.address]) as farmer:
            env = await farmer.acquire("cartpole")
            cloning = asyncio.create_task(env.clone(8, timeout=None))
            await eventually(lambda: waiting(farm))
            await env.close()
            with pytest.raises(envfarm.LeaseEnded):
                await cloning
            await eventually(lambda: (held(farm), waiting(farm)) == (0, 0))

    asyncio.run(main())


def test_a_clone_has_its_parents_deadline_and_faults_alone(farmer):
    with begin(farmer, cloned.Walk) as env, env.clone(1)[0] as clone:
        os.kill(clone.call("pid"), signal.SIGKILL)
        with pytest.raises(envfarm.EnvFault, match="SIGKILL"):
            clone.step(0)
        assert env.get_attr("steps") == 5
    with farmer.acquire(name_on(farmer, cloned.Walk), step_timeout=0.2) as env:
        env.set_attr("hangs", True)
        with env.clone(1)[0] as clone, pytest.raises(envfarm.EnvFault, match=r"deadline of 0\.2"):
            clone.step(0)


@pytest.mark.parametrize("count", [0, -1, 1 << 70])
def test_a_bad_count_is_refused(listed, count):
    with listed.acquire("cartpole") as env:
        with pytest.raises(envfarm.UsageError, match="from 1 to 65536"):
            env.clone(count)
        with pytest.raises(TypeError):
            env.clone(1.5)
    with pytest.raises(envfarm.LeaseEnded):
        env.clone(1)


def test_a_plain_object_is_cloned_with_what_its_handle_knows(local):
    with local.acquire(cloned.Countdown) as env:
        env.reset(2)
        env.step()
        with env.clone(1)[0] as clone:
            assert clone.done is False
            assert clone.step() == env.step()
            assert clone.done is True


def test_a_clone_of_a_plain_object_knows_that_its_own_episode_is_lost(local):
    def lose_episode(env):
        env.reset(5)
        env.step()
        os.kill(env.call("pid"), signal.SIGKILL)
        with pytest.raises(envfarm.EnvFault, match="the episode is lost"):
            env.get_attr("left")

    with local.acquire(cloned.Countdown, on_fault="replay") as env:
        lose_episode(env)
        env.reset(5)
        with env.clone(1)[0] as clone:
            lose_episode(clone)


def test_a_plain_object_with_an_event_loop_is_cloned_only_by_a_snapshot(local):
    with local.acquire(cloned.Awaited) as env:
        env.reset(3)
        with pytest.raises(envfarm.UsageError, match=r"(?s)an event loop.*snapshots=True"):
            env.clone(1)
    with local.acquire(cloned.Awaited, snapshots=True) as env:
        env.reset(3)
        env.step()
        with env.clone(1)[0] as clone:
            assert clone.step() == env.step() == 1


def test_a_confined_env_is_never_forked(start_farm):
    confined = "--confine", "--memory-limit", 0  # Sanitizers reserve more than the default.
    farm = start_farm("--env", "cartpole", *confined, "--capacity", 4)
    with contextlib.closing(dialogue.Peer(farm).hello()) as peer:
        parent = peer.lease("cartpole")
        with dialogue.refused("invalid", "confines its leases"):
            peer.call("acquire", "cartpole", {"parent": parent})
    with envfarm.Farmer([farm.address]) as farmer:
        with begin(farmer, "cartpole") as env, pytest.raises(envfarm.UsageError, match="confined"):
            env.clone(1)
        with begin(farmer, "cartpole", snapshots=True) as env:
            assert_go_on_alike(env, *env.clone(2), actions=[0, 1, 1] * 20)


@pytest.mark.slow
def test_clones_run_in_their_parents_project_and_fetch_from_it(start_farm, tmp_path):
    key = dialogue.make_key(tmp_path / "farm.key")
    farm = start_farm("--allow-code", "--key-file", key, "--capacity", 3)
    [[heights, fetched]] = Project(tmp_path / "project", key).run(
        [farm],
        """
        farmer = envfarm.Farmer(FARMS["farms"], key_file=FARMS["key_file"])
        env = farmer.acquire(make, snapshots=True)
        env.reset(seed=0)
        [forked] = env.clone(1)
        env.call("run", "setattr(self, 'held', os.pipe())")
        [restored] = env.clone(1)
        forked.call("run", "Path('note').write_text('left')")
        show([each.step(0)[0] for each in (forked, restored)], forked.fetch("note", "home"))
        """,
    )
    assert heights == [3, 3]
    assert (tmp_path / "project" / fetched[0]).read_text() == "left"


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_the_tree_search_example_gets_what_it_predicts_and_beats_random_play():
    command = [sys.executable, ROOT / "examples/tree_search.py", "--episodes=2", "--width=1"]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    games = re.findall(r"random (\S+), search predicted (\S+) and got (\S+)", output)
    assert len(games) == 2
    for by_chance, predicted, got in games:
        assert float(got) == float(predicted) > float(by_chance) + 100
