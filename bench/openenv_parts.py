"""The OpenEnv section's env, stock server and clients. They run where OpenEnv is installed.

Usage: python -m bench.openenv_parts serve | drive
"""

import asyncio
import socket
import sys
import time
from typing import Any

import uvicorn
from openenv.core import GenericEnvClient
from openenv.core.env_server import Action, Environment, Observation, State, create_app

SESSIONS = 32


class Work(Action):  # type: ignore[misc]
    seconds: float


class Count(Observation):  # type: ignore[misc]
    steps: int


class Worker(Environment):  # type: ignore[misc]
    SUPPORTS_CONCURRENT_SESSIONS = True

    def reset(self) -> Count:
        self._steps = 0
        return Count(steps=0)

    def step(self, action: Work) -> Count:
        end = time.thread_time() + action.seconds
        while time.thread_time() < end:
            sum(range(100))
        self._steps += 1
        return Count(steps=self._steps, reward=1.0)

    @property
    def state(self) -> Any:
        return State(step_count=self._steps)


def serve() -> None:
    app = create_app(Worker, Work, Count, max_concurrent_envs=SESSIONS)
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    print("listening on {}:{}".format(*listener.getsockname()), flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


async def step_until(client: Any, end: float, cpu_seconds: float) -> int:
    steps = 0
    while time.perf_counter() < end:
        result = await client.step({"seconds": cpu_seconds})
        steps += 1
        if result.observation["steps"] != steps:
            raise RuntimeError(f"step {steps} was answered with {result.observation}")
    return steps


async def drive() -> None:
    """For each line "ADDRESS SECONDS CPU_SECONDS", step there for that long, and print the rate."""
    sessions: dict[str, list[Any]] = {}
    while line := await asyncio.to_thread(sys.stdin.readline):
        address, seconds, cpu_seconds = line.split()
        if address not in sessions:
            sessions[address] = [await GenericEnvClient(address).connect() for _ in range(SESSIONS)]
        clients = sessions[address]
        await asyncio.gather(*(client.reset() for client in clients))
        start = time.perf_counter()
        turns = (step_until(each, start + float(seconds), float(cpu_seconds)) for each in clients)
        steps = await asyncio.gather(*turns)
        print(sum(steps) / (time.perf_counter() - start), flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve()
    else:
        asyncio.run(drive())
