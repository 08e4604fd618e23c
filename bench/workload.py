"""What every system is given to do, and the proof that it does it."""

import functools
import itertools
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Literal

import gymnasium as gym
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space

import envfarm
from bench.paired import SEED, Runner, Settings, repeat

Envs = VectorEnv[Any, Any, Any]
DRAWN_STEPS = 1000


@dataclass(frozen=True)
class Workload:
    env: str
    count: int
    envs_per_worker: int | Literal["auto"] = "auto"
    built_in: str | None = None  # A C port of `env`, which farms run in its place.

    @property
    def offered(self) -> str:
        return self.built_in or self.env

    @property
    def env_fns(self) -> list[Callable[[], gym.Env[Any, Any]]]:
        return [functools.partial(gym.make, self.env)] * self.count

    @functools.cached_property
    def actions(self) -> list[Any]:
        """Batches of random actions, drawn beforehand. Every system goes round the same ones."""
        with gym.make(self.env) as env:
            space = batch_space(env.action_space, self.count)
        space.seed(SEED)
        return [space.sample() for _ in range(DRAWN_STEPS)]

    def on_envfarm(self, **options: Any) -> closing[envfarm.FarmVectorEnv]:
        """Without `farms`, on a private farm."""
        envs = envfarm.make_vec(
            self.offered, num_envs=self.count, envs_per_worker=self.envs_per_worker, **options
        )
        return closing(envs)

    def runner(self, step: Callable[[Any], object]) -> Runner:
        actions = itertools.cycle(self.actions)

        def step_all() -> int:
            step(next(actions))
            return self.count

        return repeat(step_all)

    def verified_actions(self, settings: Settings) -> list[Any]:
        return list(itertools.islice(itertools.cycle(self.actions), settings.verified_steps))

    def verify(self, systems: Mapping[str, Envs], settings: Settings) -> None:
        """Check that each system gives just what SyncVectorEnv gives, infos included."""
        exact = self.built_in is None  # NumPy's sine may differ from C's in the last bit.
        with closing(SyncVectorEnv(self.env_fns)) as oracle:
            expected: object = oracle.reset(seed=SEED)
            for name, envs in systems.items():
                require_equal(envs.reset(seed=SEED), expected, f"{name}, at the reset", exact)
            for number, actions in enumerate(self.verified_actions(settings)):
                expected = oracle.step(actions)
                for name, envs in systems.items():
                    require_equal(envs.step(actions), expected, f"{name}, at step {number}", exact)

    def verified_runners(
        self, systems: Mapping[str, Envs], settings: Settings
    ) -> dict[str, Runner]:
        self.verify(systems, settings)
        return {name: self.runner(envs.step) for name, envs in systems.items()}


def require_equal(found: object, expected: object, where: str, exact: bool = True) -> None:
    if not data_equivalence(found, expected, exact=exact):
        raise AssertionError(f"{where}: got\n{found}\nin place of\n{expected}")
