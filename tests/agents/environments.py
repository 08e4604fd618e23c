"""OpenEnv environments that know nothing of envfarm. As a program, this is the stock server."""

# ruff: noqa: E402

import asyncio
import os
import random
import re
import socket
import sys
import time
from pathlib import Path
from uuid import uuid4

sys.modules.setdefault("gradio", None)  # It would be most of the time that the imports take.

import numpy as np
import uvicorn
from fastapi import FastAPI
from fastmcp import FastMCP
from openenv.core.env_server import (
    Action,
    CallToolAction,
    CallToolObservation,
    Environment,
    ListToolsAction,
    ListToolsObservation,
    MCPEnvironment,
    Observation,
    State,
    Tool,
    create_app,
)

steps_in_this_process = 0


class Move(Action):
    op: str
    n: int = 0
    path: str = ""


class Seen(Observation):
    text: str
    extra: object = None


class Progress(State):
    total: int = 0


class OwnError(Exception):
    pass


def is_first_time(path):
    """Without a path, every time is."""
    if path and Path(path).exists():
        return False
    if path:
        Path(path).touch()
    return True


class Counter(Environment):
    """It does not support concurrent sessions."""

    def __init__(self, broken_by="", closed_mark=""):
        if broken_by and Path(broken_by).exists():
            raise OSError("no licence")
        super().__init__()
        self._closed_mark = closed_mark
        self._state = Progress()
        self._random = random.Random(0)

    def reset(self, seed=None, level=0) -> Seen:
        if level < 0:
            raise ValueError("no such level")
        self._state = Progress(episode_id=str(uuid4()))
        self._random = random.Random(seed or 0)
        return Seen(text=f"seed={seed} level={level}")

    def step(self, action: Move) -> Seen:
        global steps_in_this_process
        steps_in_this_process += 1
        self._state.step_count += 1
        self._state.total += action.n
        self._misbehave(action)
        special = {
            "end": lambda: {"reward": 1.0, "done": True, "metadata": {"k": 1}},
            "nan": lambda: {"reward": float("nan"), "extra": [float("inf"), (1, 2), {3: b"x"}]},
            "array": lambda: {"extra": np.zeros(2)},
            "invalid": lambda: {"reward": "much"},
            "draw": lambda: {"extra": self._random.random()},
            "module": lambda: {"extra": steps_in_this_process},
            "pid": lambda: {"extra": os.getpid()},
            "timed": lambda: {"metadata": {"took": time.perf_counter()}},
            "own_loop": lambda: {"extra": asyncio.run(asyncio.sleep(0, "ran"))},
        }
        return Seen(text=f"{action.op} {self._state.total}", **special.get(action.op, dict)())

    def _misbehave(self, action):
        if action.op == "raise":
            raise KeyError("boom")
        if action.op == "raise_own":
            raise OwnError("first line\nsecond line")
        if action.op == "raise_timeout":
            raise TimeoutError("the env's own")
        if action.op == "exit" and is_first_time(action.path):
            os._exit(3)
        if action.op == "spin" and is_first_time(action.path):
            re.match(r"(a+)+$", "a" * 64 + "b")  # This keeps the GIL.

    @property
    def state(self) -> Progress:
        return self._state

    def list_splits(self):
        return ["train", "hard"]

    def get_task(self, split, index):
        return [{"split": split, "level": 1}][index]

    def close(self):
        if self._closed_mark:
            Path(self._closed_mark).touch()


class Waiter(Environment[Move, Seen, State]):
    """Only its async methods work, and only its type arguments name its models."""

    def reset(self):
        raise NotImplementedError

    def step(self, action):
        raise NotImplementedError

    async def reset_async(self, seed=None, **kwargs):
        self._loop = asyncio.get_running_loop()
        return Seen(text=f"{seed} {sorted(kwargs)}")

    async def step_async(self, action, timeout_s=None):
        await asyncio.sleep(0)
        same_loop = getattr(self, "_loop", None) is asyncio.get_running_loop()
        return Seen(text=f"{action.op} {timeout_s}", extra=same_loop)

    @property
    def state(self):
        return State(step_count=7)


def tool_server():
    server, notes = FastMCP("tools"), []

    @server.tool
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    @server.tool
    async def note(text: str) -> list[str]:
        """Keep a note, and return all of them."""
        notes.append(text)
        return notes

    @server.tool
    def fail() -> str:
        """Raise."""
        raise RuntimeError("boom")

    @server.tool
    def exit_once(path: str) -> str:
        """End the process, unless the file shows that this has been done."""
        if is_first_time(path):
            os._exit(3)
        return "survived"

    return server


class Tools(MCPEnvironment):
    def __init__(self):
        super().__init__(tool_server())

    def reset(self, seed=None, episode_id=None, **kwargs):
        return Observation(metadata={"ready": True})

    def _step_impl(self, action, timeout_s=None, **kwargs):
        raise NotImplementedError

    @property
    def state(self):
        return State()


class ToolsByHand(Environment):
    """It answers the actions for tools without FastMCP."""

    action_cls, observation_cls = CallToolAction, CallToolObservation

    def reset(self):
        return Observation()

    def step(self, action):
        if isinstance(action, ListToolsAction):
            return ListToolsObservation(tools=[Tool(name="add", description="", input_schema={})])
        return CallToolObservation(tool_name=action.tool_name, result=action.arguments)

    @property
    def state(self):
        return State()


class Unannotated(Environment):
    def reset(self):
        return Observation()

    def step(self, action):
        return Observation()

    @property
    def state(self):
        return State()


def make(kind="Counter", **kwargs):
    """One factory for all, so that a farm imports OpenEnv once."""
    return globals()[kind](**kwargs)


STOCK = {
    "Counter": (Move, Seen, Progress),
    "Waiter": (Move, Seen, State),
    "Tools": (CallToolAction, CallToolObservation, State),
    "ToolsByHand": (CallToolAction, CallToolObservation, State),
}

if __name__ == "__main__":
    app = FastAPI()
    for name, (action, observation, state) in STOCK.items():
        kind = globals()[name]
        kind.SUPPORTS_CONCURRENT_SESSIONS = True
        app.mount(f"/{name}", create_app(kind, action, observation, "env", 8, state_cls=state))
    listener = socket.create_server(("127.0.0.1", 0))
    print("listening on {}:{}".format(*listener.getsockname()), flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])
