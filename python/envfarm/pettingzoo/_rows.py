"""Parallel games as rows for one policy: the agents of game 0 in order, then those of game 1."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate
from numpy.typing import NDArray

from envfarm._codec.games import ARRAY_SPACES
from envfarm._codec.spaces import walk
from envfarm.errors import UsageError
from envfarm.pettingzoo._results import Results, map_leaves
from envfarm.pettingzoo._vector import FarmParallelVectorEnv


class Step(NamedTuple):
    """Each has a row for each agent of each game. An agent that was dead already has zeros."""

    rewards: NDArray[np.float64]
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    took_part: NDArray[np.bool_]


class Rows:
    """What the Gymnasium and the SB3 view share."""

    def __init__(self, games: FarmParallelVectorEnv) -> None:
        self.games = games
        self.agents = games._layout.agents
        self.count = games.num_envs * len(self.agents)
        self.observation_space = _common(games.observation_spaces, "pad_observations_v0")
        self.action_space = _common(games.action_spaces, "pad_action_space_v0")
        for _, part in walk(self.observation_space):
            if not isinstance(part, (*ARRAY_SPACES, spaces.Dict, spaces.Tuple)):
                raise UsageError(f"a flat view needs observations of a fixed size, unlike {part}")
        self.actions_space = batch_space(self.action_space, self.count)

    def alive(self) -> NDArray[np.bool_]:
        return self.games._alive.flatten()

    def action_masks(self) -> NDArray[np.int8]:
        return self._interleaved(*self.games.action_masks().values())

    def send(self, actions: Any) -> None:
        self.games._check_begun()
        if isinstance(self.action_space, ARRAY_SPACES):
            has_gaps = isinstance(actions, list) and any(each is None for each in actions)
            rows = actions if has_gaps else list(np.atleast_1d(actions))
        else:
            rows = list(iterate(self.actions_space, actions))
        if len(rows) != self.count:
            raise UsageError(f"got {len(rows)} actions for {self.count} rows")
        agents, width = self.agents, len(self.agents)
        if not isinstance(actions, np.ndarray) or actions.dtype.hasobject:
            rows = self.games._filled(rows, self.action_space, self._refuse_if_alive)
        starts = range(0, self.count, width)
        self.games._batch.start_step(
            [dict(zip(agents, rows[at : at + width], strict=True)) for at in starts]
        )

    def _refuse_if_alive(self, row: int) -> None:
        game, place = divmod(row, len(self.agents))
        self.games._refuse_if_needed(self.agents[place], game)

    def _interleaved(self, *by_agent: NDArray[Any]) -> NDArray[Any]:
        join: Any = np.concatenate if by_agent[0].ndim > 1 else np.stack  # The first is quicker.
        rows: NDArray[Any] = join(by_agent, axis=1).reshape(self.count, *by_agent[0].shape[1:])
        return rows

    def observations(self, results: Results, shown: NDArray[np.bool_]) -> Any:
        hidden = None if results.all_go_on else ~shown.ravel()

        def join(*by_agent: NDArray[Any]) -> NDArray[Any]:
            rows = self._interleaved(*by_agent)
            if hidden is not None:
                rows[hidden] = 0
            return rows

        return map_leaves(join, *(results.frames["observation"][each] for each in self.agents))

    def step_of(self, results: Results) -> Step:
        frames = results.frames
        if results.all_go_on:
            names = "rewards", "terminations", "truncations", "alive"
            return Step(*(frames[name].ravel() for name in names))
        took_part = frames["acted"] | frames["alive"]
        for game in results.endings:  # Those who are alive there belong to the next episode.
            took_part[game] = frames["acted"][game]
        return Step(
            np.where(took_part, frames["rewards"], 0).ravel(),
            (frames["terminations"] & took_part).ravel(),
            (frames["truncations"] & took_part).ravel(),
            took_part.ravel(),
        )

    def where(self, flags: NDArray[np.bool_]) -> Iterator[tuple[int, int, Any]]:
        """The row, the game and the agent of each flag that is set."""
        for row in np.flatnonzero(flags).tolist():
            game, place = divmod(row, len(self.agents))
            yield row, game, self.agents[place]

    def last_of(self, results: Results, game: int, agent: Any) -> tuple[Any, dict[str, Any]]:
        """The observation and the info with which an agent's episode has just ended."""
        if final := results.final_of(game, agent):
            return final["final_obs"], final["final_info"]
        observations = results.frames["observation"][agent]
        return map_leaves(lambda rows: rows[game], observations), results.info_of(game, agent)


def _common(by_agent: dict[Any, spaces.Space[Any]], wrapper: str) -> spaces.Space[Any]:
    (first, space), *others = by_agent.items()
    for agent, other in others:
        if other != space:
            raise UsageError(
                f"a flat view needs equal spaces, but {first!r} has {space} and {agent!r} has "
                f"{other}: pad them in the factory, as SuperSuit's {wrapper} does"
            )
    return space
