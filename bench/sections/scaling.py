"""What a lock step over TCP costs as it grows, in wall time and in the trainer's own CPU time.

`slots` is per env step of the built-in `cartpole`, on one farm. `farms` is per farm and step, with
8 of them in one worker on each farm. `bytes` is per env step of 8 envs that compute nothing; what
the larger observation adds is also given per byte. All farms share the trainer's CPUs.
"""

import time
from contextlib import ExitStack

import numpy as np

from bench.farms import new_key, serve
from bench.paired import Figure, Row, Runner, Settings, Trial, take_turns
from bench.workload import Workload, require_equal

ROWS = ("slots", "farms", "farms-tls", "bytes", "bytes-tls")
SLOTS = (64, 256, 1024, 4096)
FARMS = (2, 10, 100)
ENVS_PER_FARM = 8
OBSERVATIONS = {"bench.envs:Pixel-v0": 3, "bench.envs:Image-v0": 210 * 160 * 3}
UNITS = ("µs wall", "µs trainer CPU")


def cost(runner: Runner, settings: Settings, env_steps: int = 1) -> Trial:
    """The wall and CPU time of that many env steps."""

    def trial() -> tuple[float, float]:
        start, used = time.perf_counter(), time.process_time()
        wall = 1e6 * env_steps / runner(settings.round_seconds)
        return wall, wall * (time.process_time() - used) / (time.perf_counter() - start)

    return trial


def by_slots(stack: ExitStack, settings: Settings) -> Row:
    trials = {}
    for count in SLOTS:
        workload, name = Workload("CartPole-v1", count, built_in="cartpole"), f"{count:,} slots"
        farm = stack.enter_context(serve(workload.offered, count))
        envs = stack.enter_context(workload.on_envfarm(farms=[farm.address]))
        workload.verify({name: envs}, settings)
        trials[name] = cost(workload.runner(envs.step), settings)
    return take_turns(trials, settings, UNITS)


def by_farms(stack: ExitStack, settings: Settings, key: str | None) -> Row:
    flags = ["--key-file", key] if key else []
    trials = {}
    for count in FARMS:
        workload = Workload("CartPole-v1", count * ENVS_PER_FARM, ENVS_PER_FARM, "cartpole")
        servers = [serve(workload.offered, ENVS_PER_FARM, *flags) for _ in range(count)]
        farms = [stack.enter_context(server).address for server in servers]
        envs = stack.enter_context(workload.on_envfarm(farms=farms, key_file=key))
        workload.verify({f"{count} farms": envs}, settings)
        trials[f"{count} farms"] = cost(workload.runner(envs.step), settings, ENVS_PER_FARM)
    return take_turns(trials, settings, UNITS)


def by_bytes(stack: ExitStack, settings: Settings, key: str | None) -> Row:
    trials = {}
    for env, size in OBSERVATIONS.items():
        workload, name = Workload(env, 8), f"{size:,} bytes"
        farm = stack.enter_context(serve(env, 8, *(["--key-file", key] if key else [])))
        envs = stack.enter_context(workload.on_envfarm(farms=[farm.address], key_file=key))
        require_equal(envs.reset()[0][0].nbytes, size, f"the size of {env}'s observation")
        workload.verify({name: envs}, settings)
        trials[name] = cost(workload.runner(envs.step), settings)

    row = take_turns(trials, settings, UNITS)
    small, large = ({figure.unit: figure.samples for figure in row[name]} for name in trials)
    added = np.subtract(large[UNITS[1]], small[UNITS[1]]) / np.ptp(list(OBSERVATIONS.values()))
    row[name].append(Figure((1000 * added).tolist(), "ns trainer CPU per byte"))
    return row


def measure(row: str, settings: Settings) -> Row:
    settings = settings.at_most(verified_steps=25)
    with ExitStack() as stack:
        if row == "slots":
            return by_slots(stack, settings)
        key = stack.enter_context(new_key()) if row.endswith("-tls") else None
        return (by_farms if row.startswith("farms") else by_bytes)(stack, settings, key)
