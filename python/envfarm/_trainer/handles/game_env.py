"""One leased PettingZoo game. `_worker/games` is the other end. This module imports PettingZoo."""

from collections.abc import Callable, Mapping
from typing import Any, Self

from pettingzoo import AECEnv, ParallelEnv

from envfarm import _client
from envfarm._codec.games import ByAgent, Frame, Layout, Space, blank, rebuild_agent_space
from envfarm._trainer.env import FarmEnv
from envfarm._trainer.handles import clones
from envfarm._trainer.handles.handle import Finish, Handle
from envfarm._trainer.state.snapshots import Snapshot
from envfarm.errors import UsageError


def unknown_agent(agent: object, known: object) -> UsageError:
    return UsageError(f"there is an action for {agent!r}, which is no agent: they are {known}")


class _Spaces:
    """The observation or action space of each agent, possible or born unforeseen."""

    def __init__(self, possible: ByAgent, pickles: bool) -> None:
        self.by_agent = dict(possible)
        self._pickles = pickles
        self._packed: dict[Any, bytes] = {}

    def update(self, groups: list[Any]) -> None:
        """An agent keeps its space object, and so its generator, for as long as the game does."""
        for packed, agents in groups:
            kept = (self.by_agent[each] for each in agents if self._packed.get(each) == packed)
            space = next(kept, None)
            if space is None:
                space = rebuild_agent_space(_client.unpack(packed, self._pickles))
            self.by_agent |= dict.fromkeys(agents, space)
            self._packed |= dict.fromkeys(agents, packed)


class FarmGame(Handle):
    """What the handles of both kinds of game have. Each belongs to one thread at a time.

    Its slot is given back by `close`, on leaving `with`, and when it is collected.
    """

    def __init__(self, batch: _client.Batch, pickles: bool) -> None:
        self._batch = batch
        self._env = FarmEnv(batch, None)  # The whole game as one env, which gives frames.
        game = batch.description(0)["game"]
        self._layout = layout = Layout.described(game)
        self._spaces = (
            _Spaces(layout.observation_spaces, pickles),
            _Spaces(layout.action_spaces, pickles),
        )
        self._has_begun = False
        self.observation_spaces, self.action_spaces = (each.by_agent for each in self._spaces)
        self.metadata, self.render_mode = self._env.metadata, self._env.render_mode
        self.agents: list[Any] = []
        if layout.agents:
            self.possible_agents = list(layout.agents)
        if "state_space" in game:
            self.state_space = rebuild_agent_space(game["state_space"])

    def observation_space(self, agent: Any) -> Space:
        space: Space = self.observation_spaces[agent]
        return space

    def action_space(self, agent: Any) -> Space:
        space: Space = self.action_spaces[agent]
        return space

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        """Start a game. A call that was interrupted is waited for and dropped."""
        self._batch.drain()
        return self._begin_reset(seed, options)()

    def state(self) -> Any:
        """The game's global state, which takes a round trip."""
        return self._begin_state()()

    def render(self) -> Any:
        """Render on the farm, and return the frame."""
        return self._begin_render()()

    def _begin_reset(self, seed: int | None = None, options: Any = None) -> Finish:
        finish = self._env._begin_reset(seed=seed, options=options)
        return lambda: self._take_start(*finish())

    def _begin_restore(self, snapshot: Snapshot, *, seed: int | None = None) -> Finish:
        finish = self._env._begin_restore(snapshot, seed=seed)
        return lambda: self._take_start(*finish())

    def _begin_clone(self, count: int, *, timeout: float | None) -> Callable[[], list[Self]]:
        return clones.begin(self, self._batch, count, timeout)

    def _begin_state(self) -> Finish:
        return self._begin_request(["view", "state", [], {}])

    def _begin_render(self) -> Finish:
        return self._env._begin_render()

    def _check_begun(self) -> None:
        if not self._has_begun:
            raise UsageError("the game has not begun: call reset first")

    def _take_start(self, frame: Frame, info: dict[str, Any]) -> Any:
        raise NotImplementedError

    def _take_agents(self, frame: Frame, info: dict[str, Any]) -> None:
        self._has_begun = True
        self.agents = self._layout.unpack_agents(frame)
        for spaces, groups in zip(self._spaces, info.get("spaces", ((), ())), strict=True):
            spaces.update(groups)


def _with_fault(info: dict[str, Any], agents: list[Any]) -> ByAgent:
    return {agent: {**info["infos"].get(agent, {}), "fault": info["fault"]} for agent in agents}


class FarmParallelEnv(FarmGame, ParallelEnv):  # type: ignore[misc]
    """A `ParallelEnv` on a farm, from `Farmer.acquire`."""

    def step(self, actions: Mapping[Any, Any]) -> Any:
        """Take an action for each live agent. Those for the dead are dropped."""
        return self._begin_step(actions)()

    def _begin_step(self, actions: Mapping[Any, Any]) -> Finish:
        self._check_begun()
        if not isinstance(actions, Mapping):
            raise TypeError(f"the actions must be a dict by agent, not {type(actions).__name__}")
        for agent in actions:
            if agent not in self.action_spaces:
                raise unknown_agent(agent, self._layout.agents or self.agents)
        for agent in self.agents:
            if actions.get(agent) is None:
                raise UsageError(f"there is no action for {agent!r}, which is alive")
        live = {agent: actions[agent] for agent in self.agents}
        finish = self._env._begin_step(self._layout.pack_actions(live))
        return lambda: self._take_step(*finish()[::4])

    def _take_start(self, frame: Frame, info: dict[str, Any]) -> tuple[ByAgent, ByAgent]:
        observations, *_, infos = self._take_step(frame, info)
        return observations, infos

    def _take_step(self, frame: Frame, info: dict[str, Any]) -> tuple[ByAgent, ...]:
        self._take_agents(frame, info)
        names = "observation", "rewards", "terminations", "truncations"
        results = [self._layout.unpack(frame, name) for name in names]
        if "fault" not in info:
            return *results, info["infos"]
        cut, self.agents = self.agents, []  # The farmer has repeated the last frame.
        last = {agent: results[0][agent] for agent in cut if agent in results[0]}
        return last, *(dict.fromkeys(cut, x) for x in (0.0, False, True)), _with_fault(info, cut)


class FarmAECEnv(FarmGame, AECEnv):  # type: ignore[misc]
    """An `AECEnv` on a farm, from `Farmer.acquire`.

    A turn is one round trip, which brings all that `last` gives. Observing any other agent takes
    another.
    """

    def __init__(self, batch: _client.Batch, pickles: bool) -> None:
        super().__init__(batch, pickles)
        self._observed: ByAgent = {}
        self._is_cut = False

    def step(self, action: Any) -> None:
        """Take the acting agent's turn."""
        self._begin_step(action)()

    def observe(self, agent: Any) -> Any:
        return self._begin_observe(agent)()

    def _begin_observe(self, agent: Any) -> Finish:
        self._check_begun()
        if agent in self._observed:
            return lambda: self._observed[agent]
        if self._is_cut:
            return lambda: blank(self.observation_space(agent))
        return self._begin_request(["view", "observe", [agent], {}])

    def _begin_last(self) -> Finish:
        self._check_begun()
        observe = self._begin_observe(self.agent_selection)
        return lambda: (observe(), *self.last(observe=False)[1:])

    def _begin_call(self, name: str, /, *args: Any, **kwargs: Any) -> Finish:
        self._observed = {}
        return super()._begin_call(name, *args, **kwargs)

    def _begin_set_attr(self, name: str, value: Any) -> Finish:
        self._observed = {}
        return super()._begin_set_attr(name, value)

    def _begin_step(self, action: Any) -> Finish:
        self._check_begun()
        agent = self.agent_selection
        is_dead = self.terminations.get(agent, True) or self.truncations[agent]
        if is_dead and action is not None and self.agents:
            raise UsageError(f"{agent!r} is dead, so its only valid action is None")
        if action is None and not is_dead:
            raise UsageError(f"there is no action for {agent!r}, which is alive")
        if self._is_cut and self.agents:  # The game is lost, so its dead take their turns here.
            return lambda: self._was_dead_step(None)
        packed = self._layout.pack_actions({} if is_dead else {agent: action})
        finish = self._env._begin_step(packed)
        return lambda: self._take_start(*finish()[::4])

    def _take_start(self, frame: Frame, info: dict[str, Any]) -> None:
        self._take_agents(frame, info)
        self.agent_selection, observation = self._layout.unpack_turn(frame)
        has_turn = self.agent_selection in self.agents
        self._observed = {self.agent_selection: observation} if has_turn else {}
        self.rewards = self._layout.unpack(frame, "rewards")
        self._cumulative_rewards = self._layout.unpack(frame, "cumulative_rewards")
        self.terminations = self._layout.unpack(frame, "terminations")
        self.truncations = self._layout.unpack(frame, "truncations")
        self.infos = info["infos"]
        self._is_cut = "fault" in info
        if self._is_cut:
            self._truncate(info)

    def _truncate(self, info: dict[str, Any]) -> None:
        """The farmer has repeated the last frame, whose acting agent has had its rewards."""
        self._skip_agent_selection = None
        self.rewards = dict.fromkeys(self.agents, 0.0)
        self._cumulative_rewards[self.agent_selection] = 0.0
        self.truncations |= {each: True for each in self.agents if not self.terminations[each]}
        self.infos = _with_fault(info, self.agents)
