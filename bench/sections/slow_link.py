"""Env steps per second between two network namespaces, over a link slowed to 100 Mbit/s.

The farm decides for itself whether to use LZ4, once it has measured the link. The bytes that
crossed the link show whether it did: a frame of Tetris has 100,800.
"""

import itertools
from collections.abc import Mapping
from contextlib import ExitStack

import envfarm
from bench.farms import serve
from bench.network import FAR, bytes_received, link
from bench.paired import Row, Settings, Trial, repeat, take_turns
from bench.workload import Envs, Workload

ROWS = {"atari-8": Workload("ale_py:ALE/Tetris-v5", 8)}
FRAME_BYTES = 210 * 160 * 3
VERIFIED_STEPS = 15


def traffic(envs: Envs, workload: Workload, settings: Settings) -> Trial:
    actions = itertools.cycle(workload.actions)

    def trial() -> tuple[float, float]:
        before, steps = bytes_received(), itertools.count()

        def step_all() -> int:
            envs.step(next(actions))
            next(steps)
            return workload.count

        rate = repeat(step_all)(settings.round_seconds)
        return rate, (bytes_received() - before) / (next(steps) * workload.count)

    return trial


def verify(workload: Workload, systems: Mapping[str, Envs]) -> None:
    """Also the warm-up, in which the farm decides."""
    uncompressed = VERIFIED_STEPS * workload.count * FRAME_BYTES
    for name, envs in systems.items():
        before = bytes_received()
        workload.verify({name: envs}, Settings(verified_steps=VERIFIED_STEPS))
        if (bytes_received() - before < uncompressed) != (name == "compression=True"):
            raise AssertionError(f"the frames that were verified do not show {name}")


def measure(row: str, settings: Settings) -> Row:
    workload = ROWS[row]
    with ExitStack() as stack:
        keep = stack.enter_context
        over_there = keep(link(megabits=100))
        systems = {}
        for compression in False, True:
            farm = keep(serve(workload.env, workload.count, "--insecure", host=FAR, via=over_there))
            farmer = keep(envfarm.Farmer([farm.address], compression=compression))
            systems[f"compression={compression}"] = keep(workload.on_envfarm(farms=farmer))
        verify(workload, systems)
        trials = {name: traffic(envs, workload, settings) for name, envs in systems.items()}
        return take_turns(trials, settings, ["steps/s", "bytes per step"])
