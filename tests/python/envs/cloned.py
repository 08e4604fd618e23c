"""Envs whose clones can be told apart from other copies, and envs that a fork would spoil."""

import atexit
import ctypes
import mmap
import os
import random
import socket
import subprocess
import threading
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

import envfarm

LIBC = ctypes.CDLL(None)


def start_daemon():
    """Starts a process that leaves the worker's group and is not its child. Returns its pid."""
    script = "setsid sleep 600 >/dev/null 2>&1 & echo $!"
    return int(subprocess.run(["sh", "-c", script], capture_output=True, check=True).stdout)


def start_thread():
    thread = threading.Thread(target=threading.Event().wait, daemon=True)
    thread.start()
    return thread


HAZARDS = {
    "thread": start_thread,
    "child": lambda: subprocess.Popen(["sleep", "600"]),
    "daemon": start_daemon,
    "socket": socket.socket,
    "pipe": os.pipe,
    "file": lambda: open(__file__),  # noqa: SIM115
    "mapping": lambda: mmap.mmap(-1, 4096),
    "ports": envfarm.ports,
}


class Walk(gymnasium.Env):
    """A seeded walk, of `width` numbers. It holds the named hazard from the start."""

    def __init__(self, hazard=None, width=2, length=1000):
        self.observation_space = spaces.Box(-np.inf, np.inf, (width,), np.float64)
        self.action_space = spaces.Discrete(3)
        self.length = length
        self.hangs = False
        self.held = HAZARDS[hazard]() if hazard else None

    def draw(self):
        return self.np_random.random()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        self.place = np.full(self.observation_space.shape, self.draw())
        return self.place, {}

    def step(self, action):
        if self.hangs:
            threading.Event().wait()
        self.steps += 1
        self.place = self.place + action + self.draw()
        return self.place, self.draw(), False, self.steps >= self.length, {}

    def pid(self):
        return os.getpid()

    def guardian(self):
        return os.getppid()

    def shorten(self, length):
        self.length = length

    def slot(self):
        return envfarm.slot()

    def descriptors(self):
        return len(os.listdir("/proc/self/fd"))

    def threads(self):
        return len(os.listdir("/proc/self/task"))

    def multiply(self):
        square = np.ones((300, 300))
        return float((square @ square).sum())

    def start_daemon(self):
        return start_daemon()

    def say(self, text, end="\n"):
        print(text, end=end)

    def touch_at_exit(self, path):
        atexit.register(Path(path).touch)

    def crash_at_forks(self):
        os.register_at_fork(before=lambda: os._exit(7))


class Unrepeatable(Walk):
    """Draws from every global generator, and from a secret, so that no replay can rebuild it."""

    def reset(self, *, seed=None, options=None):
        self.secret = random.Random(os.urandom(8))
        return super().reset(seed=seed)

    def draw(self):
        return self.secret.random() + random.random() + np.random.random() + LIBC.rand()


class Countdown:
    """An env without spaces."""

    def reset(self, start):
        self.left = start

    def step(self):
        self.left -= 1
        return random.random(), 0.0, self.left == 0, False, {}

    def pid(self):
        return os.getpid()


class Awaited:
    """An env without spaces, whose methods give its worker an event loop."""

    async def reset(self, start):
        self.left = start

    async def step(self):
        self.left -= 1
        return self.left
