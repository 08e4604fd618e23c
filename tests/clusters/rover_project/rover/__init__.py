"""A user's package: an env with a string entry point, a lazy import and a data file."""

import os

import gymnasium as gym

gym.register("Rover-v0", entry_point="rover.env:Rover", max_episode_steps=20)


def make_env():
    env = gym.make("Rover-v0", render_mode="rgb_array")
    return gym.wrappers.RecordVideo(
        env, "videos", lambda episode: episode == 0, name_prefix=f"rover-{os.getpid()}"
    )
