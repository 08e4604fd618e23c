"""What `acquire` takes on a farm with `--confine` and on one without, and the difference."""

import functools
import time
from contextlib import ExitStack

import numpy as np

import envfarm
from bench.farms import serve
from bench.paired import Figure, Row, Settings, take_turns

ROWS = {"native": "cartpole", "cartpole": "CartPole-v1", "halfcheetah": "HalfCheetah-v5"}
# The last worker ends, and its scratch folder is removed, before the next one is timed.
SETTLING_SECONDS = 0.05


def time_acquire(farmer: envfarm.Farmer, env: str) -> list[float]:
    time.sleep(SETTLING_SECONDS)
    start = time.perf_counter()
    with farmer.acquire(env):
        return [1000 * (time.perf_counter() - start)]


def measure(row: str, settings: Settings) -> Row:
    env = ROWS[row]
    with ExitStack() as stack:
        trials = {}
        for name, flags in ("not confined", []), ("confined", ["--confine"]):
            farm = stack.enter_context(serve(env, 2, *flags))
            farmer = stack.enter_context(envfarm.Farmer([farm.address]))
            trials[name] = functools.partial(time_acquire, farmer, env)
        times = {name: found[0] for name, found in take_turns(trials, settings, ["ms"]).items()}
    added = np.subtract(times["confined"].samples, times["not confined"].samples)
    return {name: [figure] for name, figure in times.items()} | {
        "added": [Figure(added.tolist(), "ms")]
    }
