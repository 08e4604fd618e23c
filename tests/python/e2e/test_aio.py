"""envfarm.aio: the blocking handles' behaviour, from an event loop."""

import asyncio
import functools
import gc
import logging
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import numpy as np
import psutil
import pytest
import uvloop
from envs.objects import Dice
from envs.scripted import GO, HANG, RAISE, WAIT, OutOfCheese, Puppet
from support import is_alive, wait_until
from waiting import eventually, slots

import envfarm
from envfarm import aio

CAPACITY = 4


@pytest.fixture(scope="module")
def farm(start_module_farm):
    return start_module_farm(
        *("--factory", "puppet=envs.scripted:Puppet", "--env", "Pendulum-v1", "--env", "cartpole"),
        *("--factory", "echo=envs.objects:Echo", "--factory", "dice=envs.objects:Dice"),
        *("--capacity", CAPACITY, "--close-timeout", "5m"),
    )


@pytest.fixture(params=[asyncio.run, pytest.param(uvloop.run, marks=pytest.mark.slow)])
def play(request, farm):
    """Runs `await main(farmer)` in a new loop, with a farmer of the shared farm."""

    async def with_farmer(main):
        async with aio.Farmer([farm.address]) as farmer:
            await main(farmer)

    return lambda main: request.param(with_farmer(main))


async def pendulum_run(env, seed):
    first = await env.reset(seed=seed)
    return [first, *[await env.step(np.float32([step / 10])) for step in range(10)]]


def serial_pendulum_run(seed):
    env = gymnasium.make("Pendulum-v1", g=3.0)
    return [env.reset(seed=seed), *(env.step(np.float32([step / 10])) for step in range(10))]


def test_more_tasks_than_slots_each_get_their_serial_run(play):
    async def episode(farmer, seed):
        async with farmer.acquire("Pendulum-v1", env_kwargs={"g": 3.0}) as env:
            assert env.spec.kwargs == {"g": 3.0}
            assert env.action_space == gymnasium.spaces.Box(-2, 2, (1,))
            return await pendulum_run(env, seed)

    async def main(farmer):
        runs = await asyncio.gather(*(episode(farmer, seed) for seed in range(12)))
        np.testing.assert_equal(runs, [serial_pendulum_run(seed) for seed in range(12)])

    play(main)


def test_calls_reach_the_env(play, farm):
    async def main(farmer):
        env = await asyncio.create_task(
            farmer.acquire("puppet", env_kwargs={"render_mode": "rgb_array"})
        )
        assert env.farm == farm.address
        assert (await env.reset(options={"a": 1}))[1] == {"options": "{'a': 1}"}
        assert await env.call("add", 1, b=2) == 3
        await env.set_attr("colour", ("blue", 2))
        assert await env.get_attr("colour") == ("blue", 2)
        assert (await env.render()).shape == (2, 3, 3)
        with pytest.raises(AttributeError, match="`get_attr`"):
            _ = env.colour

    play(main)


def test_a_plain_object_gets_its_arguments_as_they_are(play):
    async def main(farmer):
        async with farmer.acquire("echo") as env:
            assert await env.reset(1, self=2, task="x") == ((1,), {"self": 2, "task": "x"})
            assert await env.step({"done": True}) == {"done": True}
            assert env.done is True
            assert await env.call("add", 1, name=2) == 3
            assert not hasattr(env, "action_space")
            with pytest.raises(TimeoutError) as caught:
                await env.call("fail", "timeout")
            assert envfarm.raised_by_env(caught.value)

    play(main)


@pytest.mark.slow
def test_an_env_that_runs_out_of_tasks_is_blamed_for_its_stop_iteration():
    class Exhausted:
        def __init__(self, tasks):
            self.tasks = iter(tasks)
            self.reset()

        def reset(self):
            return next(self.tasks)

    async def main():
        async with aio.Farmer.local(2) as farmer:
            env = await farmer.acquire(lambda: Exhausted("a"))
            for call in env.reset(), farmer.acquire(lambda: Exhausted("")):
                with pytest.raises(envfarm.EnvError, match="StopIteration") as caught:
                    await call
                assert envfarm.raised_by_env(caught.value)

    asyncio.run(main())


def test_games_that_use_the_global_generator_equal_their_serial_runs_through_kills(play):
    def serial(seed):
        dice = Dice()
        dice.reset(seed, start=0)
        return [dice.step(3)[0] for _ in range(6)]

    async def game(farmer, seed):
        async with farmer.acquire("dice", on_fault="replay") as env:
            await env.reset(seed, start=0)
            texts = []
            for step in range(6):
                if step == seed:
                    os.kill(await env.get_attr("pid"), signal.SIGKILL)
                texts.append((await env.step(3))[0])
            assert env.fault_counts["replays"] == 1
            return texts

    async def main(farmer):
        games = await asyncio.gather(*(game(farmer, seed) for seed in range(6)))
        assert games == [serial(seed) for seed in range(6)]

    play(main)


def test_errors_are_the_blocking_handles(play):
    async def main(farmer):
        with pytest.raises(TypeError, match="did you mean 'step_timeout'"):
            await farmer.acquire("puppet", step_timout=1)
        with pytest.raises(envfarm.Unavailable, match="puppet"):
            await farmer.try_acquire("muppet")
        with pytest.raises(TypeError, match="flavour"):
            await farmer.acquire("puppet", env_kwargs={"flavour": 1})
        async with farmer.acquire("puppet", step_timeout=0.3) as env:
            with pytest.raises(TypeError, match=r"'task'.* pass it in `options`"):
                await env.reset(task=1)
            await env.reset()
            with pytest.raises(envfarm.UsageError, match="the action was refused"):
                await env.step("go")
            with pytest.raises(OutOfCheese):
                await env.step(RAISE)
            assert (await env.step(GO))[0] == [1]
            with pytest.raises(envfarm.EnvFault, match="overran the step deadline"):
                await env.step(HANG)
            with pytest.raises(envfarm.LeaseEnded):
                await env.reset()

    play(main)


def test_a_killed_worker_is_replayed_and_logged(play, caplog):
    async def main(farmer):
        async with farmer.acquire("puppet", on_fault="replay") as env:
            await env.reset(seed=0)
            await env.step(GO)
            os.kill(await env.get_attr("pid"), signal.SIGKILL)
            assert (await env.step(GO))[0] == [2]
            assert env.fault_counts["replays"] == 1

    play(main)
    assert "is being replayed" in caplog.text


def test_a_snapshot_is_restored_in_other_envs_at_once(play):
    async def go_on(env):
        return [await env.step(np.float32([1])) for _ in range(3)]

    async def branch(farmer, snapshot):
        async with farmer.acquire("Pendulum-v1") as env:
            await env.restore(snapshot)
            return await go_on(env)

    async def main(farmer):
        async with farmer.acquire("Pendulum-v1", snapshots=True) as env:
            await pendulum_run(env, 3)
            snapshot = await env.snapshot()
            runs = await asyncio.gather(*(branch(farmer, snapshot) for _ in range(3)))
            np.testing.assert_equal(runs, [await go_on(env)] * 3)

    play(main)


def test_waiting_tasks_are_served_in_order_and_cost_no_thread_or_descriptor(play):
    served = []

    async def take_a_turn(farmer, number):
        async with farmer.acquire("cartpole", reuse=True):
            served.append(number)

    async def main(farmer):
        held = [await farmer.acquire("cartpole") for _ in range(CAPACITY)]
        assert await farmer.try_acquire("cartpole") is None
        process = psutil.Process()
        threads, descriptors = process.num_threads(), process.num_fds()
        tasks = [asyncio.create_task(take_a_turn(farmer, number)) for number in range(300)]
        with pytest.raises(envfarm.FarmsFull, match="within 0.1 s"):
            await farmer.acquire("cartpole", timeout=0.1)
        assert process.num_threads() <= threads
        assert process.num_fds() <= descriptors + 1  # The heartbeat may have connected since.
        await held.pop().close()
        await asyncio.gather(*tasks)

    play(main)
    assert served == list(range(300))


@pytest.mark.parametrize("closed", ["env", "farmer"])
def test_a_second_task_is_refused_but_may_close(play, farm, closed):
    async def main(farmer):
        env = await farmer.acquire("puppet")
        await env.reset()
        pid = await env.get_attr("pid")
        step = asyncio.create_task(env.step(HANG))
        await eventually(lambda: env.pending)
        for call in env.reset, env.result, lambda: env.step(GO):
            with pytest.raises(envfarm.UsageError, match="one task at a time"):
                await call()
        await (env if closed == "env" else farmer).close()
        for call in step, env.reset():
            with pytest.raises(envfarm.LeaseEnded, match=f"the {closed} is closed"):
                await call
        await eventually(lambda: not is_alive(pid))  # The close deadline is longer than this waits.

    play(main)


def test_closing_the_farmer_ends_the_acquires_that_wait(play):
    async def main(farmer):
        tasks = [asyncio.create_task(farmer.acquire("cartpole")) for _ in range(CAPACITY + 50)]
        await asyncio.gather(*tasks[:CAPACITY])
        await farmer.close()
        for call in *tasks[CAPACITY:], farmer.acquire("cartpole"), farmer.status():
            with pytest.raises(envfarm.LeaseEnded, match="the farmer is closed"):
                await call

    play(main)


def test_a_dropped_handle_gives_its_slot_back(play):
    async def main(farmer):
        for _ in range(CAPACITY + 1):
            await (await farmer.acquire("cartpole", timeout=10)).reset()

    gc.disable()
    try:
        play(main)
    finally:
        gc.enable()


def test_a_log_handler_that_raises_costs_no_result(play):
    class Faulty(logging.Handler):
        def emit(self, record):
            if asyncio.current_task() is None:
                raise RuntimeError("a faulty handler")

    async def main(farmer):
        reported = []
        asyncio.get_running_loop().set_exception_handler(lambda _, what: reported.append(what))
        async with farmer.acquire("puppet", on_fault="replay") as env:
            await env.reset(seed=0)
            os.kill(await env.get_attr("pid"), signal.SIGKILL)
            assert (await env.step(GO))[0] == [1]
        assert "a faulty handler" in str(reported[0]["exception"])

    logging.getLogger("envfarm").addHandler(handler := Faulty())
    try:
        play(main)
    finally:
        logging.getLogger("envfarm").removeHandler(handler)


# ---- Loops, threads and forks ----


@pytest.mark.parametrize("new_loop", [asyncio.new_event_loop, uvloop.new_event_loop])
def test_a_farmer_and_its_envs_outlive_a_loop_that_was_closed_in_mid_step(farm, tmp_path, new_loop):
    farmer = aio.Farmer([farm.address])
    env = asyncio.run(farmer.acquire("puppet", env_kwargs={"gate": str(tmp_path / "gate")}))
    asyncio.run(env.reset())
    descriptors = psutil.Process().num_fds()

    loop = new_loop()
    step = loop.create_task(env.step(WAIT))
    step._log_destroy_pending = False
    loop.run_until_complete(eventually(lambda: env.pending))
    loop.close()
    (tmp_path / "gate").touch()
    assert asyncio.run(env.result())[0] == [1]
    del step, loop
    gc.collect()
    assert asyncio.run(env.step(GO))[0] == [2]
    assert psutil.Process().num_fds() <= descriptors
    asyncio.run(farmer.close())


@pytest.mark.parametrize("local", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_blocking_handles_and_other_loops_share_a_farmer(farm, local):
    source = Puppet if local else "puppet"

    def count_blocking(shared):
        with shared.acquire(source) as env:
            env.reset()
            return [env.step(GO)[0].item() for _ in range(200)]

    async def count(shared):
        async with aio.Farmer(shared) as farmer:
            env = await farmer.acquire(source)
            await env.reset()
            return [(await env.step(GO))[0].item() for _ in range(200)]

    async def main(shared):
        task = asyncio.create_task(count(shared))
        await asyncio.sleep(0)
        return [count_blocking(shared), await task]

    with (
        envfarm.Farmer.local(CAPACITY) if local else envfarm.Farmer([farm.address]) as shared,
        ThreadPoolExecutor() as pool,
    ):
        others = pool.submit(count_blocking, shared), pool.submit(asyncio.run, count(shared))
        runs = [*asyncio.run(main(shared)), *(other.result() for other in others)]
        assert runs == [list(range(1, 201))] * 4
        wait_until(lambda: slots(shared.status())["leased"] == 0)


def test_closing_a_shared_farmer_ends_the_waits_of_its_loops(farm):
    async def main(shared):
        env = await aio.Farmer(shared).acquire("puppet")
        await env.reset()
        asyncio.get_running_loop().call_soon(shared.close)
        with pytest.raises(envfarm.LeaseEnded, match="the farmer is closed"):
            await env.step(HANG)

    asyncio.run(main(envfarm.Farmer([farm.address])))


@pytest.mark.slow
def test_a_forked_child_is_refused_and_disturbs_nothing():
    async def refuse(farmer, env):
        for call in env.step(GO), farmer.acquire(Puppet):
            with pytest.raises(envfarm.LeaseEnded, match="parent process"):
                await call
        await farmer.close()

    farmer = aio.Farmer.local(2)
    env = asyncio.run(farmer.acquire(Puppet))
    asyncio.run(env.reset())
    if not (pid := os.fork()):
        try:
            asyncio.run(refuse(farmer, env))
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(pid, 0)[1] == 0
    assert asyncio.run(env.step(GO))[0] == [1]
    asyncio.run(farmer.close())


# ---- What must not happen in the loop's thread ----


def test_a_wrong_list_is_raised_by_the_first_await(tmp_path):
    async def main():
        farmer = aio.Farmer(tmp_path / "missing.json")
        with pytest.raises(envfarm.ConfigError, match="missing.json"):
            await farmer.acquire("cartpole")
        with pytest.raises(envfarm.ConfigError, match="missing.json"):
            async with farmer:
                pass

    asyncio.run(main())


def test_the_loop_runs_while_the_list_is_being_read(farm, tmp_path):
    opened = threading.Event()

    class SlowPath:
        def __fspath__(self):
            assert opened.wait(10)
            return str(tmp_path / "farms.json")

    async def main():
        asyncio.get_running_loop().call_soon(opened.set)
        async with aio.Farmer(SlowPath()) as farmer, farmer.acquire("cartpole") as env:
            assert env.farm == farm.address

    (tmp_path / "farms.json").write_text(f'["{farm.address}"]')
    asyncio.run(main())


class Witness:
    """A factory that notes the thread of each of its pickles, and whose env keeps its `length`."""

    def __init__(self):
        self.threads = []
        self.length = 1

    def __call__(self):
        raise AssertionError("only its pickle is called")

    def __reduce__(self):
        self.threads.append(threading.current_thread())
        return functools.partial, (Puppet, self.length)


@pytest.mark.slow
def test_tasks_share_a_pickle_that_is_made_off_the_loop_and_is_never_stale():
    factory = Witness()

    async def length_of(farmer):
        async with farmer.acquire(factory) as env:
            return await env.get_attr("length")

    async def main():
        async with aio.Farmer.local(8) as farmer:
            assert await asyncio.gather(*(length_of(farmer) for _ in range(60))) == [1] * 60
            assert len(factory.threads) <= 10
            factory.length = 2
            assert await length_of(farmer) == 2

    asyncio.run(main())
    assert threading.current_thread() not in factory.threads


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["closed", "dropped"])
def test_the_loop_runs_while_a_local_farm_closes_its_envs(tmp_path, ending):
    def slow_to_close():
        env = Puppet()
        env.close = lambda: wait_until((tmp_path / "gate").exists) and (tmp_path / "closed").touch()
        return env

    async def main():
        farmer = aio.Farmer.local(1)
        env = await farmer.acquire(slow_to_close)
        farm = psutil.Process(await env.get_attr("pid")).parents()[2]
        assert farm.ppid() == os.getpid()
        asyncio.get_running_loop().call_later(0.3, (tmp_path / "gate").touch)
        if ending == "closed":
            await farmer.close()
            assert not farm.is_running()
        del farmer, env
        await eventually(lambda: not farm.is_running())

    asyncio.run(main())
    assert (tmp_path / "closed").exists()
