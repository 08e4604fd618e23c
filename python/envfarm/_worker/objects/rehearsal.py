"""Runs the host's own code in a template, so that its workers share the result.

Python writes to a function and to its caches in the first few calls. Each worker would otherwise
copy those pages, which are a tenth of the memory that a small env takes.
"""

from envfarm import _host
from envfarm._worker.objects.event_loop import EventLoop
from envfarm._worker.objects.hosted_object import HostedObject

_CALLS_TO_SPECIALISE = 10


class _StandIn:
    def reset(self) -> object:
        return "", {}

    def step(self, action: object) -> object:
        return "", 0.0, False, False, {}


def rehearse() -> None:
    """It runs none of the source's code."""
    for _ in range(_CALLS_TO_SPECIALISE):
        hosted = HostedObject(_StandIn(), EventLoop(), pickles=False)
        _host.pack(hosted.describe())
        hosted.save()
        hosted.reset(None, {"args": [], "kwargs": {}})
        hosted.step(["step", [0], {}])
