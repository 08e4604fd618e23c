"""Envs with one flaw each, for envfarm.check to find."""

import random
import time

from envs.replayed import Walk


class Sound(Walk):
    """Its only flaw is a timer in the info, which is harmless."""

    def step(self, action):
        *result, _ = super().step(action % 9)
        return *result, {"seconds": time.perf_counter(), "board": f"at {self.steps}"}


class Unseeded(Sound):
    def step(self, action):
        *result, info = super().step(action)
        if self.steps == 3:
            info["board"] = f"at {time.perf_counter_ns()}"
        return *result, info


class GloballyRandom(Sound):
    def reset(self, *, seed=None, options=None):
        if seed is not None:
            random.seed(seed)
        return super().reset(seed=seed)

    def step(self, action):
        self.place += random.random()
        return super().step(action)


class Hidden(Sound):
    """It counts episodes where nothing can see, and the count shows only at an episode's end."""

    def __init__(self):
        super().__init__()
        self.episodes = (number for number in range(1000))

    def reset(self, *, seed=None, options=None):
        self.bonus = next(self.episodes)
        return super().reset(seed=seed)

    def step(self, action):
        observation, reward, ended, *rest = super().step(action)
        return observation, reward + ended * self.bonus, ended, *rest


class Guess:
    """A plain object whose reset takes no seed."""

    def reset(self):
        self.turns = 0
        return "guess"

    def step(self, text):
        self.turns += 1
        return f"{text} is wrong", 0.0, self.turns == 5, False, {}
