"""The env that every_call.c leases. Neither of its spaces has a fixed layout."""

import os
from collections import OrderedDict

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Quest(gym.Env):
    render_mode = "rgb_array"
    observation_space = spaces.Dict(
        mission=spaces.Text(40),
        place=spaces.Tuple([spaces.Box(0, 99, (2,)), spaces.Discrete(9)]),
    )
    action_space = spaces.Dict(say=spaces.Text(9), move=spaces.Box(-9, 9, (2,)))
    level = 1

    def reset(self, *, seed=None, options=None):
        self.place = np.zeros(2, np.float32)
        return self._observe("find the key"), {"pid": os.getpid()}

    def _observe(self, mission):
        return {"mission": mission, "place": (self.place.copy(), self.level)}

    def step(self, action):
        assert action["move"].dtype == np.float32
        self.place += action["move"]
        info = {
            "action_mask": np.array([1, 0, 1], np.int8),
            "bag": OrderedDict(items=[{"name": "café", "weight": np.float32(1.5)}]),
        }
        return self._observe(f"you said {action['say']}"), 1.0, action["say"] == "bye", False, info

    def add(self, first, second=0):
        return first + second + self.level

    def render(self):
        return np.arange(24, dtype=np.uint8).reshape(2, 4, 3)
