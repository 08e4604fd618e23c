"""An env whose health depends on its machine: $AILMENT is "slow", "crashing" or unset."""

import os
import signal
import sys
import time

import gymnasium
import numpy as np
from gymnasium import spaces

AILMENT = os.environ.get("AILMENT")
STEPS_TO_CRASH = 6


class Rover(gymnasium.Env):
    """With a `complaint`, its step prints that and raises it."""

    def __init__(self, complaint=None):
        self.observation_space = spaces.Box(-1, 1, (int(os.environ.get("SENSORS", "2")),))
        self.action_space = spaces.Discrete(2)
        self.complaint = complaint
        self.steps = 0

    def _observe(self):
        return np.zeros(self.observation_space.shape, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._observe(), {}

    def step(self, action):
        self.steps += 1
        if self.complaint:
            os.write(1, self.complaint + b"\n")
            raise ValueError(os.fsdecode(self.complaint))
        if AILMENT == "slow":
            time.sleep(0.2)
        if AILMENT == "crashing" and self.steps >= STEPS_TO_CRASH and action:
            print("solver: contact buffer overflow", file=sys.stderr, flush=True)
            os.kill(os.getpid(), signal.SIGKILL)
        return self._observe(), 0.0, False, False, {}


gymnasium.register("Rover-v0", Rover)
