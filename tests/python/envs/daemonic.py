"""A module that starts a daemon as it is imported."""

import subprocess

import gymnasium

subprocess.run(["setsid", "--fork", "sleep", "120"], check=True)


def make():
    return gymnasium.make("CartPole-v1")
