"""What `on_fault="replay"` costs on HalfCheetah, over TCP.

`overhead` is 64 envs with no fault. `recovery` is from a worker's SIGKILL, 900 steps into an
episode, until the next step returns, beside the time that those steps take in a bare env. It
has 9 rounds.
"""

import os
import signal
import time
from contextlib import closing

import gymnasium as gym

from bench.farms import serve
from bench.paired import SEED, Row, Settings, compare, take_turns
from bench.processes import youngest_descendant
from bench.workload import Workload, require_equal

ROWS = {"overhead": Workload("HalfCheetah-v5", 64), "recovery": Workload("HalfCheetah-v5", 1)}
STEPS_BEFORE_KILL = 900


def overhead(workload: Workload, settings: Settings) -> Row:
    with (
        serve(workload.env, 2 * workload.count) as farm,
        workload.on_envfarm(farms=[farm.address]) as default,
        workload.on_envfarm(farms=[farm.address], on_fault="replay") as replaying,
    ):
        systems = {'on_fault="truncate"': default, 'on_fault="replay"': replaying}
        runners = workload.verified_runners(systems, settings.at_most(verified_steps=50))
        return compare(runners, settings)


def recovery(workload: Workload, settings: Settings) -> Row:
    *earlier, last = workload.actions[: STEPS_BEFORE_KILL + 1]
    with (
        closing(gym.make(workload.env)) as env,
        serve(workload.env, workload.count) as farm,
        workload.on_envfarm(farms=[farm.address], on_fault="replay") as envs,
    ):

        def simulate() -> list[float]:
            env.reset(seed=SEED)
            start = time.perf_counter()
            for actions in earlier:
                env.step(actions[0])
            return [1000 * (time.perf_counter() - start)]

        simulate()
        expected = env.step(last[0])[0]

        def recover() -> list[float]:
            envs.reset(seed=SEED)
            for actions in earlier:
                envs.step(actions)
            worker, replays = youngest_descendant(farm.pid), envs.fault_counts["replays"]
            start = time.perf_counter()
            os.kill(worker, signal.SIGKILL)
            observations = envs.step(last)[0]
            elapsed = time.perf_counter() - start
            require_equal(observations[0], expected, "the step after the replay")
            require_equal(envs.fault_counts["replays"], replays + 1, "the count of replays")
            return [1000 * elapsed]

        trials = {"bare simulation": simulate, "kill to next step": recover}
        return take_turns(trials, settings.at_most(rounds=9), ["ms"], warm_up=1)


def measure(row: str, settings: Settings) -> Row:
    return (overhead if row == "overhead" else recovery)(ROWS[row], settings)
