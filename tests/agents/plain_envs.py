"""Envs that are not OpenEnv's."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Mirror(gymnasium.Env):
    """Its observation is its action, and its info says whether that was of the space's types."""

    def __init__(self):
        self.action_space = self.observation_space = spaces.Dict(
            push=spaces.Box(-1, 1, (2,), np.float32),
            pair=spaces.Tuple([spaces.Discrete(3), spaces.MultiDiscrete([4, 4])]),
        )

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {"options": options}

    def step(self, action):
        info = {"dtype": str(action["push"].dtype), "sum": action["push"].sum()}
        return action, np.float32(0.5), False, action["pair"][0] == 2, info


class Guess:
    def reset(self, secret):
        self.secret = secret
        return "Guess.", {"digits": len(str(secret))}

    def step(self, text):
        if text == "as a dict":
            return {"board": np.eye(2), "reward": 0.25, "done": False}
        right = int(text) == self.secret
        return "Right." if right else "Wrong.", float(right), right, False, {}
