"""What some games gave, with the frames that autoresets and faults replaced taken into account."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from gymnasium.vector import VectorEnv

from envfarm._codec.games import NOBODY, ByAgent, Frame, Layout
from envfarm.errors import UsageError

_OF_THE_STEP = "rewards", "terminations", "truncations", "acted"


def map_leaves(function: Callable[..., Any], *values: Any) -> Any:
    """Applies a function to the corresponding arrays of values that are nested alike."""
    first = values[0]
    if isinstance(first, Mapping):
        return {key: map_leaves(function, *(each[key] for each in values)) for key in first}
    if isinstance(first, tuple):
        return tuple(map_leaves(function, *parts) for parts in zip(*values, strict=True))
    return function(*values)


class InfoMerger(VectorEnv[Any, Any, Any]):
    """Gymnasium's own layout of infos, for any number of rows."""

    def __init__(self, rows: int) -> None:
        self.num_envs = rows

    def add(self, merged: dict[Any, Any], info: Mapping[Any, Any], row: int) -> None:
        self._add_info(merged, dict(info), row)


class Ending(NamedTuple):
    """The last step of a game that same-step autoreset has begun again."""

    observation: Any
    infos: ByAgent


class Results:
    """`frames` has a row for each game, and in its rewards and flags a column for each agent."""

    def __init__(self, layout: Layout, frames: Frame, details: list[Any]) -> None:
        self.layout = layout
        self.frames = frames
        self.infos: list[ByAgent] = []
        self.endings: dict[int, Ending] = {}
        self.faults: dict[int, str] = {}
        for row, (info, fault, final, final_info) in enumerate(details):
            self.infos.append(_infos_in(info))
            if final is not None:
                self.endings[row] = Ending(final["observation"], _infos_in(final_info))
                for name in frames.keys() & _OF_THE_STEP:
                    frames[name][row] = final[name]
            if fault is not None:
                self.faults[row] = fault
                self._truncate(row, final)

    def _truncate(self, row: int, final: Frame | None) -> None:
        """The farmer has repeated the game's last frame, which says who was alive."""
        frames = self.frames
        frames["truncations"][row] = frames["alive"][row] if final is None else final["alive"]
        frames["rewards"][row] = frames["terminations"][row] = 0
        if not self.layout.takes_turns:
            frames["acted"][row] = frames["truncations"][row]
        if final is None:
            frames["alive"][row] = False
        if final is None and self.layout.takes_turns:
            frames["acting"][row] = NOBODY
            frames["cumulative_rewards"][row] = 0

    def has_ended(self, row: int) -> bool:
        if row in self.endings:
            return True
        if self.layout.takes_turns:
            return bool(self.frames["acting"][row] == NOBODY)
        return not any(self.frames["alive"][row].tolist())

    @functools.cached_property
    def all_go_on(self) -> bool:
        """Whether every agent is alive in the episode that it was in, so that no mask is needed."""
        return not self.endings and b"\0" not in self.frames["alive"].tobytes()

    def info_of(self, row: int, agent: Any) -> dict[str, Any]:
        """An agent's info. A fault is told to those whom it has truncated."""
        return self._told(self.infos[row], row, agent)

    def final_of(self, row: int, agent: Any) -> dict[str, Any]:
        """What Gymnasium adds to an info at a same-step reset, for an agent of a parallel game."""
        ending = self.endings.get(row)
        if ending is None or not self.frames["acted"][row, self.layout.places[agent]]:
            return {}
        final_info = self._told(ending.infos, row, agent)
        return {"final_obs": ending.observation[agent], "final_info": final_info}

    def _told(self, infos: ByAgent, row: int, agent: Any) -> dict[str, Any]:
        info: dict[str, Any] = infos.get(agent) or {}
        if row in self.faults and self.frames["truncations"][row, self.layout.places[agent]]:
            return {**info, "fault": self.faults[row]}
        return info

    def merged_infos(self, rows: Iterable[int], is_step: bool) -> ByAgent:
        """Each agent's infos, in the layout that a Gymnasium vector env has."""
        merger, places = InfoMerger(len(self.infos)), self.layout.places
        merged: ByAgent = {agent: {} for agent in places}
        for row in rows:
            infos = self.infos[row]
            has_finals = is_step and row in self.endings and not self.layout.takes_turns
            if not (any(infos.values()) or has_finals or row in self.faults):
                continue
            for agent in places:
                finals = self.final_of(row, agent) if has_finals else {}
                merger.add(merged[agent], self.info_of(row, agent) | finals, row)
            others = {key: value for key, value in infos.items() if key not in places}
            if row in self.faults:
                others["fault"] = self.faults[row]
            merger.add(merged, others, row)
        return merged


def _infos_in(info: dict[str, Any]) -> ByAgent:
    if "spaces" in info:
        agent = info["spaces"][0][0][1][0]
        raise UsageError(
            f"{agent!r} was born, but is not in possible_agents, so it has no rows: "
            "list it there, or lease such games one by one, with Farmer.acquire"
        )
    infos: ByAgent = info["infos"]
    return infos
