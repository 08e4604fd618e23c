"""GEM's envs, unchanged."""

import asyncio
import os
import random
import signal

import pytest

from envfarm import aio

pytestmark = pytest.mark.slow

GAME = "game:Game2048-v0-hard"
MOVES = [rf"\boxed{{{way}}}" for way in ("up", "left", "down", "right")]


def play(env, seed):
    """Every result of one game. The board is in each info's "suffix"."""
    policy = random.Random(seed)
    results = [env.reset(seed=seed)]
    while len(results) == 1 or not any(results[-1][2:4]):
        results.append(env.step(policy.choice(MOVES)))
    return results


def test_concurrent_games_of_2048_equal_their_serial_runs_through_kills():
    import gem  # It takes seconds, which a run without the slow tests is spared.

    serial = [play(gem.make(GAME), seed) for seed in range(32)]
    assert len({game[-1][-1]["suffix"] for game in serial}) == 32

    async def play_on_farm(farmer, meeting, seed):
        options = {"env_kwargs": {"env_id": GAME}, "on_fault": "replay"}
        async with farmer.acquire(gem.make, **options) as env:
            policy, results = random.Random(seed), [await env.reset(seed=seed)]
            while not env.done:
                if len(results) in (5, 20):
                    if await meeting.wait() == 0:
                        for lease in (await farmer.leases())["leases"]:
                            os.kill(lease["pid"], signal.SIGKILL)
                    await meeting.wait()
                results.append(await env.step(policy.choice(MOVES)))
            assert (env.fault_counts["replays"], env.fault_counts["fallbacks"]) == (2, 0)
            return results

    async def main():
        meeting = asyncio.Barrier(32)
        async with aio.Farmer.local(capacity=32, confine=True) as farmer:
            return await asyncio.gather(*(play_on_farm(farmer, meeting, n) for n in range(32)))

    assert asyncio.run(main()) == serial
