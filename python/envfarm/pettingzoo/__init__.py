"""PettingZoo games on farms, alone or many at once. See docs/games.md."""

from envfarm._trainer.handles.game_env import FarmAECEnv, FarmParallelEnv
from envfarm.pettingzoo._vector import FarmAECVectorEnv, FarmParallelVectorEnv

__all__ = ["FarmAECEnv", "FarmAECVectorEnv", "FarmParallelEnv", "FarmParallelVectorEnv"]
