"""Runs the envs of TRL's trainers on farms. It does not import TRL. See docs/trainers.md."""

from envfarm.trl._factory import Factory, factory
from envfarm.trl._proxy import fault
from envfarm.trl._remote import RolloutLost

__all__ = ["Factory", "RolloutLost", "factory", "fault"]
