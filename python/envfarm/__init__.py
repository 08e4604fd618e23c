"""Reinforcement-learning environments, leased from farms and stepped in batches."""

from envfarm.errors import (
    AccessDenied,
    ConfigError,
    EnvError,
    EnvFault,
    FarmError,
    FarmTimeout,
    LeaseEnded,
    Unavailable,
    UsageError,
)

__all__ = [
    "AccessDenied",
    "ConfigError",
    "EnvError",
    "EnvFault",
    "FarmError",
    "FarmTimeout",
    "LeaseEnded",
    "Unavailable",
    "UsageError",
]
