"""What the README has a new user do, with the commands that lie beside this interpreter."""

import json
import os
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
from serving import serving

import envfarm

FARM, FARMER = (Path(sys.executable).with_name(name) for name in ("farm", "farmer"))
COUNT = 4


def make_cartpole():
    return gym.make("CartPole-v1")


def play_like_gymnasium(envs):
    reference = gym.vector.SyncVectorEnv([make_cartpole] * COUNT)
    np.testing.assert_array_equal(envs.reset(seed=0)[0], reference.reset(seed=0)[0])
    for actions in np.random.default_rng(0).integers(2, size=(100, COUNT)):
        for ours, theirs in zip(envs.step(actions)[:4], reference.step(actions)[:4], strict=True):
            np.testing.assert_array_equal(ours, theirs)


def use_two_keyed_farms():
    Path("lab.key").unlink(missing_ok=True)
    subprocess.run([FARM, "keygen", "lab.key"], check=True)
    flags = "--env", "CartPole-v1", "--env", "cartpole", "--capacity", "2", "--key-file", "lab.key"
    with serving(FARM, *flags) as first, serving(FARM, *flags) as second:
        Path("farmlist.json").write_text(json.dumps([first, second]))
        for env in "CartPole-v1", "cartpole":
            command = [FARMER, "run", env, "--envs", str(COUNT), "--key-file", "lab.key"]
            subprocess.run(command, check=True)
        options = {"farms": "farmlist.json", "key_file": "lab.key"}
        with envfarm.make_vec("CartPole-v1", COUNT, **options) as envs:
            assert set(envs.farms) == {first, second}
            play_like_gymnasium(envs)


use_two_keyed_farms()
with envfarm.FarmVectorEnv([make_cartpole] * COUNT) as private:
    play_like_gymnasium(private)

facts = {
    "package": str(Path(envfarm.__file__).parent),
    "python": sys.version_info[:2],
    "libc": os.confstr("CS_GNU_LIBC_VERSION"),
}
print(json.dumps(facts))
