"""Decides which project goes with a farmer's requests."""

import functools
import os
import threading
from collections.abc import Callable, Hashable

from envfarm import _client
from envfarm._trainer.options import Request, Ship
from envfarm._trainer.project import fetch, gather, modules
from envfarm._trainer.ship_code import ShippedCode
from envfarm.errors import UsageError


class Shipper:
    """For a farmer with listed farms. `reopen` makes another, to fetch with once it is closed."""

    def __init__(self, farmer: _client.Farmer, reopen: Callable[[], _client.Farmer]) -> None:
        self._farmer = farmer
        self._reopen = reopen
        self._lock = threading.Lock()
        self._for_handles: dict[Hashable, gather.Project] = {}
        self._is_own = functools.lru_cache(4096)(lambda name: bool(modules.locate_own(name)))

    def attach(
        self, request: Request, code: ShippedCode, ship: Ship
    ) -> tuple[Request, fetch.Fetch]:
        """The request with its project, and the way to fetch what its envs will write."""
        named = gather.read_names(ship)
        if code.needs is None and named and named.paths:
            raise UsageError(
                f"ship is for factories, and {request.env} is made by the farms from their own "
                f"files: pass a function, such as lambda: gymnasium.make({request.env!r})"
            )
        if code.needs is None or named is None:
            return request, fetch.from_nowhere
        if request.front != _client.FRONT_SINGLE:
            project = gather.gather(named, code.needs, code.modules)
        else:
            # Reading a project and starting its template would take longer than many an episode.
            own = frozenset(filter(self._is_own, code.needs.modules))
            key = os.getcwd(), named, own, gather.files_beside_scripts(code.needs)
            with self._lock:
                if key not in self._for_handles:
                    self._for_handles[key] = gather.gather(named, code.needs, code.modules)
                project = self._for_handles[key]
        fetcher = fetch.from_farms(project, self._farmer, self._reopen)
        return request._replace(project=project.content), fetcher


def attach(
    shipper: Shipper | None, request: Request, code: ShippedCode, ship: Ship
) -> tuple[Request, fetch.Fetch]:
    """There is no shipper for envs on this host, which see the trainer's own files."""
    if shipper:
        return shipper.attach(request, code, ship)
    gather.read_names(ship)  # A wrong name should not wait for the day that `farms` is added.
    return request, fetch.from_this_host()
