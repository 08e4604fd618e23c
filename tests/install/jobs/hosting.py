"""hosting.py FARM [FLAG]...: prints the sys.prefix in which that farm runs a Python env."""

import json
import sys

import gymnasium as gym
from serving import serving

import envfarm


def make_env():
    env = gym.make("CartPole-v1")
    env.prefix = sys.prefix
    return env


if __name__ == "__main__":
    with (
        serving(*sys.argv[1:], "--factory", "env=hosting:make_env") as address,
        envfarm.Farmer([address]) as farmer,
        farmer.acquire("env", timeout=60) as env,
    ):
        print(json.dumps(env.get_attr("prefix")))
