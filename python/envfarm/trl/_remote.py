"""One env of a trainer: its lease, and what becomes of a failure that is not the env's own."""

import asyncio
import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn

from envfarm._trainer.handles.object_env import FarmObject
from envfarm.errors import EnvFault, FarmError, raised_by_env

_log = logging.getLogger("envfarm")

Request = Callable[[FarmObject], Callable[[], Any]]
"""Sends a call, and gives the function that waits for its result."""


class RolloutLost(BaseException):
    """A rollout's env is gone, through no mistake of the model's.

    It is no `Exception`, because TRL shows each of those to the model and trains on the result.
    """


class Remote:
    """Calls from several threads take turns. After a loss, only `reset` leases another env."""

    def __init__(self, name: str, acquire: Callable[[], FarmObject], stops: bool) -> None:
        self.fault: Exception | None = None
        self._name = name
        self._acquire = acquire
        self._stops = stops
        self._is_unreported = False
        self._turn = threading.RLock()
        # With a shared pool, a few slow tools would hold up every other rollout.
        self._thread = ThreadPoolExecutor(1, "envfarm-trl")
        self._env = acquire()

    def run(self, request: Request) -> Any:
        with self._turn:
            if not self.fault:
                finish = None
                try:
                    finish = request(self._env)
                    return finish()
                except Exception as error:
                    # Arguments that cannot travel are the caller's mistake, and the env is intact.
                    is_unsent = finish is None and not isinstance(error, FarmError)
                    if is_unsent or raised_by_env(error):
                        raise
                    self._lose(error)
            self._report()

    def reset(self, request: Request) -> Any:
        with self._turn:
            if self._is_unreported:
                self._report()
            if not self.fault:
                try:
                    return self.run(request)
                except EnvFault:
                    if not self.fault:
                        raise
            self._env, self.fault = self._acquire(), None
            return self.run(request)

    def score(self, request: Request) -> Any:
        """A lost rollout's reward is None, which TRL takes to mean that it has none."""
        try:
            return self.run(request)
        except EnvFault:
            if not self.fault:
                raise
            return None

    async def in_thread(self, call: Callable[[], Any]) -> Any:
        try:
            return await asyncio.wrap_future(self._thread.submit(call))
        except RolloutLost:
            # GRPOTrainer takes even this for an async tool's result, so the next call repeats it.
            self._is_unreported = True
            raise

    def _lose(self, error: Exception) -> None:
        _log.warning("a rollout has lost its %s: %s", self._name, error)
        self.fault = error
        self._env.close()

    def _report(self) -> NoReturn:
        self._is_unreported = False
        message = f"the rollout has lost its {self._name}: {self.fault}"
        if not self._stops:
            raise EnvFault(message) from self.fault
        remedy = 'To train on, give envfarm.trl.factory on_fault="replay" or on_lost="skip"'
        raise RolloutLost(f"{message}. {remedy}") from self.fault
