"""Step until there is a file named stop, and keep the progress in progress.json."""

import json
import os
from pathlib import Path

import envfarm

with (
    envfarm.Farmer() as farmer,
    envfarm.make_vec("CartPole-v1", int(os.environ["NUM_ENVS"]), farms=farmer) as envs,
):
    envs.reset(seed=0)
    steps = 0
    while not Path("stop").exists():
        envs.step(envs.action_space.sample())
        steps += 1
        progress = {"steps": steps, "farms": list(envs.farms), **envs.fault_counts}
        Path("progress.new").write_text(json.dumps(progress))
        Path("progress.new").replace("progress.json")
