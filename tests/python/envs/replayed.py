"""Envs for the tests of replay and draining."""

import os
import signal
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import wrappers

POISON = 9


class Walk(gym.Env):
    """A seeded random walk that the actions steer. The action POISON kills its worker.

    With `clock`, it also observes the time, so no episode can be played twice. With `journal`, each
    step appends a byte to that file, which shows how much was run again.
    """

    def __init__(self, length=12, clock=False, journal=None):
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (3,), np.float64)
        self.action_space = gym.spaces.Discrete(10)
        self.length, self.clock, self.journal = length, clock, journal
        self.gain = 1.0

    def pid(self):
        return os.getpid()

    def jump(self, distance):
        self.place += distance

    def fail(self):
        self.place += 100
        raise ValueError("it failed half way")

    def _observe(self):
        return np.array([self.steps, self.place, time.monotonic() * self.clock])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.place = 0, self.np_random.normal() + (options or {}).get("shift", 0)
        return self._observe(), {}

    def step(self, action):
        if action == POISON:
            os.kill(os.getpid(), signal.SIGKILL)
        if self.journal:
            with Path(self.journal).open("a") as journal:
                journal.write(".")
        self.steps += 1
        self.place += self.gain * action + self.np_random.normal()
        return self._observe(), self.place, self.steps == self.length, False, {}


class SavingWalk(Walk):
    envfarm_saves_mid_episode = True

    def envfarm_save(self):
        return [getattr(self, "steps", 0), getattr(self, "place", 0.0)]

    def envfarm_restore(self, state):
        self.steps, self.place = state


def normalised_walk():
    return wrappers.NormalizeReward(wrappers.NormalizeObservation(Walk()))


class Assassin(gym.Wrapper):
    """Kills its worker once for each file that is put in `folder`, at the moment with which the
    file's name begins: "reset", or "step-N-" for the step after an episode's Nth."""

    def __init__(self, env, folder):
        super().__init__(env)
        self.folder = str(folder)

    def pid(self):
        return os.getpid()

    def _strike(self, moment):
        for order in Path(self.folder).glob(f"{moment}*"):
            try:
                order.rename(order.with_name(f"done-{order.name}"))
            except FileNotFoundError:
                continue
            os.kill(os.getpid(), signal.SIGKILL)

    def reset(self, **arguments):
        self._strike("reset")
        return self.env.reset(**arguments)

    def step(self, action):
        self._strike(f"step-{int(self.get_wrapper_attr('_elapsed_steps'))}-")
        return self.env.step(action)


def cheetah(folder, normalised, length):
    env = Assassin(gym.make("HalfCheetah-v5", max_episode_steps=length), folder)
    return wrappers.NormalizeReward(wrappers.NormalizeObservation(env)) if normalised else env


def atari():
    return Assassin(gym.make("ale_py:ALE/SpaceInvaders-v5", max_episode_steps=60), "/nonexistent")
