"""An env that shows every step that it has run, including those that failed."""

import os
import resource
import signal

import gymnasium
import numpy as np
from gymnasium import spaces

GO, RAISE, END, BULKY, DIE, FORK, CLOSE_ALL, CLOSE_OTHERS = range(8)
MORE_THAN_A_SLOT = 600_000
CHANNEL_FD = 3


class Tallied(gymnasium.Env):
    """Its action is an order, a number and `padding`. It observes how many steps it has run since
    the reset, and the sum of their numbers and padding."""

    def __init__(self, padding=0):
        self.observation_space = spaces.Box(0, 1 << 40, (2,), np.int64)
        self.action_space = spaces.Box(0, 255, (2 + padding,), np.uint8)

    @property
    def pid(self):
        return os.getpid()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.tally = np.zeros(2, np.int64)
        return self.tally, {}

    def step(self, action):
        order = action[0]
        self.tally = self.tally + np.array([1, action[1:].sum(dtype=np.int64)])
        if order == RAISE:
            raise ValueError("as ordered")
        if order == DIE:
            os.kill(os.getpid(), signal.SIGKILL)
        if order == FORK:
            self.fork()
        if order in (CLOSE_ALL, CLOSE_OTHERS):
            first = CHANNEL_FD + int(order == CLOSE_OTHERS)
            os.closerange(first, min(resource.getrlimit(resource.RLIMIT_NOFILE)[0], 4096))
        info = {"bulk": "x" * MORE_THAN_A_SLOT} if order == BULKY else {}
        return self.tally, 1.0, bool(order == END), False, info

    def fork(self):
        """The child returns into the worker's loop, with another result."""
        if child := os.fork():
            os.waitpid(child, 0)
        else:
            self.tally = self.tally + 1000
