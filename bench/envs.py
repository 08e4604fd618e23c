"""Envs that each isolate one cost. Their ids are like `bench.envs:Image-v0`."""

import math
import time
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Step = tuple[Array, float, bool, bool, dict[str, Any]]


class Image(gym.Env[Array, Any]):
    """Frames of Atari's size at no cost to compute, so all that is left is moving them."""

    def __init__(self, shape: tuple[int, ...] = (210, 160, 3)) -> None:
        self._shape = shape
        self.observation_space = gym.spaces.Box(0, 255, shape, np.uint8)
        self.action_space = gym.spaces.Discrete(4)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._frames = self.np_random.integers(256, size=(4, *self._shape), dtype=np.uint8)
        return self._frames[0], {}

    def step(self, action: Any) -> Step:
        return self._frames[action], 0.0, False, False, {}


class Straggler(gym.Env[Array, Any]):
    """Each step sleeps for a lognormal time, which is also its observation."""

    MEAN_SECONDS = 0.005
    SIGMA = 1.0

    def __init__(self) -> None:
        self.observation_space = gym.spaces.Box(0, np.inf, (1,), np.float64)
        self.action_space = gym.spaces.Discrete(2)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        return np.zeros(1), {}

    def step(self, action: Any) -> Step:
        mu = math.log(self.MEAN_SECONDS) - self.SIGMA**2 / 2
        seconds = self.np_random.lognormal(mu, self.SIGMA)
        time.sleep(seconds)
        return np.array([seconds]), 0.0, False, False, {}


class Sleeper(gym.Env[Any, Any]):
    """Each step sleeps, as a call of a tool would. It observes its steps since the reset."""

    def __init__(self, seconds: float = 1.0) -> None:
        self.observation_space = gym.spaces.Discrete(1_000_000)
        self.action_space = gym.spaces.Discrete(2)
        self._seconds = seconds

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._steps = 0
        return self._steps, {}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        time.sleep(self._seconds)
        self._steps += 1
        return self._steps, 0.0, False, False, {}


class SlowTool:
    """The same as a plain object that takes and gives text, as a language model's envs do."""

    def __init__(self, seconds: float = 1.0) -> None:
        self._seconds = seconds

    def reset(self) -> tuple[str, dict[str, Any]]:
        self._steps = 0
        return "0", {}

    def step(self, text: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        time.sleep(self._seconds)
        self._steps += 1
        return str(self._steps), 0.0, False, False, {}


# The checker would object that frames are not copied, which is the point of this env.
gym.register("Image-v0", entry_point=f"{__name__}:Image", disable_env_checker=True)
gym.register("Pixel-v0", f"{__name__}:Image", disable_env_checker=True, kwargs={"shape": (3,)})
gym.register("Sleeper-v0", entry_point=f"{__name__}:Sleeper")
gym.register("Straggler-v0", entry_point=f"{__name__}:Straggler")
