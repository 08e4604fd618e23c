"""Cancelling envfarm.aio at any await leaks no slot, and neither loses nor repeats a step."""

import asyncio
import itertools
import random
import types

import psutil
import pytest
import uvloop
from envs.scripted import GO, HANG, RAISE, WAIT, OutOfCheese, Puppet
from support import is_alive
from waiting import eventually, slots

import envfarm
from envfarm import aio

MOMENTS = "at once", "meanwhile", "when it is done"


@pytest.fixture(scope="module")
def farm(start_module_farm):
    return start_module_farm(
        *("--factory", "puppet=envs.scripted:Puppet", "--capacity", 2, "--close-timeout", "5m")
    )


@pytest.fixture(
    params=[
        pytest.param((asyncio.run, False), id="listed"),
        pytest.param((asyncio.run, True), id="local", marks=pytest.mark.slow),
        pytest.param((uvloop.run, True), id="uvloop", marks=pytest.mark.slow),
    ]
)
def play(request, farm):
    """Runs `await main(farmer, source)`, where `source` gives a Puppet, on a farm of two slots."""
    run, local = request.param

    async def with_farmer(main):
        async with aio.Farmer.local(2) if local else aio.Farmer([farm.address]) as farmer:
            await main(farmer, Puppet if local else "puppet")

    return lambda main: run(with_farmer(main))


@types.coroutine
def cancelling(coroutine, point, moment, rng):
    """Runs `coroutine`, and cancels its task at the await numbered `point` that suspends it."""
    task, loop = asyncio.current_task(), asyncio.get_running_loop()
    resume, value = coroutine.send, None
    for count in itertools.count():
        try:
            future = resume(value)
        except StopIteration as stop:
            return stop.value
        if count == point and moment == "when it is done":
            future.add_done_callback(lambda _: task.cancel())
        elif count == point:
            loop.call_later(0 if moment == "at once" else rng.random() ** 3 / 50, task.cancel)
        try:
            resume, value = coroutine.send, (yield future)
        except asyncio.CancelledError as error:
            resume, value = coroutine.throw, error


async def run_cancelled(coroutine, point, moment, rng):
    """Its result, or the CancelledError. That keeps its frames alive, as a user's may."""

    async def run():
        try:
            return await cancelling(coroutine, point, moment, rng)
        except asyncio.CancelledError as error:
            return error

    return await asyncio.create_task(run())


async def all_slots_come_back(farmer):
    async def are_free():
        farm = slots(await farmer.status())
        return (farm["free"], farm["waiting"]) == (2, 0)

    await eventually(are_free)


def test_an_episode_that_is_cancelled_at_any_await_leaks_no_slot(play):
    async def episode(farmer, source):
        async with farmer.acquire(source, on_fault="replay") as env:
            await env.reset(seed=0)
            await env.step(GO)
            await env.restore(await env.snapshot())
            return await env.call("add", 1, 2)

    async def main(farmer, source):
        rng, kept = random.Random(0), []
        for moment in MOMENTS:
            for point in itertools.count():
                kept.append(await run_cancelled(episode(farmer, source), point, moment, rng))
                await all_slots_come_back(farmer)
                if kept[-1] == 3 and point >= 5:
                    break
        assert sum(outcome != 3 for outcome in kept) >= 10

    play(main)


def test_a_crowd_with_random_timeouts_leaks_no_slot(play):
    kept = []

    async def episode(farmer, source, seconds):
        try:
            async with asyncio.timeout(seconds), farmer.acquire(source) as env:
                await env.reset()
                while True:
                    await env.step(GO)
        except TimeoutError as error:
            kept.append(error)

    async def main(farmer, source):
        rng = random.Random(1)
        await (await farmer.acquire(source)).close()
        await asyncio.gather(*(episode(farmer, source, rng.random() / 2) for _ in range(150)))
        await all_slots_come_back(farmer)

    play(main)
    assert len(kept) == 150
    assert not any(isinstance(error, envfarm.FarmError) for error in kept)


def test_a_cancelled_step_runs_once_and_its_result_can_still_be_had(play):
    async def main(farmer, source):
        rng, cancelled = random.Random(2), 0
        async with farmer.acquire(source) as env:
            await env.reset()
            for steps in range(1, 101):
                outcome = await run_cancelled(env.step(GO), 0, rng.choice(MOMENTS), rng)
                while isinstance(outcome, asyncio.CancelledError):
                    cancelled += 1
                    assert env.pending
                    outcome = await run_cancelled(env.result(), 0, MOMENTS[1], rng)
                assert outcome[0] == [steps]
                assert not env.pending
        assert cancelled > 20

    play(main)


def test_after_a_cancelled_step_only_result_reset_and_close_are_taken(play, tmp_path):
    async def main(farmer, source):
        async with farmer.acquire(source, env_kwargs={"gate": str(tmp_path / "gate")}) as env:
            await env.reset()
            with pytest.raises(envfarm.UsageError, match="no call is pending"):
                await env.result()
            for call in env.step(WAIT), env.result(), env.reset():
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(call, 0.02)
            for call in env.step(GO), env.call("add", 1):
                with pytest.raises(envfarm.FarmError, match="a cancelled step is pending"):
                    await call
            (tmp_path / "gate").touch()
            assert (await env.result())[0] == [1]

            await run_cancelled(env.step(RAISE), 0, "when it is done", None)
            with pytest.raises(OutOfCheese):
                await env.result()
            await run_cancelled(env.step(RAISE), 0, "when it is done", None)
            assert (await env.reset())[0] == [0]

    play(main)


def test_a_step_that_hangs_holds_its_slot_no_longer_than_its_handle(play):
    async def main(farmer, source):
        with pytest.raises(TimeoutError):
            async with farmer.acquire(source) as env:
                await env.reset()
                pid = await env.get_attr("pid")
                async with asyncio.timeout(0.05):
                    await env.step(HANG)
        await all_slots_come_back(farmer)
        assert not is_alive(pid)
        assert (await farmer.errors())["entries"] == errors

    async def with_errors(farmer, source):
        errors.extend((await farmer.errors())["entries"])
        await main(farmer, source)

    errors = []
    play(with_errors)


@pytest.mark.slow
@pytest.mark.parametrize("point", range(4))
def test_a_local_farm_ends_wherever_its_farmer_is_cancelled(point):
    async def use(farmer):
        async with farmer:
            await farmer.acquire(Puppet)

    async def main():
        farmer = aio.Farmer.local(1)
        outcome = await run_cancelled(use(farmer), point, "at once", None)
        await eventually(
            lambda: farmer._opening.done() and set(psutil.Process().children()) <= before
        )
        return outcome

    before = set(psutil.Process().children())
    asyncio.run(main())
