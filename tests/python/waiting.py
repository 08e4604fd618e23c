"""Waiting for a condition in a coroutine."""

import asyncio
import inspect


async def eventually(condition, timeout=10.0):
    """As support.wait_until, with the loop running. `condition` may be a coroutine function."""
    async with asyncio.timeout(timeout):
        while not (await value if inspect.isawaitable(value := condition()) else value):
            await asyncio.sleep(0.005)


def slots(status):
    """The counts of slots of the one farm that a status shows."""
    (farm,) = status["farms"]
    return farm
