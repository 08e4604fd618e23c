"""The thread in which a farmer does what could stall the loop: opening, pickling and closing."""

import asyncio
import os
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

_T = TypeVar("_T")


async def result_of(job: Future[_T]) -> _T:
    """A job's result. Cancelling the wait does not stop the job."""
    return job.result() if job.done() else await asyncio.wrap_future(job)


class HelperThread:
    """Runs jobs in order. It is not the loop's executor, which the program may keep busy."""

    def __init__(self) -> None:
        self._process = os.getpid()
        self._executor = ThreadPoolExecutor(1, "envfarm-aio")
        self._unstarted: dict[Hashable, Future[Any]] = {}

    def run(self, function: Callable[[], _T], key: Hashable = None) -> Future[_T]:
        """Run `function`, unless a job with this key has yet to start and so can stand for it."""
        if key is not None and (shared := self._unstarted.get(key)):
            return shared
        job: Future[_T] = Future()
        job.set_running_or_notify_cancel()  # From now on no waiter can cancel it.
        self._unstarted[key] = job
        if os.getpid() == self._process:
            self._executor.submit(self._perform, function, key, job)
        else:  # A forked child has no such thread.
            self._perform(function, key, job)
        return job

    def stop(self) -> None:
        """Let the thread end after the jobs that it has."""
        self._executor.shutdown(wait=False)

    def _perform(self, function: Callable[[], _T], key: Hashable, job: Future[_T]) -> None:
        self._unstarted.pop(key, None)
        try:
            job.set_result(function())
        except BaseException as error:
            job.set_exception(error)
