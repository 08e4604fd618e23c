"""Env steps per second over TLS, and as a multiple of those over plain TCP."""

from bench.farms import new_key, serve
from bench.paired import Row, Settings, compare
from bench.workload import Workload

ROWS = {"halfcheetah-64": Workload("HalfCheetah-v5", 64)}


def measure(row: str, settings: Settings) -> Row:
    workload = ROWS[row]
    with (
        new_key() as key,
        serve(workload.env, workload.count) as plain_farm,
        serve(workload.env, workload.count, "--key-file", key) as keyed_farm,
        workload.on_envfarm(farms=[plain_farm.address]) as plain,
        workload.on_envfarm(farms=[keyed_farm.address], key_file=key) as keyed,
    ):
        systems = {"plain TCP": plain, "TLS": keyed}
        return compare(workload.verified_runners(systems, settings), settings)
