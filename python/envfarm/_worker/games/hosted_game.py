"""One game in a worker. The host in C steps it as one env, and calls go to the game itself."""

import contextlib
from typing import Any

from envfarm._codec.games import describe_agent_space
from envfarm._worker import wrapper_state
from envfarm._worker.games.game_env import AECGame, GameEnv, ParallelGame
from envfarm._worker.hosted_env import HostedEnv


class HostedGame(HostedEnv):
    env: GameEnv

    def __init__(self, game: Any, pickles: bool) -> None:
        super().__init__(game, [], pickles)
        takes_turns = wrapper_state.is_a(game, wrapper_state.AEC_ENV)
        self.env = (AECGame if takes_turns else ParallelGame)(game, pickles)

    def describe(self) -> dict[str, Any]:
        game = self.env.layout.describe(self._pickles)
        # A game is of use without a state, and so with a state space that cannot travel.
        with contextlib.suppress(AttributeError, TypeError):
            game["state_space"] = describe_agent_space(self.env.game.state_space, self._pickles)
        return super().describe() | {"game": game}
