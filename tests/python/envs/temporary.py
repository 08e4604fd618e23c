"""An env that uses the temporary folder of multiprocessing, as a Manager does."""

import multiprocessing.util

import gymnasium


def make():
    env = gymnasium.make("CartPole-v1")
    env.folder = multiprocessing.util.get_temp_dir()
    return env
