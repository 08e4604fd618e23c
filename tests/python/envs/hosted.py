"""An env that does whatever a test of the Gymnasium host asks."""

import collections
import multiprocessing
import os
import random
import sys
import threading
import time

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import envfarm

ZERO = np.zeros(2, np.float32)

# What step() returns, by the "script" in reset()'s options.
SCRIPTS = {
    "old step": lambda: (ZERO, 0.0, False, {}),
    "nothing": lambda: None,
    "text reward": lambda: (ZERO, "1", False, False, {}),
    "two flags": lambda: (ZERO, 0.0, np.array([True, False]), False, {}),
    "no info": lambda: (ZERO, 0.0, False, False, None),
    "loose types": lambda: [ZERO, np.float32([[1.5]]), np.array([1]), 0, collections.Counter("a")],
    "odd info": lambda: (ZERO, 0.0, False, False, {"parts": [0, {"lock": threading.Lock()}]}),
    "bug": lambda: {}["missing"],
    "gone": lambda: throw(ConnectionResetError("the server hung up")),
    "fault": lambda: throw(envfarm.EnvFault("the server is gone")),
    "exit": lambda: sys.exit(7),
}


def throw(error):
    raise error


def square(number):
    return number * number


class Puppet(gym.Env):
    metadata = {"render_modes": ["ansi"], "odd": object()}
    observation_space = spaces.Box(0, 1, (2,))
    action_space = spaces.Box(0, 1, (2,))

    def __init__(self, level=0, render_mode=None):
        self.level = level
        self.render_mode = render_mode
        self.script = None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.script = (options or {}).get("script")
        return ZERO if self.script == "old reset" else (ZERO, {})

    def step(self, action):
        if self.script:
            return SCRIPTS[self.script]()
        return ZERO, 2.0, False, False, {"action": action}

    def render(self):
        return f"level {self.level}"

    def raise_level(self, by):
        self.level += by
        return self.level

    def draws(self):
        return os.getpid(), random.random(), np.random.random()

    def placement(self):
        return envfarm.slot(), list(envfarm.ports()), envfarm.gpu()

    def squares(self, method):
        with multiprocessing.get_context(method).Pool(1) as pool:
            return pool.map(square, [2, 3])

    def touch_later(self, path):
        def touch():
            time.sleep(0.05)
            os.mkdir(path)

        threading.Thread(target=touch).start()

    def crash(self, last_words):
        print(last_words)
        os.abort()

    def imported(self, module):
        return module in sys.modules


def wrapped(**kwargs):
    return gym.wrappers.RecordEpisodeStatistics(Puppet(**kwargs), stats_key="totals")


def normalised_cheetah():
    env = gym.wrappers.ClipAction(gym.make("HalfCheetah-v5", max_episode_steps=20))
    return gym.wrappers.NormalizeReward(gym.wrappers.NormalizeObservation(env))


def breakout():
    return gym.make("ale_py:ALE/Breakout-v5", max_episode_steps=20)


gym.register("Puppet-v0", Puppet, disable_env_checker=True)
