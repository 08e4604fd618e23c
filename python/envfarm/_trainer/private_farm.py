"""Starts the farm of a vector env that was given none."""

import json
import numbers
import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from envfarm import _client
from envfarm._programs import program_path
from envfarm._trainer.options import log_level

_FARM_DEADLINE = 300.0  # A farm's default. A holder may ask only for less than its farm allows.


def is_native(env: str) -> bool:
    """Whether a name is that of a built-in env or a C plug-in."""
    return env in ("cartpole", "pendulum") or env.endswith(".so")


def _number(options: Mapping[str, Any], name: str) -> float:
    value = options.get(name) or 0
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    return float(value)


def open_farm(
    env: str, modules: Iterable[str], count: int, options: Mapping[str, Any], spawn: bool
) -> _client.Farmer:
    """A farm with room for `count` envs and their spares. Its templates import `modules`."""
    capacity = count + int(max(_number(options, "spares"), 0))
    words = ["--capacity", str(capacity), "--python", sys.executable, "--log-level", "warning"]
    words += ["--allow-code"] if env == _client.CODE_ENV_NAME else ["--env", env]
    if spawn:
        words += ["--start-method", "exec"]
    for module in modules:
        words += ["--preload", module]
    for stage in "construct", "reset", "step":
        deadline = _number(options, f"{stage}_timeout")
        if deadline > _FARM_DEADLINE:
            words += [f"--{stage}-timeout", str(deadline)]

    search_path = json.dumps([entry for entry in sys.path if isinstance(entry, str)])
    environment = {**os.environ, "ENVFARM_SYS_PATH": search_path}
    return _client.open_private(
        os.fsencode(program_path("farm")),
        tuple(map(os.fsencode, words)),
        tuple(os.fsencode(f"{name}={value}") for name, value in environment.items()),
        log_level(),
    )
