"""Stable-Baselines3's SubprocVecEnv, which has conventions of its own."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from gymnasium.vector import AutoresetMode, SyncVectorEnv

from bench.paired import SEED, Runner, Settings
from bench.workload import Workload, require_equal


@contextmanager
def subproc_vec_env(workload: Workload, settings: Settings) -> Iterator[Runner]:
    # Imported here because it takes seconds. Forked, or every worker would import it again.
    from stable_baselines3.common.vec_env import SubprocVecEnv

    with closing(SubprocVecEnv(workload.env_fns, start_method="fork")) as envs:
        oracle = SyncVectorEnv(workload.env_fns, autoreset_mode=AutoresetMode.SAME_STEP)
        with closing(oracle):
            envs.seed(SEED)
            require_equal(envs.reset(), oracle.reset(seed=SEED)[0], "SubprocVecEnv, at the reset")
            for number, actions in enumerate(workload.verified_actions(settings)):
                expected, expected_rewards, terminated, truncated, _ = oracle.step(actions)
                observations, rewards, dones, _ = envs.step(actions)
                require_equal(
                    (observations, rewards.astype(float), dones),
                    (expected, expected_rewards, terminated | truncated),
                    f"SubprocVecEnv, at step {number}",
                )
        yield workload.runner(envs.step)
