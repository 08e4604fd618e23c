"""A PettingZoo game as one env, whose observation is a frame. docs/values.md has the wire forms.

A frame holds all that a step gave but the infos, so a replay's digest covers every agent, and the
frame that a fault repeats says who was alive. What has no place in its fixed layout, such as an
agent that is not in `possible_agents`, goes under one more key, which stacking passes over.
"""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces

from envfarm._codec.spaces import (
    adopt_generators,
    describe_space,
    generators_of,
    rebuild_space,
    walk,
)

Space: TypeAlias = spaces.Space[Any]
Frame: TypeAlias = dict[str, Any]
ByAgent: TypeAlias = dict[Any, Any]

IRREGULAR = "irregular"
NOBODY = -1
"""The index of the acting agent, once an AEC game is over."""

ARRAY_SPACES = spaces.Box, spaces.Discrete, spaces.MultiBinary, spaces.MultiDiscrete
_BLANKS = {"rewards": 0.0, "cumulative_rewards": 0.0, "terminations": False, "truncations": False}


def blank(space: Space) -> Any:
    """What stands in the place of an absent agent's value: zeros, wherever the space has any."""
    if isinstance(space, spaces.Dict):
        return {key: blank(part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(blank, space))
    if isinstance(space, ARRAY_SPACES):
        return np.zeros(space.shape or (), space.dtype)[()]
    return None


def describe_agent_space(space: Space, pickles: bool) -> dict[str, Any]:
    return {"space": describe_space(space, pickles), "generators": generators_of(walk(space))}


def rebuild_agent_space(description: Mapping[str, Any]) -> Space:
    """The space, which samples on from where the game seeded it."""
    space = rebuild_space(description["space"])
    adopt_generators(walk(space), description["generators"])
    return space


def sharing(by_agent: Mapping[Any, Space]) -> list[tuple[Space, list[Any]]]:
    """Each space object, with the agents that have it. They draw from one generator."""
    groups: dict[int, tuple[Space, list[Any]]] = {}
    for agent, space in by_agent.items():
        groups.setdefault(id(space), (space, []))[1].append(agent)
    return list(groups.values())


def _are_equal(by_agent: Mapping[Any, Space]) -> bool:
    first, *others = by_agent.values()
    return all(other is first or other == first for other in others)


class Layout:
    """Where each of a game's possible agents is in its frames and its actions."""

    def __init__(
        self, observation_spaces: ByAgent, action_spaces: ByAgent, takes_turns: bool
    ) -> None:
        self.observation_spaces, self.action_spaces = observation_spaces, action_spaces
        self.takes_turns = takes_turns
        self.agents = list(observation_spaces)
        self.places = {agent: place for place, agent in enumerate(self.agents)}
        self.has_equal_spaces = (
            bool(self.agents) and _are_equal(observation_spaces) and _are_equal(action_spaces)
        )
        self.has_one_place = takes_turns and self.has_equal_spaces
        """Whether the observation and the action are the acting agent's, and not dicts by agent."""
        self.observation_space = self._joined(observation_spaces)
        self.action_space = self._joined(action_spaces)
        self.blank_observation = blank(self.observation_space)
        self.blank_action = blank(self.action_space)

    @classmethod
    def described(cls, game: Mapping[str, Any]) -> "Layout":
        """The reverse of `describe`."""

        def by_agent(groups: Iterable[Any]) -> ByAgent:
            found: ByAgent = {}
            for description, agents in groups:
                found |= dict.fromkeys(agents, rebuild_agent_space(description))
            return {agent: found[agent] for agent in game["possible_agents"] or ()}

        observations, actions = game["observation_spaces"], game["action_spaces"]
        return cls(by_agent(observations), by_agent(actions), game["kind"] == "aec")

    def describe(self, pickles: bool) -> dict[str, Any]:
        def groups(by_agent: ByAgent) -> list[Any]:
            return [[describe_agent_space(each, pickles), who] for each, who in sharing(by_agent)]

        return {
            "kind": "aec" if self.takes_turns else "parallel",
            "possible_agents": self.agents or None,
            "observation_spaces": groups(self.observation_spaces),
            "action_spaces": groups(self.action_spaces),
        }

    def _joined(self, by_agent: ByAgent) -> Space:
        joined: Space = (
            by_agent[self.agents[0]] if self.has_one_place else spaces.Dict(list(by_agent.items()))
        )
        return joined

    def frame_space(self) -> spaces.Dict:
        shape = (len(self.agents),)
        numbers = spaces.Box(-np.inf, np.inf, shape, np.float64)
        flags = spaces.Box(0, 1, shape, np.bool_)  # type: ignore[arg-type]
        parts: dict[str, Space] = {"observation": self.observation_space, "rewards": numbers}
        parts |= dict.fromkeys(("terminations", "truncations", "alive"), flags)
        if self.takes_turns:
            parts["cumulative_rewards"] = numbers
            parts["acting"] = spaces.Discrete(len(self.agents) + 1, start=NOBODY)
        else:
            parts["acted"] = flags
        return spaces.Dict(list(parts.items()))

    def _listed(self, frame: Frame) -> list[Any]:
        """The keys of a regular frame's dicts."""
        names = ("terminations", "truncations") if self.takes_turns else ("acted",)
        flags = zip(self.agents, frame["alive"], *(frame[name] for name in names), strict=True)
        return [each[0] for each in flags if any(each[1:])]

    def _usual_agents(self, frame: Frame) -> list[Any]:
        if self.takes_turns:
            return self._listed(frame)
        return [agent for agent, alive in zip(self.agents, frame["alive"], strict=True) if alive]

    def pack(self, frame: Frame, agents: list[Any], results: dict[str, Mapping[Any, Any]]) -> None:
        """Adds the game's `agents` and its dicts by agent to a frame that has the masks.

        Columns are lists, so each reward and flag keeps its type on the way to a single handle.
        """
        if all(frame["alive"]) and all(list(x) == self.agents for x in (agents, *results.values())):
            for name, values in results.items():  # Most frames are like this, and need no search.
                frame[name] = dict(values) if name == "observation" else list(values.values())
            return
        for name, values in results.items():
            if name == "observation":
                pairs = self.blank_observation.items()
                frame[name] = {agent: values.get(agent, zeros) for agent, zeros in pairs}
            else:
                frame[name] = [values.get(agent, _BLANKS[name]) for agent in self.agents]
        listed = self._listed(frame)
        irregular: dict[str, Any] = {
            name: [[key] if key in self.places else [key, value] for key, value in values.items()]
            for name, values in results.items()
            if list(values) != listed
        }
        if agents != self._usual_agents(frame):
            irregular["agents"] = agents
        if irregular:
            frame[IRREGULAR] = irregular

    def unpack(self, frame: Frame, name: str) -> ByAgent:
        """One of the dicts, as the game gave it."""
        column = frame[name]
        values = column if name == "observation" else dict(zip(self.agents, column, strict=True))
        entries = frame.get(IRREGULAR, {}).get(name)
        if entries is None:
            return {agent: values[agent] for agent in self._listed(frame)}
        return {key: value[0] if value else values[key] for key, *value in entries}

    def unpack_agents(self, frame: Frame) -> list[Any]:
        agents: list[Any] | None = frame.get(IRREGULAR, {}).get("agents")
        return self._usual_agents(frame) if agents is None else agents

    def pack_turn(self, frame: Frame, agent: Any, observation: Any) -> None:
        """Adds whose turn it is to a packed frame. With no observation, the game may be over."""
        has_place = agent in self.places and observation is not None
        is_over = not self.unpack_agents(frame)
        frame["acting"] = NOBODY if is_over else self.places.get(agent, NOBODY)
        if not has_place:
            frame["observation"] = self.blank_observation
            frame.setdefault(IRREGULAR, {})["turn"] = [agent, observation]
        elif self.has_one_place:
            frame["observation"] = observation
        else:
            frame["observation"] = {**self.blank_observation, agent: observation}

    def unpack_turn(self, frame: Frame) -> tuple[Any, Any]:
        if turn := frame.get(IRREGULAR, {}).get("turn"):
            return turn[0], turn[1]
        agent = self.agents[frame["acting"]]
        return agent, frame["observation"] if self.has_one_place else frame["observation"][agent]

    def pack_actions(self, actions: Mapping[Any, Any]) -> Any:
        """The env's action. The game ignores what it holds for those who do not act."""
        if self.has_one_place:
            return next(iter(actions.values()), self.blank_action)
        return {**self.blank_action, **actions}
