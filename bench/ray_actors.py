"""Ray, tuned: an actor for each CPU, which steps its share of the envs in one call."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv

from bench.network import require_isolation
from bench.workload import Workload

CPUS = len(os.sched_getaffinity(0))


@contextlib.contextmanager
def local_ray() -> Iterator[Any]:
    """Start Ray, and give its module."""
    require_isolation("Ray")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ.update(RAY_worker_niceness="0")  # Or its actors would give way to all other work.
    import ray

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        try:
            ray.init(
                "local",
                num_cpus=CPUS,
                object_store_memory=256 << 20,
                include_dashboard=False,
                log_to_driver=False,
                _node_ip_address="127.0.0.1",
                _temp_dir=directory,
                _system_config={"task_events_report_interval_ms": 0},
            )
            yield ray
        finally:
            ray.shutdown()


class Share:
    def __init__(self, env_fns: list[Any]) -> None:
        self.envs = SyncVectorEnv(env_fns, copy=False)

    def reset(self, seed: int | None) -> Any:
        return self.envs.reset(seed=seed)

    def step(self, actions: Any) -> Any:
        return self.envs.step(actions)


class RayVectorEnv(VectorEnv[Any, Any, Any]):
    def __init__(self, ray: Any, workload: Workload) -> None:
        self._ray = ray
        groups = np.array_split(range(workload.count), min(CPUS, workload.count))
        self._shares = [slice(int(group[0]), int(group[-1]) + 1) for group in groups]
        actor = ray.remote(Share)
        self._actors = {actor.remote(workload.env_fns[share]): share for share in self._shares}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self._gather(
            [
                actor.reset.remote(None if seed is None else seed + share.start)
                for actor, share in self._actors.items()
            ]
        )

    def step(self, actions: Any) -> Any:
        return self._gather([actor.step.remote(actions[at]) for actor, at in self._actors.items()])

    def close_extras(self, **_: Any) -> None:
        for actor in self._actors:
            self._ray.kill(actor)

    def _gather(self, calls: list[Any]) -> tuple[Any, ...]:
        *arrays, infos = zip(*self._ray.get(calls), strict=True)
        return *map(np.concatenate, arrays), self._merge(infos)

    def _merge(self, infos: Sequence[dict[str, Any]]) -> dict[str, Any]:
        """A key that one share lacks is zero there, and so is its mask."""
        merged: dict[str, Any] = {}
        for share, info in zip(self._shares, infos, strict=True):
            for key, values in info.items():
                if key not in merged:
                    merged[key] = np.zeros((self._shares[-1].stop, *values.shape[1:]), values.dtype)
                merged[key][share] = values
        return merged
