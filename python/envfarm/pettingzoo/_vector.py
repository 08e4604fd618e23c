"""Many games, as `FarmVectorEnv` with a dict by agent in the place of each array."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import repeat
from typing import TYPE_CHECKING, Any, ClassVar, Self, Unpack

import numpy as np
from gymnasium.spaces import Discrete
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space, iterate
from numpy.typing import ArrayLike, NDArray

from envfarm import _client
from envfarm._codec.games import (
    ARRAY_SPACES,
    NOBODY,
    ByAgent,
    Layout,
    Space,
    blank,
    rebuild_agent_space,
)
from envfarm._trainer import exceptions, vector, vector_base
from envfarm._trainer.env import metadata_of, space_of
from envfarm._trainer.handles.game_env import unknown_agent
from envfarm._trainer.options import FOREVER, VectorOptions, seconds
from envfarm._trainer.state.snapshots import Snapshot
from envfarm.errors import UsageError
from envfarm.pettingzoo._results import Results, map_leaves

if TYPE_CHECKING:
    from envfarm.pettingzoo._flat import FlatVectorEnv
    from envfarm.pettingzoo._flat_sb3 import FlatVecEnv

_CLASSES = {"parallel": "FarmParallelVectorEnv", "aec": "FarmAECVectorEnv"}


def _refuse_out(out: object) -> None:
    if out is not None:
        raise UsageError("games take no `out`")


class GameVectorEnv(vector.FarmVectorEnv):
    """What both kinds have. The batch's envs are whole games, and their observations are frames."""

    _FRONT = _client.FRONT_GAMES
    _KIND: ClassVar[str]

    def __init__(
        self,
        env_fns: vector_base.Source,
        *,
        context: str | None = None,
        autoreset_mode: str | AutoresetMode = AutoresetMode.NEXT_STEP,
        **options: Unpack[VectorOptions],
    ) -> None:
        super().__init__(env_fns, context=context, autoreset_mode=autoreset_mode, **options)

    @classmethod
    def from_name(
        cls,
        name: str | os.PathLike[str],
        num_envs: int,
        *,
        env_kwargs: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Self:
        """Make `num_envs` games of a name that the farms offer, or of an id, as `make_vec` does."""
        source = vector.source_of(os.fspath(name), num_envs, env_kwargs, (), options)
        return cls(source, **options)

    def _layout_of(self, index: int, description: Mapping[str, Any]) -> Layout:
        game = description.get("game")
        if game is None or game["kind"] != self._KIND:
            wanted = _CLASSES[game["kind"]] if game else "envfarm.FarmVectorEnv"
            what = f"a game of the {game['kind']} kind" if game else "no PettingZoo game"
            raise UsageError(f"env {index} is {what}: use {wanted}")
        if not game["possible_agents"]:
            raise UsageError(
                f"game {index} has no possible_agents, so its agents have no rows: "
                "lease such games one by one, with Farmer.acquire"
            )
        return Layout.described(game)

    def _describe(self) -> None:
        self.num_envs = count = self._base.count
        descriptions = self._base.descriptions()
        layout, *others = (self._layout_of(*each) for each in enumerate(descriptions))
        for index, other in enumerate(others, 1):
            _check_alike(index, other, layout)
        description = descriptions[0]
        self._layout = layout
        self._base.stack_as(space_of(description, "observation"))
        self.metadata = {**metadata_of(description), "autoreset_mode": self.autoreset_mode}
        self.render_mode = description.get("render_mode")
        self.possible_agents = list(layout.agents)
        self.observation_spaces = layout.observation_spaces
        self.action_spaces = layout.action_spaces
        if "state_space" in description["game"]:
            self.state_space = rebuild_agent_space(description["game"]["state_space"])
        self.single_observation_space = layout.observation_space
        self.single_action_space = layout.action_space
        self.observation_space = batch_space(layout.observation_space, count)
        self.action_space = batch_space(layout.action_space, count)

        self._games = np.arange(count)
        self._resetting: Iterable[int] = range(count)
        self._batched: dict[tuple[int, int], Space] = {}
        self._alive = np.zeros((count, len(layout.agents)), np.bool_)
        self._latest: dict[int, tuple[Results, int]] = {}

    def _by_agent(self, columns: NDArray[Any]) -> ByAgent:
        return dict(zip(self._layout.agents, columns.T.copy(), strict=True))

    @property
    def alive(self) -> dict[Any, NDArray[np.bool_]]:
        """For each agent, the games in which it is alive, as of their latest results."""
        return self._by_agent(self._alive)

    @property
    def ended(self) -> NDArray[np.bool_]:
        """The games that their latest step has ended."""
        ended = np.zeros(self.num_envs, np.bool_)
        for game, (results, row) in self._latest.items():
            ended[game] = results.has_ended(row)
        return ended

    def state(self) -> Any:
        """Each game's global state, stacked. It takes a round trip, with no step pending."""
        states = self._base.call([["view", "state", [], {}]] * self.num_envs)
        return map_leaves(lambda *rows: np.stack(rows), *states)

    # Actions

    def _check_begun(self) -> None:
        if not self._latest:
            raise UsageError("the games have not begun: call reset first")

    def _must_act(self, games: NDArray[np.int64]) -> NDArray[np.bool_]:
        """For each of these games and each agent, whether the next step needs its action."""
        return self._alive[games]

    def _rows_of(self, space: Space, actions: Any, count: int, whose: str) -> Any:
        rows: Any = actions
        if isinstance(space, ARRAY_SPACES) and hasattr(actions, "__array__"):
            rows = np.asarray(actions)
        elif not isinstance(actions, list) and not isinstance(space, ARRAY_SPACES):
            if (id(space), count) not in self._batched:
                self._batched[id(space), count] = batch_space(space, count)
            rows = list(iterate(self._batched[id(space), count], actions))
        if not isinstance(rows, list | tuple) and not getattr(rows, "ndim", 0):
            raise UsageError(f"the actions{whose} must have a row for each game, not be {rows!r}")
        if len(rows) != count:
            raise UsageError(f"got {len(rows)} actions{whose} for {count} games")
        return rows

    def _filled(self, rows: Any, space: Space, refuse: Callable[[int], None]) -> Any:
        """None stands for no action, which `refuse` may not allow in that row."""
        if isinstance(rows, np.ndarray) and rows.dtype != object:
            return rows
        for row, action in enumerate(rows):
            if action is None:
                refuse(row)
        return [blank(space) if action is None else action for action in rows]

    def _refuse_if_needed(self, agent: Any, game: int) -> None:
        if self._must_act(self._games[game : game + 1])[0, self._layout.places[agent]]:
            raise UsageError(f"there is no action for {agent!r}, which is alive in game {game}")

    def _column(self, agent: Any, actions: Any, games: Sequence[int]) -> Any:
        space, count = self.action_spaces[agent], len(games)
        given = [None] * count if actions is None else actions
        rows = self._rows_of(space, given, count, f" of {agent!r}")
        return self._filled(rows, space, lambda row: self._refuse_if_needed(agent, games[row]))

    def _actions(self, actions: Any, games: Sequence[int]) -> Any:
        """The action of each of these games. Nothing is sent unless all can be."""
        agents = self._layout.agents
        if not isinstance(actions, Mapping):
            raise TypeError(f"the actions must be a dict by agent, not {type(actions).__name__}")
        for agent in actions:
            if agent not in self._layout.places:
                raise unknown_agent(agent, agents)
        columns = [self._column(agent, actions.get(agent), games) for agent in agents]
        return [dict(zip(agents, row, strict=True)) for row in zip(*columns, strict=True)]

    # Results

    def _take(self, raw: tuple[Any, Any], games: NDArray[np.int64]) -> Results:
        """Taking the same results again, as after Ctrl-C, changes nothing."""
        results = Results(self._layout, *raw)
        self._alive[games] = results.frames["alive"]
        self._latest.update(
            zip(games.tolist(), zip(repeat(results), range(len(games))), strict=True)
        )
        return results

    def _wait(
        self, convert: Callable[[Results], Any], wait: Callable[[float], Any], limit: float
    ) -> Any:
        """Results that Ctrl-C has cut off are pending again. Those that were refused are not."""
        try:
            return convert(self._take(wait(limit), self._games))
        except BaseException as error:
            self._batch.results_lost = not isinstance(error, UsageError)
            raise

    def _as_start(self, results: Results) -> tuple[Any, ByAgent]:
        for game in self._resetting:  # A snapshot may be from just after an autoreset.
            results.endings.pop(game, None)
        return results.frames["observation"], results.merged_infos(self._resetting, is_step=False)

    def _as_step(self, results: Results) -> tuple[Any, ...]:
        frames = results.frames
        columns = (frames[name] for name in ("rewards", "terminations", "truncations"))
        infos = results.merged_infos(range(len(results.infos)), is_step=True)
        return frames["observation"], *map(self._by_agent, columns), infos

    def reset(
        self, *, seed: vector.Seeds = None, options: dict[str, Any] | None = None, out: Any = None
    ) -> tuple[Any, ByAgent]:
        """Reset all games, or those in `options["reset_mask"]`. Game i gets `seed + i`."""
        _refuse_out(out)
        return super().reset(seed=seed, options=options)

    def reset_async(self, seed: vector.Seeds = None, options: dict[str, Any] | None = None) -> None:
        """Start a reset."""
        super().reset_async(seed, options)
        mask = (options or {}).get("reset_mask")
        self._resetting = (self._games if mask is None else np.flatnonzero(mask)).tolist()

    def reset_wait(self, timeout: float | None = None, *, out: Any = None) -> Any:
        """Wait for the reset. After a `FarmTimeout` or Ctrl-C it is still pending."""
        _refuse_out(out)
        return self._wait(self._as_start, self._batch.wait_reset, seconds(timeout))

    def step(self, actions: Any, *, out: Any = None) -> Any:
        """Step all games. The actions of dead agents are dropped, and may be None or left out."""
        _refuse_out(out)
        self.step_async(actions)
        return self._wait(self._as_step, self._batch.wait_step, FOREVER)

    def step_async(self, actions: Any) -> None:
        """Start a step of all games."""
        self._check_begun()
        self._batch.start_step(self._actions(actions, range(self.num_envs)))

    def step_wait(self, timeout: float | None = None, *, out: Any = None) -> Any:
        """Wait for the step. After a `FarmTimeout` or Ctrl-C it is still pending."""
        _refuse_out(out)
        return self._wait(self._as_step, self._batch.wait_step, seconds(timeout))

    def send(self, actions: Any, env_ids: ArrayLike | None = None) -> None:
        """Start a step in the games of `env_ids`, or in all. `actions` has a row for each."""
        self._check_begun()
        games = self._games.tolist() if env_ids is None else vector.listed_envs(env_ids)
        for game in games:
            if not 0 <= game < self.num_envs:
                raise exceptions.no_such_env(game, self.num_envs)
        self._batch.send_steps(games, self._actions(actions, games))

    def recv(
        self,
        batch_size: int | None = None,
        timeout: float | None = None,
        *,
        env_ids: ArrayLike | None = None,
        out: Any = None,
    ) -> Any:
        """Wait for the first `batch_size` sent steps to finish, for those of `env_ids`, or for all.

        Returns:
            What `step` does, with a row for each of those games, and then their ids.
        """
        _refuse_out(out)
        received: Any = super().recv(batch_size, timeout, env_ids=env_ids)
        try:
            return *self._as_step(self._take(received[:2], received[2])), received[2]
        except BaseException as error:
            self._batch.results_lost = not isinstance(error, UsageError)
            raise

    def restore(
        self,
        snapshot: Snapshot | Sequence[Snapshot],
        env_ids: ArrayLike | None = None,
        *,
        seed: int | None = None,
    ) -> tuple[Any, ByAgent]:
        """As `FarmVectorEnv.restore`. It returns what a reset with a mask does."""
        raw = super().restore(snapshot, env_ids, seed=seed)
        self._resetting = range(self.num_envs) if env_ids is None else vector.listed_envs(env_ids)
        return self._as_start(self._take(raw, self._games))

    def load_state_dict(self, state: Mapping[str, Any]) -> tuple[Any, ByAgent]:
        """Go on from a `state_dict`. It takes the place of `reset`, and returns what that does."""
        raw = super().load_state_dict(state)
        self._resetting = range(self.num_envs)
        return self._as_start(self._take(raw, self._games))

    # Action masks

    def _action_mask(self, agent: Any, game: int) -> Any:
        results, row = self._latest[game]
        observations = results.frames["observation"]
        observation = observations if self._layout.has_one_place else observations[agent]
        if isinstance(observation, dict) and "action_mask" in observation:
            return observation["action_mask"][row]
        return results.info_of(row, agent).get("action_mask", True)

    def _action_masks(self) -> ByAgent:
        masks = {}
        must_act = self._must_act(self._games)
        for place, (agent, space) in enumerate(self.action_spaces.items()):
            if not isinstance(space, Discrete):
                continue
            masks[agent] = np.zeros((self.num_envs, int(space.n)), np.int8)
            for game in np.flatnonzero(must_act[:, place]).tolist():
                masks[agent][game] = self._action_mask(agent, game)
        if not masks:
            raise UsageError("action masks are for Discrete actions, which no agent has")
        return masks


def _check_alike(index: int, layout: Layout, first: Layout) -> None:
    if layout.agents != first.agents:
        raise UsageError(f"game {index} has the agents {layout.agents}, and game 0 {first.agents}")
    for role in ("observation_spaces", "action_spaces"):
        for agent, space in getattr(layout, role).items():
            if space != (wanted := getattr(first, role)[agent]):
                raise UsageError(f"{agent!r} has {space} in game {index}, and {wanted} in game 0")


class FarmParallelVectorEnv(GameVectorEnv):
    """Many `ParallelEnv`s. Each result is a dict by agent, with a row for each game.

    Args:
        env_fns: A function for each game, which makes it. They run in workers.
        context, autoreset_mode, **options: As for `FarmVectorEnv`.
    """

    _KIND = "parallel"

    def action_masks(self) -> dict[Any, NDArray[np.int8]]:
        """For each agent with Discrete actions, which are legal in each game. None is, if dead."""
        return self._action_masks()

    def flat(self) -> "FlatVectorEnv":
        """These games as a Gymnasium vector env, with a row for each agent of each game."""
        from envfarm.pettingzoo._flat import FlatVectorEnv  # It imports this module.

        return FlatVectorEnv(self)

    def flat_sb3(self) -> "FlatVecEnv":
        """These games as Stable-Baselines3's vector env, with a row for each agent of each game."""
        from envfarm.pettingzoo._flat_sb3 import FlatVecEnv  # It imports Stable-Baselines3.

        return FlatVecEnv(self)


class FarmAECVectorEnv(GameVectorEnv):
    """Many `AECEnv`s. A step is one turn in each game, a dead agent's included.

    If all agents have the same spaces, observations and actions are the acting agents', with a row
    for each game. Otherwise they are dicts by agent, in which only the acting agents' rows count.

    Args:
        env_fns: A function for each game, which makes it. They run in workers.
        context, autoreset_mode, **options: As for `FarmVectorEnv`.
    """

    _KIND = "aec"

    def _describe(self) -> None:
        super()._describe()
        self._acting = np.full(self.num_envs, NOBODY)
        self._cumulative_rewards = np.zeros(self._alive.shape)

    @property
    def acting(self) -> NDArray[np.int64]:
        """Whose turn it is in each game, as an index into `possible_agents`. -1 if it is over."""
        return self._acting.copy()

    @property
    def cumulative_rewards(self) -> dict[Any, NDArray[np.float64]]:
        """What each agent has got since its last turn, which `AECEnv.last` gives as its reward."""
        return self._by_agent(self._cumulative_rewards)

    def action_masks(self) -> Any:
        """Which Discrete actions are legal, in the form that actions have. None is, if dead."""
        masks = self._action_masks()
        return np.bitwise_or.reduce([*masks.values()]) if self._layout.has_one_place else masks

    def _must_act(self, games: NDArray[np.int64]) -> NDArray[np.bool_]:
        has_turn: NDArray[np.bool_] = self._acting[games, None] == np.arange(self._alive.shape[1])
        return self._alive[games] & has_turn

    def _take(self, raw: tuple[Any, Any], games: NDArray[np.int64]) -> Results:
        results = super()._take(raw, games)
        self._acting[games] = results.frames["acting"]
        self._cumulative_rewards[games] = results.frames["cumulative_rewards"]
        return results

    def _actions(self, actions: Any, games: Sequence[int]) -> Any:
        if not self._layout.has_one_place:
            return super()._actions(actions, games)

        def refuse(row: int) -> None:
            self._refuse_if_needed(self._layout.agents[self._acting[games[row]]], games[row])

        space = self.single_action_space
        if isinstance(actions, Mapping) and not isinstance(space, Mapping):
            raise TypeError("these agents have equal spaces, so give one action for each game")
        return self._filled(self._rows_of(space, actions, len(games), ""), space, refuse)
