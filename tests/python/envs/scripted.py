"""Envs that do what a trainer's test tells them to."""

import os
import signal
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

import envfarm

GO, RAISE, DIE, WAIT, FAULT, DISCONNECT, HANG = range(7)


class OutOfCheese(Exception):
    pass


class Puppet(gymnasium.Env):
    """Observes its steps since the reset, in an array that it reuses. Its action is an order.

    WAIT lasts until the file `gate` exists. Closing it makes a file in `closed_dir`.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(self, length=1000, gate=None, closed_dir=None, render_mode=None, orders=7):
        self.observation_space = spaces.Box(0, 1000, (1,), np.float32)
        self.action_space = spaces.Discrete(orders)
        self.length, self.gate, self.closed_dir = length, gate, closed_dir
        self.render_mode = render_mode
        self.observation = np.zeros(1, np.float32)
        self.colour = "red"

    @property
    def pid(self):
        return os.getpid()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation[0] = 0
        return self.observation, {"options": repr(options)}

    def step(self, action):
        if action == RAISE:
            raise OutOfCheese("redo from start")
        if action == DIE:
            os.kill(os.getpid(), signal.SIGKILL)
        if action == FAULT:
            raise envfarm.EnvFault("the simulator is gone")
        if action == DISCONNECT:
            raise ConnectionResetError("no server")
        while action == HANG or (action == WAIT and not os.path.exists(self.gate)):
            time.sleep(0.005)
        self.observation[0] += 1
        steps = int(self.observation[0])
        return self.observation, 1.0, steps >= self.length, False, {"steps": steps}

    def render(self):
        return np.full((2, 3, 3), self.observation[0], np.uint8)

    def add(self, a, b=0):
        return a + b

    def close(self):
        if self.closed_dir:
            Path(self.closed_dir, str(os.getpid())).touch()


def random_space(rng, depth=0, fixed=False):
    """Any built-in space, or with `fixed` only one that has a layout."""

    def shape():
        return tuple(int(n) for n in rng.integers(1, 4, rng.integers(1, 3)))

    def parts():
        return [random_space(rng, depth + 1, fixed) for _ in range(rng.integers(1, 4))]

    def box():
        dtype = np.dtype(
            str(rng.choice(["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "f2", "f4", "f8"]))
        )
        return spaces.Box(0, 1 if dtype.kind == "b" else 100, shape()[: rng.integers(4)], dtype)

    kinds = [
        box,
        box,
        lambda: spaces.Discrete(int(rng.integers(1, 9)), start=int(rng.integers(-3, 3))),
        lambda: spaces.MultiDiscrete(rng.integers(1, 5, shape())),
        lambda: spaces.MultiBinary(shape()),
    ]
    if depth < 2:
        kinds += [
            lambda: spaces.Tuple(parts()),
            lambda: spaces.Dict([(f"k{9 - i}", part) for i, part in enumerate(parts())]),
        ] * 2
    if not fixed:
        kinds += [
            lambda: spaces.Text(4, charset="zéa"),
            lambda: spaces.Sequence(spaces.Box(0, 1, shape()), stack=bool(rng.integers(2))),
            lambda: spaces.Graph(spaces.Box(0, 1, (2,)), spaces.Discrete(3)),
            lambda: spaces.OneOf([spaces.Discrete(3), spaces.Box(0, 1, shape())]),
        ]
    return kinds[rng.integers(len(kinds))]()


def random_info(rng, depth=0):
    number = int(rng.integers(-300, 300))
    mixed = [number, number / 7, number > 0, np.float32(number / 3), np.int16(number)]
    values = {
        "int": number,
        "float": number / 3,
        "bool": number > 0,
        "mixed": mixed[rng.integers(len(mixed))],
        "half": np.float16(number),
        "numpy_bool": np.bool_(number > 0),
        "complex": np.complex64(number),
        "matrix": rng.random((2, 3)).astype(rng.choice([np.float32, np.float64])),
        "flags": rng.random(2) > 0.5,
        "no_axes": np.array(number),
        "text": f"né {number}",
        "anything": [None, b"\xff", (1, [2.5]), [1 << 70]][rng.integers(4)],
        "k" * 100: number,
        7: number,
        ("a", 1): number / 2,
    }
    if depth < 2:
        values["nested"] = random_info(rng, depth + 1)
    items = list(values.items())
    return dict(items[i] for i in rng.permutation(len(items)) if rng.random() < 0.4)


def spelled(value):
    """Text that differs whenever a value's content or any of its types does."""
    if isinstance(value, dict):
        inner = [f"{key!r}: {spelled(item)}" for key, item in value.items()]
    elif isinstance(value, list | tuple):
        inner = [spelled(item) for item in value]
    elif isinstance(value, np.ndarray):
        content = spelled(value.tolist()) if value.dtype == object else str(value.tolist())
        inner = [str(value.dtype), str(value.shape), content]
    else:
        inner = [repr(value)]
    return f"{type(value).__name__}({', '.join(inner)})"


class Shapeshifter(gymnasium.Env):
    """`case` decides its spaces. Its info spells out the action, types included."""

    def __init__(self, case=0, for_sb3=False):
        rng = np.random.default_rng(case)
        self.observation_space = random_space(rng, int(for_sb3), fixed=for_sb3 or case % 2 == 0)
        self.action_space = random_space(rng, 2 * for_sb3, fixed=for_sb3 or case % 3 == 0)

    def observe(self):
        self.observation_space.seed(int(self.np_random.integers(1 << 30)))
        return self.observation_space.sample()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {**random_info(self.np_random), "options": spelled(options)}

    def step(self, action):
        rng = self.np_random
        info = {**random_info(rng), "action": spelled(action)}
        return self.observe(), rng.normal(), rng.random() < 0.2, rng.random() < 0.1, info
