"""An env that runs the code that it is sent, as those that a language model drives do."""

import ctypes
import os
import tempfile
import time

import gymnasium as gym
import numpy as np

# Python remembers the answer, and every worker inherits that from its template.
tempfile.gettempdir()


class Shell(gym.Env):
    """Each step appends to a file. The observation has its size, and is large enough for arenas."""

    observation_space = gym.spaces.Box(0, np.inf, (1024,), np.float64)
    action_space = gym.spaces.Discrete(3)
    pause = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.path = os.path.join(tempfile.gettempdir(), f"notes-{os.getpid()}")
        open(self.path, "w").close()
        return np.zeros(1024), {}

    def step(self, action):
        time.sleep(self.pause)
        with open(self.path, "a") as notes:
            notes.write("x" * int(action))
        return self.np_random.random(1024) + os.path.getsize(self.path), 0.0, False, False, {}

    def run(self, code):
        """The value of the last line, or the name of the exception."""
        *statements, last = code.strip().split("\n")
        names = {"ctypes": ctypes, "os": os, "tempfile": tempfile}
        try:
            exec("\n".join(statements), names)
            return eval(last, names)
        except Exception as error:
            return type(error).__name__
