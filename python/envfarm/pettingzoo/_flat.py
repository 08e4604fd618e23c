"""Gymnasium's vector interface, with a row for each agent of each game."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from envfarm._trainer import vector
from envfarm._trainer.options import FOREVER, seconds
from envfarm.errors import UsageError
from envfarm.pettingzoo._results import Results
from envfarm.pettingzoo._rows import Rows
from envfarm.pettingzoo._vector import FarmParallelVectorEnv


class FlatVectorEnv(VectorEnv[Any, Any, Any]):
    """What `flat()` gives. It has the autoreset mode of its `games`, and closing it closes them.

    An agent's row is terminated or truncated once, when it dies, and is then all zeros until its
    game begins again.
    """

    def __init__(self, games: FarmParallelVectorEnv) -> None:
        self.closed = True  # Older Gymnasiums close on deletion, even after a failed __init__.
        self.games = games
        self._rows = rows = Rows(games)
        self._is_same_step = games.autoreset_mode == AutoresetMode.SAME_STEP
        self.num_envs = rows.count
        self.metadata, self.render_mode = games.metadata, games.render_mode
        self.single_observation_space = rows.observation_space
        self.single_action_space = rows.action_space
        self.observation_space = batch_space(rows.observation_space, rows.count)
        self.action_space = rows.actions_space
        self.closed = False

    @property
    def alive(self) -> NDArray[np.bool_]:
        """The rows whose next action counts."""
        return self._rows.alive()

    def action_masks(self) -> NDArray[np.int8]:
        """Which Discrete actions are legal in each row. None is in a dead one."""
        return self._rows.action_masks()

    def reset(
        self, *, seed: vector.Seeds = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Reset all games, or those whose rows are all in `options["reset_mask"]`.

        Game i gets `seed + i`, or its own of a list with a seed for each game.
        """
        games = self.games
        chosen = np.ones(self.num_envs, np.bool_)
        if options is not None and "reset_mask" in options:
            chosen = options["reset_mask"]
            options = {**options, "reset_mask": self._whole_games(chosen)}
        games._batch.drain()
        games.reset_async(seed, options)

        def convert(results: Results) -> tuple[Any, dict[str, Any]]:
            alive = results.frames["alive"]
            infos = self._infos(results, chosen & alive.ravel())
            return self._rows.observations(results, alive), infos

        start: tuple[Any, dict[str, Any]] = games._wait(convert, games._batch.wait_reset, FOREVER)
        return start

    def _whole_games(self, mask: Any) -> NDArray[np.bool_]:
        vector.masked_envs(mask, self.num_envs)
        by_game = mask.reshape(self.games.num_envs, -1)
        whole: NDArray[np.bool_] = by_game.all(axis=1)
        if (partly := np.flatnonzero(by_game.any(axis=1) & ~whole)).size:
            raise UsageError(
                f"reset_mask marks only some rows of game {partly[0]}, which is reset as a whole: "
                "repeat games.ended for each agent"
            )
        return whole

    def step(self, actions: Any) -> Any:
        """Step all games. The actions of dead rows are dropped."""
        self.step_async(actions)
        return self.step_wait()

    def step_async(self, actions: Any) -> None:
        """Start a step of all games."""
        self._rows.send(actions)

    def step_wait(self, timeout: float | None = None) -> Any:
        """Wait for the step. After a `FarmTimeout` or Ctrl-C it is still pending."""
        return self.games._wait(self._as_step, self.games._batch.wait_step, seconds(timeout))

    def _as_step(self, results: Results) -> tuple[Any, ...]:
        rows, step = self._rows, self._rows.step_of(results)
        shown = results.frames["alive"].ravel() if self._is_same_step else step.took_part
        infos = self._infos(results, shown)
        if self._is_same_step and not results.all_go_on:
            for row, game, agent in rows.where(step.terminated | step.truncated):
                observation, info = rows.last_of(results, game, agent)
                self._add_info(infos, {"final_obs": observation, "final_info": info}, row)
        observations = rows.observations(results, shown)
        return observations, step.rewards, step.terminated, step.truncated, infos

    def _infos(self, results: Results, shown: NDArray[np.bool_]) -> dict[str, Any]:
        infos: dict[str, Any] = {}
        if results.faults or any(map(any, map(dict.values, results.infos))):
            for row, game, agent in self._rows.where(shown):
                self._add_info(infos, results.info_of(game, agent), row)
        return infos

    def render(self) -> tuple[Any, ...]:
        """A frame from each game."""
        return self.games.render()

    def close_extras(self, **kwargs: Any) -> None:
        self.games.close(**kwargs)

    def __del__(self) -> None:
        """Dropping a view leaves its games open, even where Gymnasium closes on deletion."""
