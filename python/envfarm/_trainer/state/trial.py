"""A few episodes of an env, which are recorded so that other instances can be held to them."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from envfarm._trainer.env import FarmEnv
from envfarm._trainer.state.snapshots import Snapshot
from envfarm._trainer.state.trial_games import TrialGame
from envfarm.errors import UsageError

Policy = Callable[[Any], Any]

# An episode is cut short at either limit, so that a check of a usual env takes under a minute.
MOST_STEPS = 1000
MOST_SECONDS = 0.75


class Move(NamedTuple):
    """A step, or with `step` 0 the reset that begins the episode."""

    episode: int
    step: int
    argument: Any
    """The action, or the reset's seed."""

    def __str__(self) -> str:
        return f"{f'step {self.step}' if self.step else 'the reset'} of episode {self.episode}"


def make_move(env: Any, move: Move) -> Any:
    if move.step:
        return env.step(move.argument)
    if move.argument is None:
        return env.reset()
    try:
        return env.reset(seed=move.argument)
    except TypeError as error:
        if isinstance(env, FarmEnv) or "seed" not in str(error):
            raise
        return env.reset()  # A plain object need not take a seed.


class Trial:
    """Plays `episodes` of `env`, of which only the first is given the seed."""

    def __init__(self, env: Any, episodes: int, seed: int, policy: Policy | None) -> None:
        self.moves: list[Move] = []
        self.results: list[Any] = []
        self.snapshots: dict[int, tuple[int, Snapshot]] = {}
        """By episode: how many moves had been made at a point late in it, and the snapshot."""
        self._env = env
        self._policy = policy or self._random_policy(seed)
        self._plan = [
            (episode, None if episode > 1 else seed) for episode in range(1, episodes + 1)
        ]

    def _random_policy(self, seed: int) -> Policy:
        if isinstance(self._env, TrialGame):
            return functools.partial(self._env.sample, generator=np.random.default_rng(seed))
        if not isinstance(self._env, FarmEnv):
            raise UsageError(
                "this env has no action space to draw from, so give check a `policy`: a function "
                "from the latest result to the next action"
            )
        self._env.action_space.seed(seed)
        return lambda _: self._env.action_space.sample()

    def play(self) -> Iterator[Move]:
        """Yields after each move that has its snapshot taken."""
        for episode, seed in self._plan:
            for move in self._moves_of(episode, seed):
                self.results.append(make_move(self._env, move))
                self.moves.append(move)
                # How long an episode is shows only at its end, so the last of these is kept.
                if move.step.bit_count() <= 1 and not self._has_ended():
                    with contextlib.suppress(UsageError):
                        self.snapshots[episode] = len(self.moves), self._env.snapshot()
                    yield move

    def _moves_of(self, episode: int, seed: int | None) -> Iterator[Move]:
        yield Move(episode, 0, seed)
        seconds = 0.0
        for step in range(1, MOST_STEPS + 1):
            started = time.monotonic()
            latest = self.results[-1]
            yield Move(
                episode,
                step,
                self._policy(latest[0] if isinstance(self._env, FarmEnv | TrialGame) else latest),
            )
            seconds += time.monotonic() - started if step.bit_count() > 1 else 0
            if self._has_ended() or seconds > MOST_SECONDS:
                return

    def _has_ended(self) -> bool:
        if not self.moves[-1].step:
            return False
        return any(self.results[-1][2:4]) if isinstance(self._env, FarmEnv) else self._env.done
