"""Envs with state that outlives a reset. Each episode is three steps, and observes that state."""

import collections
import dataclasses
import enum
import itertools
import os
import random
import threading
import time

import gymnasium as gym
import numpy as np


class Base(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gym.spaces.Discrete(3)

    def pid(self):
        return os.getpid()

    def begin(self):
        """Returns the number that the episode observes."""
        return 0

    def info(self):
        return {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.shown = 0, float(self.begin())
        return np.array([self.shown, 0]), self.info()

    def step(self, action):
        self.steps += 1
        return np.array([self.shown, self.steps]), 1.0, self.steps == 3, False, self.info()


class Counter(Base):
    episodes = 0

    def begin(self):
        self.episodes += 1
        return self.episodes


class Stage(enum.Enum):
    EASY = 1
    HARD = 2


@dataclasses.dataclass
class Schedule:
    level: int = 0
    stage: Stage = Stage.EASY


class Containers(Base):
    def __init__(self):
        self.recent = collections.deque(maxlen=2)
        self.visits = collections.defaultdict(int)
        self.schedule = Schedule()
        self.grid = np.zeros(3)
        self.pair = {"grid": self.grid}

    def begin(self):
        self.schedule.level += 1
        self.schedule.stage = Stage.HARD if self.schedule.stage is Stage.EASY else Stage.EASY
        self.recent.append(self.schedule.level * self.schedule.stage.value)
        self.visits[self.schedule.level % 2] += 1
        self.grid += 1
        return sum(self.recent) + 100 * self.visits[1] + 10_000 * self.pair["grid"][0]


class OwnGenerators(Base):
    def __init__(self, seed=1):
        self.python = random.Random(seed)
        self.legacy = np.random.RandomState(seed)
        self.modern = np.random.default_rng(seed)

    def begin(self):
        return self.python.random() + self.legacy.normal() + self.modern.random()


class GlobalGenerators(Base):
    def reset(self, *, seed=None, options=None):
        if seed is not None:
            random.seed(seed)
            np.random.seed(seed)
        return super().reset(seed=seed)

    def begin(self):
        return random.random() + np.random.random()


class Dice(OwnGenerators):
    """Each step's info has a draw from every kind of generator."""

    def info(self):
        sources = self.np_random, self.python, self.legacy, self.modern, random, np.random
        return {"draws": np.array([each.random() for each in sources])}


class Table(Counter):
    def __init__(self):
        self.table = np.arange(100_000.0)

    def rewrite(self):
        np.negative(self.table, out=self.table)

    def begin(self):
        return self.table[super().begin()]


class Curriculum(Base):
    level = 0

    def set_level(self, level):
        self.level = level

    def begin(self):
        return self.level


class Scheduled(Base):
    def begin(self):
        self.schedule.level += 1
        return self.schedule.level


class Iterating(Base):
    """A running generator function cannot travel."""

    def __init__(self):
        self.tasks = (number for number in itertools.count())

    def begin(self):
        return next(self.tasks)


class CountingTasks(Counter, Iterating):
    def begin(self):
        next(self.tasks)
        return super().begin()


class HookedIterating(Iterating):
    def envfarm_save(self):
        return getattr(self, "shown", -1) + 1

    def envfarm_restore(self, state):
        self.tasks, self.shown = itertools.count(int(state)), state - 1


class ClassCounter(Base):
    episodes = 0

    def begin(self):
        ClassCounter.episodes += 1
        return ClassCounter.episodes


class Resourceful(Counter):
    """What it holds differs in each process by right."""

    def __init__(self):
        self.lock = threading.Lock()
        self.owner_pid = os.getpid()
        self.started = time.time()


class Timed(Base):
    def info(self):
        return {
            "board": "x" * self.steps,
            "cost": time.perf_counter(),
            "process": os.getpid(),
            "timestamp": str(time.time_ns()),
            "phase_times": np.array([time.perf_counter()] * 2),
        }


class SecretBoard(Base):
    """Only its info shows that it does not repeat."""

    def info(self):
        return {"game": {"board": os.urandom(8).hex()}}
