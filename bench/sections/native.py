"""Env steps per second of the built-in `cartpole`, from Python, beside EnvPool's CartPole.

Both are ports to a compiled language. EnvPool's runs in threads of the trainer.
"""

from bench.envpool_ports import envpool_port
from bench.farms import serve
from bench.paired import Row, Settings, compare
from bench.workload import Workload

ROWS = {"cartpole-1024": Workload("CartPole-v1", 1024, built_in="cartpole")}


def measure(row: str, settings: Settings) -> Row:
    workload = ROWS[row]
    with (
        envpool_port(workload) as envpool,
        serve(workload.offered, workload.count) as farm,
        workload.on_envfarm(farms=[farm.address]) as remote,
        workload.on_envfarm() as private,
    ):
        systems = {"envfarm over TCP": remote, "envfarm, private farm": private}
        ours = workload.verified_runners(systems, settings.at_most(verified_steps=50))
        return compare({"EnvPool": envpool} | ours, settings)
