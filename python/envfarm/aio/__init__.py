"""Single envs for asyncio, with no thread or socket for each. See docs/asyncio.md."""

from envfarm.aio._env import Env
from envfarm.aio._farmer import Farmer

__all__ = ["Env", "Farmer"]
