"""The host of OpenEnv's environments. Nothing here imports OpenEnv before the env's code has."""

import contextlib
import sys

from envfarm._worker.objects.event_loop import EventLoop
from envfarm._worker.objects.hosted_object import HostedObject

_INTERFACES = "openenv.core.env_server.interfaces"


def is_environment(env: object) -> bool:
    interfaces = sys.modules.get(_INTERFACES)
    return interfaces is not None and isinstance(env, interfaces.Environment)


def host(env: object, loop: EventLoop, pickles: bool) -> HostedObject:
    from envfarm._worker.objects.openenv.hosted import HostedEnvironment

    return HostedEnvironment(env, loop, pickles)


def prepare_template() -> None:
    """Does once what each worker would otherwise do at its first use of OpenEnv."""
    if _INTERFACES in sys.modules:
        with contextlib.suppress(Exception):  # It only saves time, so it must stop no farm.
            from envfarm._worker.objects.openenv.hosted import warm_up

            warm_up()
