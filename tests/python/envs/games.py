"""Small PettingZoo games."""

import os

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Text
from pettingzoo import ParallelEnv
from pettingzoo.utils import parallel_to_aec


class Skirmish(ParallelEnv):
    """Agents die at random, the medic arrives late, and time runs out for those who are left.

    Observations depend on every action, and on how many games this instance has played.
    """

    metadata = {"name": "skirmish", "render_modes": ["ansi"]}
    render_mode = "ansi"
    state_space = Box(-np.inf, np.inf, (3,), np.float64)

    def __init__(self, equal=False, danger=0.15, limit=8):
        self.possible_agents = ["scout_0", "archer_0", "medic_0"]
        self.danger, self.limit = danger, limit
        self.games = self.steps = 0
        self.np_random = np.random.default_rng()
        row = Box(-np.inf, np.inf, (3,), np.float32)
        self.observation_spaces = dict.fromkeys(self.possible_agents, row)
        self.action_spaces = {agent: Discrete(3) for agent in self.possible_agents}
        if not equal:
            mask = Box(0, 1, (3,), np.int8)
            self.observation_spaces["scout_0"] = Dict(action_mask=mask, observation=row)
            self.observation_spaces["archer_0"] = Box(-np.inf, np.inf, (2, 3), np.float64)
            self.action_spaces["archer_0"] = Box(-1, 1, (2,), np.float32)

    def observation_space(self, agent):
        return self.observation_spaces[agent]

    def action_space(self, agent):
        return self.action_spaces[agent]

    def pid(self):
        return os.getpid()

    def state(self):
        return np.array([self.games, self.steps, self.total])

    def render(self):
        return " ".join(self.agents)

    def _observe(self, agent):
        space = self.observation_spaces[agent]
        row = self.state() + self.np_random.random(3)
        if isinstance(space, Dict):
            return {"action_mask": self._mask(), "observation": row.astype(np.float32)}
        return np.broadcast_to(row, space.shape).astype(space.dtype)

    def _mask(self):
        return (np.arange(3) != self.steps % 3).astype(np.int8)

    def _results(self, agents):
        infos = {agent: {"steps": self.steps} for agent in agents}
        if "medic_0" in infos:
            infos["medic_0"]["action_mask"] = self._mask()
        return {agent: self._observe(agent) for agent in agents}, infos

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.np_random = np.random.default_rng(seed)
        self.games += 1
        self.steps, self.total = 0, float((options or {}).get("total", 0))
        self.agents = self.possible_agents[:2]
        return self._results(self.agents)

    def step(self, actions):
        assert list(actions) == self.agents
        self.steps += 1
        self.total += sum(place * float(np.sum(x)) for place, x in enumerate(actions.values(), 1))
        dead = {agent: bool(self.np_random.random() < self.danger) for agent in self.agents}
        if self.steps == 2:
            dead["medic_0"] = False
        late = {agent: self.steps == self.limit and not dead[agent] for agent in dead}
        rewards = {agent: np.float32(self.np_random.random()) for agent in dead}
        self.agents = [agent for agent in dead if not dead[agent] and not late[agent]]
        observations, infos = self._results(dead)
        return observations, rewards, dead, late, infos


def skirmish_by_turns(**kwargs):
    return parallel_to_aec(Skirmish(**kwargs))


class Unruly(Skirmish):
    """Gives its dicts backwards, with a key that is no agent, and rewards the dead."""

    def step(self, actions):
        results = [dict(reversed(each.items())) for each in super().step(actions)]
        results[0]["common"] = results[4]["common"] = {"weather": "rain"}
        results[1] = dict.fromkeys(self.possible_agents, 7) | results[1]
        return tuple(results)


class Unlisted(Skirmish):
    def __init__(self):
        super().__init__(danger=0)
        self.possible_agents.remove("medic_0")


class Leaky(Skirmish):
    """Counts its steps in the class, which every game in a process shares."""

    all_steps = 0

    def step(self, actions):
        Leaky.all_steps += 1
        self.total += Leaky.all_steps
        return super().step(actions)


class Chat(ParallelEnv):
    """Its agents are numbers, and its spaces have no fixed layout."""

    metadata = {}
    possible_agents = [1, 0]
    prize = 1
    text = Text(9, min_length=0)

    def observation_space(self, agent):
        return self.text

    action_space = observation_space

    def reset(self, seed=None, options=None):
        self.agents = [1, 0]
        return {1: "hi", 0: "ho"}, {1: {}, 0: {}}

    def step(self, actions):
        flags = {1: False, 0: False}
        return {1: actions[0], 0: actions[1]}, {1: self.prize, 0: 0}, flags, flags, {1: {}, 0: {}}
