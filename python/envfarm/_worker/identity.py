"""What an env says that it is, by which a snapshot of another env is told from its own.

Stored snapshots hold these values, so they must come out the same in later releases.
"""

import zlib
from typing import Any

from gymnasium.wrappers import TimeLimit

from envfarm import _host


def _name(layer: object) -> str:
    name = type(layer).__name__
    return f"{name}({layer._max_episode_steps})" if isinstance(layer, TimeLimit) else name


def identity(layers: list[Any]) -> str:
    """The env's class, then its wrappers'. Modules are left out, since `__main__` has two names."""
    return " in ".join(map(_name, reversed(layers)))


def arguments_hash(kwargs: dict[str, Any]) -> int:
    """A checksum of the plain keywords that `gymnasium.make` gave the env, or 0 for none."""
    decisive = sorted(pair for pair in kwargs.items() if pair[0] != "render_mode")
    return zlib.crc32(_host.pack(decisive)) if decisive else 0
