"""Stable-Baselines3's vector interface, with a row for each agent of each game."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray
from stable_baselines3.common.vec_env.base_vec_env import (
    VecEnv,
    VecEnvIndices,
    VecEnvObs,
    VecEnvStepReturn,
)

from envfarm._trainer.notices.sb3_evaluation import EvaluationGuard
from envfarm._trainer.options import FOREVER, class_name
from envfarm.pettingzoo._results import Results
from envfarm.pettingzoo._rows import Rows
from envfarm.pettingzoo._vector import FarmParallelVectorEnv


class FlatVecEnv(VecEnv):
    """What `flat_sb3()` gives. Closing it closes its `games`.

    An agent's row is done once, when it dies, and is then all zeros until its game begins again.
    Attributes and methods are those of the row's game.
    """

    def __init__(self, games: FarmParallelVectorEnv) -> None:
        self.games = games
        self._rows = rows = Rows(games)
        self._width = len(rows.agents)
        self._evaluation = EvaluationGuard()
        super().__init__(rows.count, rows.observation_space, rows.action_space)
        if rate := games.metadata.get("render_fps"):
            self.metadata["render_fps"] = rate

    @property
    def alive(self) -> NDArray[np.bool_]:
        """The rows whose next action counts."""
        return self._rows.alive()

    def action_masks(self) -> NDArray[np.int8]:
        """Which Discrete actions are legal in each row. None is in a dead one."""
        return self._rows.action_masks()

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        """Have the next reset give game i `seed + i`."""
        seeds = super().seed(seed)
        self._seeds = [seeds[row // self._width] for row in range(self.num_envs)]
        return self._seeds

    def reset(self) -> VecEnvObs:
        """Reset all games, each with the seed and the options of its first row."""
        self._evaluation.begin()
        firsts = range(0, self.num_envs, self._width)
        requests = [[self._seeds[row], self._options[row] or None] for row in firsts]
        self.games._batch.drain()
        results = self._reset(list(range(self.games.num_envs)), requests)
        self._note_reset_infos(results, np.ones(self.games.num_envs, np.bool_))
        self._reset_seeds()
        self._reset_options()
        return self._observations(results)

    def _reset(self, games: list[int], requests: list[list[Any]]) -> Results:
        batch = self.games._batch
        batch.start_reset(games, requests)
        results: Results = self.games._wait(lambda each: each, batch.wait_reset, FOREVER)
        return results

    def _observations(self, results: Results) -> VecEnvObs:
        observations: VecEnvObs = self._rows.observations(results, results.frames["alive"])
        return observations

    def _note_reset_infos(self, results: Results, games: NDArray[np.bool_]) -> None:
        for row, game, agent in self._rows.where(np.repeat(games, self._width)):
            self.reset_infos[row] = results.infos[game].get(agent, {})

    def step_async(self, actions: np.ndarray) -> None:
        self._rows.send(actions)

    def step_wait(self) -> VecEnvStepReturn:
        games = self.games
        results, rewards, dones, infos = games._wait(self._as_step, games._batch.wait_step, FOREVER)
        if results.faults:
            for row in (row for row, info in enumerate(infos) if "fault" in info):
                self._evaluation.discount(row, rewards, infos[row], monitored=False)
        if not results.all_go_on and (ended := games.ended).any():
            if games.autoreset_mode != AutoresetMode.SAME_STEP:
                chosen = np.flatnonzero(ended).tolist()
                results = self._reset(chosen, [[None, None]] * len(chosen))
            self._note_reset_infos(results, ended)
        return self._observations(results), rewards, dones, infos

    def _as_step(self, results: Results) -> tuple[Any, ...]:
        rows, step = self._rows, self._rows.step_of(results)
        dones = step.terminated | step.truncated
        infos: list[dict[str, Any]] = [{"TimeLimit.truncated": False} for _ in range(rows.count)]
        for row, game, agent in rows.where(step.took_part & ~dones):
            infos[row].update(results.info_of(game, agent))
        for row, game, agent in rows.where(dones):
            observation, info = rows.last_of(results, game, agent)
            cut_short = not step.terminated[row]
            infos[row] = {**info, "TimeLimit.truncated": cut_short}
            infos[row]["terminal_observation"] = observation
        return results, step.rewards, dones, infos

    def close(self) -> None:
        self.games.close()

    def get_images(self) -> Sequence[np.ndarray | None]:
        """A frame from each game."""
        return self.games.render()

    def has_attr(self, attr_name: str) -> bool:
        return all(self._call(["has", attr_name, [], {}], None))

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        if attr_name == "render_mode":  # SB3 asks for it, and a game need not have one.
            return [self.games.render_mode for _ in self._get_indices(indices)]
        return self._call(["get", attr_name, [], {}], indices)

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self._call(["set", attr_name, [value], {}], indices)

    def env_method(
        self,
        method_name: str,
        *method_args: Any,
        indices: VecEnvIndices = None,
        **method_kwargs: Any,
    ) -> list[Any]:
        return self._call(["method", method_name, list(method_args), method_kwargs], indices)

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return self._call(["is_wrapped", class_name(wrapper_class), [], {}], indices)

    def _call(self, request: list[Any], indices: VecEnvIndices) -> list[Any]:
        """Runs once in each game that has one of the rows, and answers for each row."""
        owners = [range(self.num_envs)[row] // self._width for row in self._get_indices(indices)]
        games = sorted(set(owners))
        values = self.games._base.call([request] * len(games), games) if games else []
        by_game = dict(zip(games, values, strict=True))
        return [by_game[game] for game in owners]
