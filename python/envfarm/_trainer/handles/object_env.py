"""One leased env that is a plain object. `_worker/objects/hosted_object.py` is the other end."""

import copy
import functools
from collections.abc import Callable
from typing import Any, Self

from envfarm import _client
from envfarm._trainer.handles import clones
from envfarm._trainer.handles.handle import Finish, Handle
from envfarm._trainer.state import snapshots
from envfarm.errors import EnvFault, UsageError


def _episode_lost(cause: str) -> EnvFault:
    fault = EnvFault(f"the episode is lost, and `reset` starts another: {cause}")
    fault.status = "fault"
    return fault


class FarmObject(Handle):
    """An env without spaces, from `Farmer.acquire`. It belongs to one thread at a time.

    Arguments and results pass as they are. Its slot is given back by `close`, on leaving `with`,
    and when it is collected.
    """

    def __init__(self, batch: _client.Batch, pickles: bool) -> None:
        self._batch = batch
        self._pickles = pickles
        self._done: bool | None = None
        self._fallbacks = 0  # How many replays had failed when this episode began.

    @property
    def done(self) -> bool | None:
        """Whether the last step ended its episode. None if its result does not show that."""
        return self._done

    def reset(self, /, *args: Any, **kwargs: Any) -> Any:
        """Call the env's `reset`. A call that was interrupted is waited for and dropped."""
        self._batch.drain()
        return self._begin_reset(*args, **kwargs)()

    def step(self, /, *args: Any, **kwargs: Any) -> Any:
        """Call the env's `step`. It runs at most once, even across a broken connection."""
        return self._begin_step(*args, **kwargs)()

    def _begin_reset(self, /, *args: Any, **kwargs: Any) -> Finish:
        self._batch.start_reset(None, [[None, {"args": list(args), "kwargs": kwargs}]])
        return self._finish_reset

    def _begin_step(self, /, *args: Any, **kwargs: Any) -> Finish:
        self._batch.start_step((["step", list(args), kwargs],))
        return functools.partial(self._result_from, self._batch.wait_step)

    def _begin_call(self, name: str, /, *args: Any, **kwargs: Any) -> Finish:
        if not isinstance(name, str):
            raise TypeError(f"call takes the name of a method, not {name!r}")
        if name == "step":
            raise UsageError("step cannot be reached through call: use step itself")
        self._batch.start_step(([name, list(args), kwargs],))
        return functools.partial(self._result_from, self._batch.wait_step)

    def _begin_restore(self, snapshot: snapshots.Snapshot, *, seed: int | None = None) -> Finish:
        snapshots.start_restore(self._batch, [0], [snapshot], seed)
        return self._finish_reset

    def _begin_clone(self, count: int, *, timeout: float | None) -> Callable[[], list[Self]]:
        model = copy.copy(self)
        model._fallbacks -= self.fault_counts["fallbacks"]  # A clone's counts start from 0.
        return clones.begin(model, self._batch, count, timeout)

    def _result_from(self, wait: Callable[[float], Any]) -> Any:
        info = self._wait(wait)[-1]
        if "fault" in info:  # The farmer has truncated the episode, which no result can show.
            raise _episode_lost(info["fault"])
        self._done = info["done"]
        return _client.unpack(info["result"], self._pickles)

    def _finish_reset(self) -> Any:
        result = self._result_from(self._batch.wait_reset)
        self._fallbacks = self.fault_counts["fallbacks"]
        return result

    def _finish_request(self) -> Any:
        try:
            return super()._finish_request()
        except UsageError:
            # The farmer would reset a replacement for this call, but only we know the arguments.
            if self.fault_counts["fallbacks"] > self._fallbacks:
                raise _episode_lost("it could not be replayed after a fault") from None
            raise
