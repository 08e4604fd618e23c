"""Game steps per second of PettingZoo games, as rows for one policy of two 64-unit layers.

SuperSuit's `concat_vec_envs_v1` runs in the trainer and in two processes, and envfarm's `flat()` on
a private farm. The last column is the multiple of the faster SuperSuit. All that envfarm gives but
the infos is first compared with SuperSuit in one process.
"""

from collections.abc import Callable
from contextlib import closing
from typing import Any

from bench.paired import SEED, Row, Runner, Settings, compare, repeat
from bench.workload import require_equal

ROWS = {"spread-8": 8, "spread-32": 32}
VERIFIED_STEPS = 60
# A turn should hold whole episodes, of 25 steps, since their resets cost more than their steps.
STRETCH = 3
OURS = 'envfarm, "auto"'


def verify(flat: Any, oracle: Any, settings: Settings) -> None:
    require_equal(flat.reset(seed=SEED)[0], oracle.reset(seed=SEED)[0], "flat(), at the reset")
    flat.action_space.seed(SEED)
    for number in range(min(settings.verified_steps, VERIFIED_STEPS)):
        actions = flat.action_space.sample()
        for ours, theirs in zip(flat.step(actions)[:4], oracle.step(actions)[:4], strict=True):
            require_equal(ours.astype(theirs.dtype), theirs, f"flat(), at step {number}")


def behind_policy(envs: Any, act: Callable[[Any], Any], games: int) -> Runner:
    observations = envs.reset(seed=SEED)[0]

    def step() -> int:
        nonlocal observations
        observations = envs.step(act(observations))[0]
        return games

    return repeat(step)


def measure(row: str, settings: Settings) -> Row:
    import supersuit
    from mpe2.simple_spread_v4 import parallel_env

    from bench.policy import Policy
    from envfarm.pettingzoo import FarmParallelVectorEnv

    count = ROWS[row]
    one = supersuit.pettingzoo_env_to_vec_env_v1(parallel_env())
    with (
        closing(supersuit.concat_vec_envs_v1(one, count, num_cpus=0)) as serial,
        closing(supersuit.concat_vec_envs_v1(one, count, num_cpus=2)) as parallel,
        FarmParallelVectorEnv(
            [parallel_env] * count, autoreset_mode="SameStep", envs_per_worker="auto"
        ) as games,
    ):
        flat = games.flat()
        verify(flat, serial, settings)
        policy = Policy((flat.single_observation_space, flat.single_action_space))
        systems = {"SuperSuit, one process": serial, "SuperSuit, two": parallel, OURS: flat}
        runners = {name: behind_policy(envs, policy.act, count) for name, envs in systems.items()}
        figures = compare(runners, settings, stretch=STRETCH)
    best = max((figures[name][0] for name in systems if name != OURS), key=lambda x: x.median)
    figures[OURS].append(figures[OURS][0].over(best, "x the faster SuperSuit"))
    return figures
