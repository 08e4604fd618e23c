"""Vector envs to run as shards."""

import os
import signal

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

CRASH = 3


class Walk(gym.Env):
    """Nested spaces, short episodes and infos that come and go. One action kills its process."""

    metadata = {"render_modes": ["ansi"]}
    render_mode = "ansi"
    stride = 1

    def __init__(self, width=2):
        self.observation_space = spaces.Dict(
            place=spaces.Box(-99, 99, (width,)), clock=spaces.Tuple([spaces.Discrete(99)])
        )
        self.action_space = spaces.Dict(move=spaces.Discrete(CRASH), push=spaces.Box(-1, 1, (1,)))

    def _observe(self):
        return {"place": self.place.copy(), "clock": (self.clock,)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.random(self.observation_space["place"].shape, np.float32)
        self.clock = 0
        return self._observe(), {"began": True}

    def step(self, action):
        if action["move"] == CRASH:
            os.kill(os.getpid(), signal.SIGKILL)
        self.clock += 1
        self.place += action["push"] * self.stride
        info = {"clock": self.clock}
        if action["move"] == 1:
            info["rare"] = {"word": "odd", "place": self.place[:2].copy()}
        return self._observe(), float(self.place[0]), action["move"] == 2, self.clock > 4, info

    def render(self):
        return f"at {self.clock}"


def walks(num_envs, mode="NextStep", width=2):
    return SyncVectorEnv([lambda: Walk(width)] * num_envs, autoreset_mode=mode)


def cartpoles(num_envs):
    return gym.make_vec("CartPole-v1", num_envs, "vector_entry_point")


class Telling(gym.vector.VectorWrapper):
    """CartPoles whose every step gives the same info."""

    def __init__(self, num_envs, info):
        super().__init__(cartpoles(num_envs))
        self.info = info

    def step(self, actions):
        return *super().step(actions)[:4], self.info


def breakouts(num_envs, **options):
    from ale_py.vector_env import AtariVectorEnv

    return AtariVectorEnv(
        "breakout", num_envs, num_threads=1, max_num_frames_per_episode=80, **options
    )


def pooled_cartpoles(num_envs, seed, **options):
    import envpool

    return envpool.make_gymnasium("CartPole-v1", num_envs=num_envs, seed=seed, **options)
