"""A user's project in a folder that no farm can import from, and trainers that run in it."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROVER = """
import os
from pathlib import Path

import gymnasium as gym


class Rover(gym.Env):
    observation_space = gym.spaces.Discrete(1000)
    action_space = gym.spaces.Discrete(2)
    importer_pid = os.getpid()

    def __init__(self, map_file=None):
        self.map_file = map_file
        self.map = map_file and Path(map_file).read_text()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return int((Path(__file__).parent / "data" / "start.txt").read_text()), {}

    def step(self, action):
        import terrain

        return terrain.HEIGHT, 0.0, False, False, {}

    def run(self, expression):
        return eval(expression)
"""

REGISTER = """
import os

import gymnasium

MAP = os.path.join(os.path.dirname(__file__), "data", "map.txt")
gymnasium.register("Rover-v0", "rover.env:Rover", kwargs={"map_file": MAP})
"""

FILES = {
    "rover/__init__.py": REGISTER,
    "rover/env.py": ROVER,
    "rover/data/start.txt": "7",
    "rover/data/map.txt": "mars",
    "terrain.py": "HEIGHT = 3\n",
}

PROLOGUE = """
import json, logging, os, signal, sys
from pathlib import Path
import gymnasium as gym
import envfarm
import rover

logging.basicConfig()
FARMS = dict(farms=json.loads(sys.argv[1]), key_file=sys.argv[2])

def make():
    return gym.make("Rover-v0")

def refusal(function, *args, **options):
    try:
        function(*args, **options)
    except Exception as error:
        return "\\n".join([str(error), *getattr(error, "__notes__", [])])

def plain(value):
    return value.tolist() if hasattr(value, "tolist") else str(value)

def show(*values):
    print(json.dumps(values, default=plain))
"""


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

    def run(self, farms, body, fails=False, env=None):
        """Returns what `body` has passed to each `show`. Its standard error is `self.log`."""
        self.write({"train.py": PROLOGUE + textwrap.dedent(body)})
        listed = farms if isinstance(farms, str) else [farm.address for farm in farms]
        command = [sys.executable, "-B", "train.py", json.dumps(listed), self.key]
        env = os.environ | (env or {})
        done = subprocess.run(
            command, cwd=self.folder, env=env, capture_output=True, text=True, timeout=120
        )
        self.log = done.stderr
        assert bool(done.returncode) == fails, done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]
