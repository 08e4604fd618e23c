"""Playing PettingZoo games in this process, as the oracle for leased ones."""

import os
import signal

import numpy as np
from gymnasium.vector.utils import iterate
from oracles import assert_same
from pettingzoo import AECEnv
from support import is_alive, wait_until

from envfarm._codec.games import blank


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not is_alive(pid))


def sample(game, agent, observation, info):
    mask = observation.get("action_mask") if isinstance(observation, dict) else None
    mask = info.get("action_mask") if mask is None else mask
    space = game.action_space(agent)
    return space.sample() if mask is None else space.sample(mask)


def assert_same_steps(ours, theirs, steps):
    """Plays both from where they are, and begins a new game whenever one ends."""
    for _ in range(steps):
        if not theirs.agents:
            assert_same(ours.reset(), theirs.reset())
        elif isinstance(theirs, AECEnv):
            observation, _, terminated, truncated, info = turn = theirs.last()
            assert_same(ours.last(), turn)
            agent = theirs.agent_selection
            action = None if terminated or truncated else sample(theirs, agent, observation, info)
            assert ours.step(action) is theirs.step(action)
            for name in "agent_selection", "rewards", "terminations", "truncations", "infos":
                assert_same(getattr(ours, name), getattr(theirs, name), name)
        else:
            actions = {agent: theirs.action_space(agent).sample() for agent in theirs.agents}
            assert_same(ours.step(actions), tuple(map(dict, theirs.step(actions))))
        assert ours.agents == theirs.agents


def row_of(value, row):
    if isinstance(value, dict):
        return {key: row_of(part, row) for key, part in value.items()}
    return value[row]


def info_in(infos, row):
    """One row of infos that are in Gymnasium's layout."""
    keys = [key for key in infos if not key.startswith("_") and infos[f"_{key}"][row]]
    return {
        key: info_in(infos[key], row) if isinstance(infos[key], dict) else infos[key][row]
        for key in keys
    }


class SerialGames:
    """A loop over parallel games, which holds a vector env's rows to its own results."""

    def __init__(self, make, games, seed):
        self.ours = games
        self.theirs = [make() for _ in range(games.num_envs)]
        self.same_step = games.autoreset_mode.value == "SameStep"
        self.deaths = self.ends = 0
        observations, infos = games.reset(seed=seed)
        for row, game in enumerate(self.theirs):
            self._compare_start(row, game, observations, infos, game.reset(seed=seed + row))

    def _compare_start(self, row, game, observations, infos, theirs):
        for agent in game.possible_agents:
            zeros = blank(game.observation_space(agent))
            assert_same(row_of(observations[agent], row), theirs[0].get(agent, zeros))
            np.testing.assert_equal(info_in(infos[agent], row), theirs[1].get(agent, {}))

    def compare(self, actions, results, ids):
        """`actions` has the rows of all games, and `results` those of `ids`."""
        observations, *columns, infos = results
        spaces, alive, ended = self.ours.action_space, self.ours.alive, self.ours.ended
        rows = {agent: list(iterate(spaces[agent], actions[agent])) for agent in actions}
        for row, index in enumerate(ids):
            game = self.theirs[index]
            if game.agents:
                seen, *theirs, told = game.step({each: rows[each][index] for each in game.agents})
                self.deaths += bool(game.agents) and any(theirs[1].values())
                self.ends += not game.agents
            else:
                (seen, told), theirs = game.reset(), [{}, {}, {}]
            assert ended[index] == (not game.agents)
            if self.same_step and not game.agents:
                last, (seen, told) = (seen, told), game.reset()
                for agent in game.possible_agents:
                    if agent in last[0]:
                        finals = {"final_obs": last[0][agent], "final_info": last[1][agent]}
                        told[agent] = {**told.get(agent, {}), **finals}
            self._compare_start(row, game, observations, infos, (seen, told))
            for agent in game.possible_agents:
                assert [each[agent][row] for each in columns] == [x.get(agent, 0) for x in theirs]
                assert alive[agent][index] == (agent in game.agents)

    def step(self):
        actions = self.ours.action_space.sample()
        self.compare(actions, self.ours.step(actions), range(len(self.theirs)))
