"""Other people's pools, each as a context manager that gives a verified `Pool`.

Libraries are imported late, because that takes seconds. Workers are forked, or each would import
them again.
"""

import functools
import logging
import os
import signal
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from bench.envpool_ports import checked_port
from bench.paired import SEED, Settings
from bench.pools.pool import Pool, shares, vector_pool
from bench.workload import Workload


@contextmanager
def gymnasium_pool(workload: Workload, settings: Settings, parallel: bool) -> Iterator[Pool]:
    kind = AsyncVectorEnv if parallel else SyncVectorEnv
    with closing(kind(workload.env_fns, copy=False)) as envs:
        yield vector_pool(envs).verify(workload, settings)


@contextmanager
def sb3_pool(workload: Workload, settings: Settings, parallel: bool) -> Iterator[Pool]:
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

    env_fns = workload.env_fns
    with closing(SubprocVecEnv(env_fns, "fork") if parallel else DummyVecEnv(env_fns)) as envs:
        envs.seed(SEED)
        pool = Pool(envs.reset(), lambda actions: envs.step(actions)[0])
        yield pool.verify(workload, settings, AutoresetMode.SAME_STEP)


@contextmanager
def envpool_pool(workload: Workload, settings: Settings, threads: int) -> Iterator[Pool]:
    with checked_port(workload, num_threads=threads) as envs:
        yield Pool(envs.reset()[0], lambda actions: envs.step(actions)[0])


class Bare(gym.Wrapper[Any, Any, Any, Any]):
    """Drops infos, which slow some pools down, and takes its own seed whenever it is given one."""

    def __init__(self, env: str, index: int) -> None:
        super().__init__(gym.make(env))
        self._seed = SEED + index

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self.env.reset(seed=None if seed is None else self._seed)[0], {}

    def step(self, action: Any) -> Any:
        return *self.env.step(action)[:4], {}


def bare_env_fns(workload: Workload) -> list[Any]:
    return [functools.partial(Bare, workload.env, index) for index in range(workload.count)]


def torchrl_share(env_fns: list[Any]) -> Any:
    from torchrl.envs import GymWrapper

    envs = SyncVectorEnv(env_fns, autoreset_mode=AutoresetMode.SAME_STEP)
    return GymWrapper(envs, categorical_action_encoding=True)


@contextmanager
def torchrl_pool(workload: Workload, settings: Settings, workers: int) -> Iterator[Pool]:
    """Each worker wraps a SyncVectorEnv, so TorchRL's cost is paid once for a whole share."""
    import torch
    from torchrl.envs import ParallelEnv

    logging.getLogger("torchrl").setLevel(logging.WARNING)
    env_fns = bare_env_fns(workload)
    arguments = [{"env_fns": env_fns[share]} for share in shares(workload.count, workers)]
    envs = ParallelEnv(workers, torchrl_share, create_env_kwargs=arguments, mp_start_method="fork")
    with closing(envs):
        envs.set_seed(SEED)
        state, shape = envs.reset(), envs.action_spec.shape

        def step(actions: Any) -> Any:
            nonlocal state
            state["action"] = torch.from_numpy(actions).view(shape)
            _, state = envs.step_and_maybe_reset(state)
            return state["observation"].flatten(0, 1)

        pool = Pool(state["observation"].flatten(0, 1), step)
        yield pool.verify(workload, settings, AutoresetMode.SAME_STEP, unseeded_resets=1)


@contextmanager
def pufferlib_pool(workload: Workload, settings: Settings, workers: int) -> Iterator[Pool]:
    """Its workers spin for half a second after a step, so they are stopped between its turns."""
    from pufferlib.emulation import GymnasiumPufferEnv
    from pufferlib.vector import Multiprocessing

    count = workload.count
    arguments = [{"env_creator": env_fn} for env_fn in bare_env_fns(workload)]
    envs = Multiprocessing(
        [GymnasiumPufferEnv] * count, [[]] * count, arguments, count, workers, overwork=True
    )

    def tell_workers(number: signal.Signals) -> None:
        for process in envs.processes:
            os.kill(process.pid, number)

    @contextmanager
    def turn() -> Iterator[None]:
        tell_workers(signal.SIGCONT)
        yield
        tell_workers(signal.SIGSTOP)

    try:
        pool = Pool(envs.reset(seed=SEED)[0], lambda actions: envs.step(actions)[0], turn)
        yield pool.verify(workload, settings)
    finally:
        tell_workers(signal.SIGKILL)  # A stopped process would not act on the SIGTERM of `close`.
        envs.close()
        for process in envs.processes:
            process.join()
