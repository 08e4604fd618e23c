"""Envs that cannot always be built, restored or heard from."""

import itertools
import os
import threading
from pathlib import Path

import numpy as np
from envs.replayed import SavingWalk, Walk
from envs.scripted import Puppet

UNSENDABLE, OVERSIZED = 7, 8


def _count_build():
    for number in itertools.count():
        try:
            Path(f"build-{number}").touch(exist_ok=False)
        except FileExistsError:
            continue
        return number


def puppet():
    """Files in the farm's folder decide how it goes. Build N leaves `build-N` there.

    It raises if there is a `broken` or a `broken-N`, and has other spaces if there is an `other`.
    """
    number = _count_build()
    if Path("broken").exists() or Path(f"broken-{number}").exists():
        raise RuntimeError("no licence is free")
    return Puppet(orders=8 if Path("other").exists() else 7)


def _bad_value(kind):
    return threading.Lock() if kind == UNSENDABLE else np.frombuffer(os.urandom(1 << 18), np.uint8)


class MuteWalk(Walk):
    """The actions UNSENDABLE and OVERSIZED take effect, and then give a result of that kind."""

    def set_gain(self, gain, kind):
        self.gain = gain
        return _bad_value(kind)

    def step(self, action):
        *result, info = super().step(action)
        return *result, {"extra": _bad_value(action)} if action >= UNSENDABLE else info


class LevelledWalk(SavingWalk):
    """Carries its level from one episode to the next, and cannot be replayed.

    With `refuses`, it raises half way through taking a checkpoint. Otherwise a replay of its steps
    goes astray, and spoils its level.
    """

    def __init__(self, refuses):
        super().__init__()
        self.refuses, self.level, self.steps = refuses, 0, 0

    def reset(self, **arguments):
        self.level += 1
        return super().reset(**arguments)

    def envfarm_save(self):
        return [self.level, super().envfarm_save()]

    def envfarm_restore(self, state):
        self.level, (steps, _) = state
        if steps:
            self.level, self.place = -100, 0.0
            if self.refuses:
                raise RuntimeError("the simulator cannot load this")
