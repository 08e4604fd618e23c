"""The farm process, while 256 idle holders lease 4,096 `cartpole` slots, 16 to a worker.

Its CPU time is taken once, over a span in which every holder sends a heartbeat.
"""

import time
from contextlib import ExitStack

from bench.farms import serve
from bench.paired import Figure, Row, Settings
from bench.processes import cpu_seconds, mebibytes
from bench.workload import Workload

HOLDERS = 256
IDLE_SECONDS = 5  # The time between one holder's heartbeats.
ROWS = {"cartpole-4096": Workload("CartPole-v1", 16, envs_per_worker=16, built_in="cartpole")}


def measure(row: str, settings: Settings) -> Row:
    workload = ROWS[row]
    with serve(workload.offered, HOLDERS * workload.count) as farm, ExitStack() as stack:
        holders = {
            f"holder {number}": stack.enter_context(workload.on_envfarm(farms=[farm.address]))
            for number in range(HOLDERS)
        }
        workload.verify(holders, settings.at_most(verified_steps=3))

        start, used = time.perf_counter(), cpu_seconds(farm.pid)
        time.sleep(IDLE_SECONDS)
        share = (cpu_seconds(farm.pid) - used) / (time.perf_counter() - start)
        size = mebibytes(farm.pid, "Rss")

        workload.verify(holders, settings.at_most(verified_steps=1))  # No lease has lapsed.
        return {"the farm": [Figure([size], "MiB RSS"), Figure([100 * share], "% of a core")]}
