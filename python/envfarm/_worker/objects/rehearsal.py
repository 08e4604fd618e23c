"""Runs the host's own code in a template, so that its workers share the result.

Python writes to a function and to its caches in the first few calls. Each worker would otherwise
copy those pages, which are a tenth of the memory that a small env takes.
"""

from typing import Any

import gymnasium
from gymnasium import wrappers

from envfarm import _host
from envfarm._worker.hosted_env import HostedEnv
from envfarm._worker.objects.event_loop import EventLoop
from envfarm._worker.objects.hosted_object import HostedObject

_CALLS_TO_SPECIALISE = 10


class _StandIn:
    def reset(self) -> object:
        return "", {}

    def step(self, action: object) -> object:
        return "", 0.0, False, False, {}


class _GymnasiumStandIn(gymnasium.Env[Any, Any]):
    observation_space = action_space = gymnasium.spaces.Discrete(1)

    def reset(self, **arguments: Any) -> tuple[int, dict[str, Any]]:
        self.steps = 0
        return 0, {}


def study_usual_wrappers() -> None:
    """A start record reads the code of an env's classes once, and most envs have these."""
    core = _GymnasiumStandIn()
    env = wrappers.TimeLimit(wrappers.OrderEnforcing(wrappers.PassiveEnvChecker(core)), 1)
    hosted = HostedEnv(env, [], pickles=False)
    _host.pack(hosted.describe())
    hosted.save()
    core.reset()
    hosted.save()


def rehearse() -> None:
    """It runs none of the source's code."""
    study_usual_wrappers()
    for _ in range(_CALLS_TO_SPECIALISE):
        hosted = HostedObject(_StandIn(), EventLoop(), pickles=False)
        _host.pack(hosted.describe())
        hosted.save()
        hosted.reset(None, {"args": [], "kwargs": {}})
        hosted.step(["step", [0], {}])
