"""Envs that are plain objects."""

import asyncio
import dataclasses
import os
import random
import time

import gymnasium


@dataclasses.dataclass
class Turn:
    text: str
    done: bool
    metadata: dict


class Echo:
    """Gives back what it is given."""

    def __init__(self, label=None):
        self.label = label
        self.pid = os.getpid()

    def reset(self, /, *args, **kwargs):
        return args, kwargs

    def step(self, *args, **kwargs):
        return args[0] if len(args) == 1 and not kwargs else (args, kwargs)

    def add(self, a, name=0):
        return a + name

    def turn(self):
        return Turn("hello", False, {})

    def fail(self, kind):
        class Unknown(Exception):
            pass

        raise {"timeout": TimeoutError, "unknown": Unknown, "fault": RuntimeError}[kind]("mine")

    def hang(self):
        time.sleep(600)


class Spaceless(gymnasium.Env):
    def __init__(self, spaces):
        if spaces != "absent":
            self.observation_space = self.action_space = spaces and gymnasium.Space()

    def reset(self, *, task):
        return task

    def step(self, action):
        return action


class Waiter:
    """Its queue and its task work only if every call runs on one loop."""

    def __init__(self, farewell=None):
        self.farewell = farewell

    async def reset(self):
        self.questions, self.answers = asyncio.Queue(), asyncio.Queue()
        self.server = asyncio.create_task(self._serve())
        return "ready"

    async def _serve(self):
        while True:
            self.answers.put_nowait((await self.questions.get()).upper())

    async def step(self, text):
        self.questions.put_nowait(text)
        return await self.answers.get()

    async def shout(self, text):
        return await self.step(text) + "!"

    async def close(self):
        await asyncio.sleep(0)
        if self.farewell:
            self.farewell.write_text("closed")


async def make_waiter():
    await asyncio.sleep(0)
    return Waiter()


class Dice:
    """Rolls with the global generator. `leak` says where it shows what no replay can repeat."""

    def __init__(self, leak=None, form="tuple"):
        self.leak, self.form = leak, form

    @property
    def pid(self):
        return os.getpid()

    def _text(self, place):
        return str(self.pid) if self.leak == place else "same"

    def reset(self, seed=None, *, start):
        if seed is not None:
            random.seed(seed)
        self.total = start
        return "roll", {"suffix": self._text("reset")}

    def step(self, times):
        self.total += sum(random.randint(1, 6) for _ in range(times))
        text = f"{self.total} {self._text('observation')}"
        info = {
            "suffix": self._text("info"),
            "took": time.perf_counter(),
            "elapsed_ns": time.time_ns(),
            "seen": {"a", "b", "c", "d"},
        }
        if self.form == "object":
            return Turn(text, False, info)
        return text, 0.5, False, False, info

    def peek(self):
        self.total += 100
        return self._text("tool")
