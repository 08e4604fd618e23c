"""An env whose results are as large as its actions ask."""

import os
import signal

import gymnasium as gym
import numpy as np

CHILDREN = []


def fork_and_hold():
    if child := os.fork():
        os.waitpid(child, os.WUNTRACED)
        CHILDREN.append(child)
    else:
        os.kill(os.getpid(), signal.SIGSTOP)
    return child


class Bulky(gym.Env):
    observation_space = gym.spaces.Box(0, 255, (100, 100, 3), np.uint8)
    action_space = gym.spaces.Discrete(4_000_000)
    forks = False  # Its child returns another result, but only once the next env is stepping.

    def _draw(self):
        return self.np_random.integers(256, size=(100, 100, 3), dtype=np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._draw(), {}

    def step(self, action):
        while CHILDREN:
            child = CHILDREN.pop()
            os.kill(child, signal.SIGCONT)
            os.waitpid(child, 0)
        if self.forks and not fork_and_hold():
            return np.zeros((100, 100, 3), np.uint8), 0.0, False, False, {}
        return self._draw(), 0.0, False, False, {"bulk": self.np_random.bytes(int(action))}
