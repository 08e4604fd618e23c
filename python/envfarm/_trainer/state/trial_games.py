"""PettingZoo games of both kinds in one form, which a check plays as it does an env."""

from typing import Any, Self

import numpy as np

from envfarm import _client
from envfarm._codec.games import ByAgent, Layout
from envfarm._trainer.options import FOREVER, VectorOptions
from envfarm._trainer.state.snapshots import Snapshot
from envfarm._trainer.vector_base import Source, VectorBase


class TrialGame:
    """Observations and actions are dicts by agent. In an AEC game, they have the acting one."""

    def __init__(self, game: Any) -> None:
        self._game = game
        self.layout: Layout = game._layout
        self._infos: ByAgent = {}

    @property
    def done(self) -> bool:
        return not self._game.agents

    def _turn(self) -> tuple[ByAgent, ...]:
        game = self._game
        seen = {game.agent_selection: game.last()[0]} if game.agents else {}
        return seen, game.rewards, game.terminations, game.truncations, game.infos

    def _acting(self) -> list[Any]:
        game = self._game
        if not self.layout.takes_turns:
            return list(game.agents)
        return [] if any(game.last(observe=False)[2:4]) else [game.agent_selection]

    def reset(self, seed: int | None = None) -> tuple[ByAgent, ByAgent]:
        results = self._game.reset(seed=seed)
        observations, self._infos = self._turn()[::4] if self.layout.takes_turns else results
        return observations, self._infos

    def step(self, actions: ByAgent) -> tuple[ByAgent, ...]:
        if self.layout.takes_turns:
            self._game.step(next(map(actions.get, self._acting()), None))
        results: tuple[ByAgent, ...] = (
            self._turn() if self.layout.takes_turns else self._game.step(actions)
        )
        self._infos = results[-1]
        return results

    def sample(self, observations: ByAgent, generator: np.random.Generator) -> ByAgent:
        """Random actions, which are legal wherever the game has action masks."""
        actions = {}
        for agent in self._acting():
            sources = observations.get(agent), self._infos.get(agent)
            masks = [x["action_mask"] for x in sources if type(x) is dict and "action_mask" in x]
            space = self._game.action_space(agent)
            space.seed(int(generator.integers(1 << 31)))
            actions[agent] = space.sample(np.asarray(masks[0], np.int8) if masks else None)
        return actions

    def snapshot(self) -> Snapshot:
        snapshot: Snapshot = self._game.snapshot()
        return snapshot

    def restore(self, snapshot: Snapshot) -> None:
        self._game.restore(snapshot)

    def clone(self, count: int) -> list[Self]:
        return [type(self)(each) for each in self._game.clone(count)]

    def close(self) -> None:
        self._game.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class GamePair:
    """Two games in one batch, which are given the same seeds and actions."""

    def __init__(self, source: Source, layout: Layout, options: VectorOptions) -> None:
        self._base = VectorBase(source, _client.FRONT_GAMES, "disabled", options, None)
        self._layout = layout

    def _results(self, frames: Any, details: list[Any]) -> tuple[Any, ByAgent]:
        infos = [info["infos"] for info, *_ in details]
        return frames, {key: [each.get(key) for each in infos] for key in infos[0] | infos[1]}

    def reset(self, seed: int | None) -> tuple[Any, ByAgent]:
        self._base.batch.start_reset(None, [[seed, None]] * 2)
        return self._results(*self._base.batch.wait_reset(FOREVER))

    def step(self, actions: ByAgent) -> tuple[Any, ByAgent]:
        results: Any = self._base.batch.step([self._layout.pack_actions(actions)] * 2)
        return self._results(*results)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._base.close()
