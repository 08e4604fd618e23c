"""A whole game behind Gymnasium's interface. Its episode ends when no agent is left."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import gymnasium
import numpy as np

from envfarm import _host
from envfarm._codec import games
from envfarm._codec.games import ByAgent, Frame, Layout, Space
from envfarm._worker.calls import InvalidRequest

_Step: TypeAlias = tuple[Frame, float, bool, bool, dict[str, Any]]
_NUMBERS = {float, int, *(np.dtype(code).type for code in "bhilBHILefd")}
_FIVE_DICTS = [dict] * 5
_STEP_FORM = "step() must return (observations, rewards, terminations, truncations, infos)"


def _dicts(returned: Any, count: int, problem: str) -> Any:
    if not (
        isinstance(returned, (tuple, list))
        and len(returned) == count
        and all(isinstance(each, (dict, Mapping)) for each in returned)
    ):
        raise TypeError(f"a ParallelEnv's {problem}, each of them a dict by agent")
    return returned


def _as_numbers(rewards: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """An array of one element counts as a number, as it does for envs."""
    if _NUMBERS.issuperset(map(type, rewards.values())):
        return rewards
    for agent, reward in rewards.items():
        is_one = reward.size == 1 if isinstance(reward, np.ndarray) else np.isscalar(reward)
        if not is_one or np.asarray(reward).dtype.kind not in "biuf":
            raise TypeError(f"the reward of {agent!r} is not one real number: {reward!r}")
    return {agent: x.flat[0] if isinstance(x, np.ndarray) else x for agent, x in rewards.items()}


class GameEnv(gymnasium.Env[Any, Any]):
    """It keeps nothing of an episode itself, so whatever rebuilds the game rebuilds this too."""

    takes_turns: bool

    def __init__(self, game: Any, pickles: bool) -> None:
        self.game = game
        self._pickles = pickles
        self.layout = Layout(
            *self._spaces_of(getattr(game, "possible_agents", None) or ()), self.takes_turns
        )
        self.observation_space = self.layout.frame_space()
        self.action_space = self.layout.action_space
        self.metadata = getattr(game, "metadata", {})
        self.render_mode = getattr(game, "render_mode", None)
        self._all = [True] * len(self.layout.agents)
        self._packed_spaces: dict[int, tuple[Space, bytes]] = {}

    def _spaces_of(self, agents: Iterable[Any]) -> tuple[ByAgent, ByAgent]:
        return (
            {agent: self.game.observation_space(agent) for agent in agents},
            {agent: self.game.action_space(agent) for agent in agents},
        )

    def _reset_game(self, seed: int | None, options: dict[str, Any] | None) -> Any:
        self._packed_spaces.clear()
        return self.game.reset(seed=seed, options=options)

    def _packed(self, space: Space) -> bytes:
        if id(space) not in self._packed_spaces:
            description = games.describe_agent_space(space, self._pickles)
            self._packed_spaces[id(space)] = space, _host.pack(description, self._pickles)
        return self._packed_spaces[id(space)][1]

    def _info(self, infos: Mapping[Any, Any], agents: list[Any]) -> dict[str, Any]:
        """Spaces that the description lacks go with every result, since any may be restored."""
        info: dict[str, Any] = {"infos": dict(infos)}
        if agents == self.layout.agents:
            return info
        if unforeseen := [agent for agent in agents if agent not in self.layout.places]:
            info["spaces"] = [
                [[self._packed(space), who] for space, who in games.sharing(by_agent)]
                for by_agent in self._spaces_of(unforeseen)
            ]
        return info

    def _mask(self, agents: Iterable[Any]) -> list[bool]:
        chosen = set(agents)
        return [agent in chosen for agent in self.layout.agents]

    def _action_of(self, agent: Any, action: Any) -> Any:
        if self.layout.has_one_place:
            return action
        if not isinstance(action, dict) or agent not in action:
            raise InvalidRequest(f"there is no action for {agent!r}, which is alive")
        return action[agent]

    def close(self) -> None:
        self.game.close()


def _living(agents: list[Any], results: Mapping[str, Mapping[Any, Any]]) -> list[Any]:
    terminations, truncations = results["terminations"], results["truncations"]
    return [agent for agent in agents if not (terminations.get(agent) or truncations.get(agent))]


class ParallelGame(GameEnv):
    takes_turns = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Frame, dict[str, Any]]:
        returned = self._reset_game(seed, options)
        observations, infos = _dicts(returned, 2, "reset() must return (observations, infos)")
        agents = list(self.game.agents)
        flags = dict.fromkeys(agents, False)
        frame = {"alive": self._mask(agents), "acted": self._mask(())}
        results = {"observation": observations, "rewards": dict.fromkeys(agents, 0.0)}
        self.layout.pack(frame, agents, results | {"terminations": flags, "truncations": flags})
        return frame, self._info(infos, agents)

    def step(self, action: Any) -> _Step:
        everyone = self.layout.agents
        if self.game.agents == everyone and type(action) is dict and list(action) == everyone:
            actions, acted = action, self._all
        else:
            actions = {agent: self._action_of(agent, action) for agent in self.game.agents}
            acted = self._mask(actions)
        returned = self.game.step(actions)
        if step := self._uneventful(returned, acted):
            return step
        observations, rewards, terminations, truncations, infos = _dicts(returned, 5, _STEP_FORM)
        rewards = _as_numbers(rewards)
        results = {
            "observation": observations,
            "rewards": rewards,
            "terminations": terminations,
            "truncations": truncations,
        }
        agents = list(self.game.agents)
        has_deaths = any(terminations.values()) or any(truncations.values())
        living = _living(agents, results) if has_deaths else agents
        frame = {"alive": self._all if living == everyone else self._mask(living), "acted": acted}
        self.layout.pack(frame, agents, results)
        truncated = not living and any(truncations.values())
        terminated = not living and not truncated
        return frame, sum(rewards.values()), terminated, truncated, self._info(infos, agents)

    def _uneventful(self, returned: Any, acted: list[bool]) -> _Step | None:
        """What `step` gives if every agent is there and lives on, which needs no search."""
        if type(returned) is not tuple or list(map(type, returned)) != _FIVE_DICTS:
            return None
        observations, rewards, terminations, truncations, infos = returned
        everyone = self.layout.agents
        if not (everyone and self.game.agents == everyone == [*observations] == [*rewards]):
            return None
        numbers, ended, cut = [*rewards.values()], [*terminations.values()], [*truncations.values()]
        if any(ended) or any(cut) or not everyone == [*terminations] == [*truncations]:
            return None
        if not _NUMBERS.issuperset(map(type, numbers)):
            return None
        frame = {
            "alive": self._all,
            "acted": acted,
            "observation": observations,
            "rewards": numbers,
            "terminations": ended,
            "truncations": cut,
        }
        return frame, sum(numbers), False, False, {"infos": infos}


class AECGame(GameEnv):
    """A step is one turn. That of a dead agent, whose action is None, is a step too."""

    takes_turns = True

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Frame, dict[str, Any]]:
        self._reset_game(seed, options)
        frame, _, _, info = self._look()
        return frame, info

    def step(self, action: Any) -> _Step:
        game = self.game
        agent = game.agent_selection
        was_truncated = bool(game.truncations.get(agent))
        is_dead = was_truncated or game.terminations.get(agent, True)
        game.step(None if is_dead else self._action_of(agent, action))
        frame, reward, is_over, info = self._look()
        return frame, reward, is_over and not was_truncated, is_over and was_truncated, info

    def _look(self) -> tuple[Frame, float, bool, dict[str, Any]]:
        game = self.game
        agents, acting = list(game.agents), game.agent_selection
        observation, cumulative = None, game._cumulative_rewards
        if acting in agents:
            observation, reward, *_ = game.last()
            cumulative = {**cumulative, acting: reward}
        results = {
            "rewards": _as_numbers(game.rewards),
            "cumulative_rewards": _as_numbers(cumulative),
            "terminations": game.terminations,
            "truncations": game.truncations,
        }
        frame = {"alive": self._mask(_living(agents, results))}
        self.layout.pack(frame, agents, results)
        self.layout.pack_turn(frame, acting, observation)
        return frame, sum(results["rewards"].values()), not agents, self._info(game.infos, agents)
