"""The Arcade Learning Environment's emulator, whose own generator outlives a reset."""

import sys
from typing import Any

from envfarm._worker.calls import InvalidRequest


class Emulator:
    def __init__(self, env: Any) -> None:
        self._env = env

    def save(self) -> bytes:
        # Before ale-py 0.12, serialize() decodes the bytes as text, and this gives them in a tuple.
        state = self._env.clone_state(include_rng=True).__getstate__()
        return bytes(state[0] if isinstance(state, tuple) else state)

    def restore(self, state: object) -> None:
        try:
            self._env.restore_state(sys.modules["ale_py"].ALEState(state))
        except Exception:
            raise InvalidRequest(
                "the start record holds no state of this game's emulator"
            ) from None

    def reseed(self) -> None:
        """Reloads the game, with a seed drawn from the env's generator."""
        self._env.seed_game(int(self._env.np_random.integers(1 << 32)))
        self._env.load_game()

    def reseed_in_place(self) -> None:
        """The same, but the game then goes on from where it was."""
        game = self._env.clone_state(include_rng=False)
        self.reseed()
        self._env.restore_state(game)


def emulator_of(env: object) -> Emulator | None:
    kind = getattr(sys.modules.get("ale_py.env"), "AtariEnv", None)
    return Emulator(env) if kind is not None and isinstance(env, kind) else None
