"""An env with all of OpenEnv's imports, which the other tests cut short."""

from __future__ import annotations

import os
import sys
from uuid import uuid4

from fastmcp import FastMCP
from openenv.core.env_server import MCPEnvironment, Observation, State

IMPORTED_BY = os.getpid()


class Inspector(MCPEnvironment):
    def __init__(self):
        self._modules_at_start = set(sys.modules)
        server = FastMCP("inspector")

        @server.tool
        def look() -> dict:
            return {
                "pid": os.getpid(),
                "imported_by": IMPORTED_BY,
                "has_gradio": bool(sys.modules.get("gradio")),
                "new_modules": sorted(set(sys.modules) - self._modules_at_start),
            }

        super().__init__(server)
        self._state = State(episode_id=str(uuid4()))

    def reset(self, seed=None, episode_id=None, **kwargs) -> Observation:
        return Observation()

    def _step_impl(self, action, timeout_s=None, **kwargs) -> Observation:
        raise NotImplementedError

    @property
    def state(self) -> State:
        return self._state
