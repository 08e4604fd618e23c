"""128 stock clients on 64 slots over two farms, while an env exits, one spins and a farm dies."""

import asyncio
import random

import pytest
from openenv.core import GenericEnvClient
from waiting import eventually

import envfarm

pytestmark = [pytest.mark.agents, pytest.mark.timeout(300)]

CLIENTS, SLOTS = 128, 64


class Crowd:
    """The first 64 to get slots stop in mid-episode until the farm has been killed."""

    def __init__(self, url, folder):
        self.url, self.folder = url, folder
        self.halfway = 0
        self.killed = asyncio.Event()
        self.failures = []

    async def finish(self, number):
        async with GenericEnvClient(
            self.url, connect_timeout_s=60, message_timeout_s=200
        ) as client:
            while True:
                try:
                    return await self._play(client, number)
                except RuntimeError as error:
                    self.failures.append(str(error))
                    assert "SESSION_ERROR" in str(error)

    async def _play(self, client, number):
        expected = random.Random(number)
        await client.reset(seed=number)
        for turn in range(1, 5):
            observation = (await client.step({"op": "draw", "n": 1})).observation
            assert (observation["text"], observation["extra"]) == (
                f"draw {turn}",
                expected.random(),
            )
            if turn == 2:
                self.halfway += 1
                place = self.halfway
                await self.killed.wait()
                # These two come later, so that no other fault meets the same step.
                if op := {SLOTS + 1: "exit", SLOTS + 2: "spin"}.get(place):
                    await client.step({"op": op, "path": str(self.folder / op)})
        return (await client.step({"op": "end"})).observation["text"]


@pytest.mark.parametrize("replays", [True, False], ids=["replay", "reset again"])
def test_every_client_finishes(start, tmp_path, replays):
    flags = "--factory", "env=environments:make", "--capacity", SLOTS // 2
    farms = start.farm(*flags), start.farm(*flags)
    flags = "--step-timeout", 8, "--reply-timeout", 180, *["--replay"] * replays
    gateway = start.gateway("env", farms, *flags)

    async def main():
        crowd = Crowd(gateway.url, tmp_path)
        finishing = asyncio.gather(*map(crowd.finish, range(CLIENTS)))
        await eventually(lambda: crowd.halfway == SLOTS or finishing.done(), 150)
        farms[0].kill()
        crowd.killed.set()
        assert await finishing == ["end 4"] * CLIENTS
        with envfarm.Farmer([farms[1].address]) as farmer:
            await eventually(lambda: not farmer.leases()["leases"], 30)
        return crowd.failures

    failures = asyncio.run(main())
    assert (tmp_path / "exit").exists()
    assert (tmp_path / "spin").exists()
    if replays:
        assert failures == []
    else:
        assert len(failures) == SLOTS // 2 + 2
        assert sum(farms[0].address in each for each in failures) == SLOTS // 2
        assert sum("code 3" in each for each in failures) == 1
