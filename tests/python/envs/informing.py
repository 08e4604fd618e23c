"""An env whose info is chosen by its holder."""

import gymnasium as gym


class OptionsAsInfo(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        return 0, options
