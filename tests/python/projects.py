"""A user's project in a folder that no farm can import from, and trainers that run in it."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

from support import built_program

ROVER = """
import os
from pathlib import Path

import gymnasium as gym


class Rover(gym.Env):
    observation_space = gym.spaces.Discrete(1000)
    action_space = gym.spaces.Discrete(2)
    imported_by = os.getpid()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return int((Path(__file__).parent / "data" / "start.txt").read_text()), {}

    def step(self, action):
        import terrain

        return terrain.HEIGHT, 0.0, False, False, {}

    def run(self, expression):
        return eval(expression)
"""

FILES = {
    "rover/__init__.py": "import gymnasium\ngymnasium.register('Rover-v0', 'rover.env:Rover')\n",
    "rover/env.py": ROVER,
    "rover/data/start.txt": "7",
    "terrain.py": "HEIGHT = 3\n",
}

PROLOGUE = """
import json, logging, os, sys
from pathlib import Path
import gymnasium as gym
import envfarm
import rover

logging.basicConfig()
FARMS = dict(farms=json.loads(sys.argv[1]), key_file=sys.argv[2])

def make():
    return gym.make("Rover-v0")

def plain(value):
    return value.tolist() if hasattr(value, "tolist") else str(value)

def show(*values):
    print(json.dumps(values, default=plain))
"""


def make_key(path):
    subprocess.run([built_program("farm"), "keygen", path], check=True, capture_output=True)
    return path


def write_files(folder, files):
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


class Project:
    def __init__(self, folder, key):
        self.folder, self.key = folder, key
        self.write(FILES)

    def write(self, files):
        write_files(self.folder, files)

    def git(self, *arguments):
        subprocess.run(["git", *arguments], cwd=self.folder, check=True, capture_output=True)

    def run(self, farms, body, fails=False):
        """Returns what `body` has passed to each `show`. Its standard error is `self.log`."""
        self.write({"train.py": PROLOGUE + textwrap.dedent(body)})
        listed = farms if isinstance(farms, str) else [farm.address for farm in farms]
        command = [sys.executable, "-B", "train.py", json.dumps(listed), self.key]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, timeout=120)
        self.log = done.stderr
        assert bool(done.returncode) == fails, done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]
