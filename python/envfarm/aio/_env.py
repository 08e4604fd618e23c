"""The asyncio handle of one env. The blocking handle makes its requests and reads its results."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self, TypeVar

from envfarm._trainer import exceptions
from envfarm._trainer.handles.lease_plan import Handle
from envfarm._trainer.handles.object_env import FarmObject
from envfarm._trainer.project.fetch import Location
from envfarm._trainer.state.snapshots import Snapshot
from envfarm.aio._lease import Lease, collect
from envfarm.errors import UsageError

_T = TypeVar("_T")

# What the blocking handles know without asking the farm. Only a plain object's has `done`.
_ATTRIBUTES = (
    *("observation_space", "action_space", "reward_space"),
    *("metadata", "render_mode", "spec", "done"),
    *("agents", "possible_agents", "num_agents", "max_num_agents"),
    *("observation_spaces", "action_spaces", "state_space"),
    *("agent_selection", "agent_iter", "rewards", "terminations", "truncations", "infos"),
)


class Env:
    """An env on a farm, from `aio.Farmer.acquire`. It belongs to one task at a time.

    Its methods are those of the blocking handle, awaited. A call that is cancelled goes on
    running, and stays pending: `result` gets its outcome, and `reset`, `restore` and `close`
    drop it.

    Its slot is given back by `close`, on leaving `async with`, and when it is collected.
    """

    def __init__(self, handle: Handle, lease: Lease) -> None:
        self._handle = handle
        self._lease = lease
        self._finish: Callable[[], Any] | None = None

    def __getattr__(self, name: str) -> Any:
        if name not in _ATTRIBUTES or not hasattr(self._handle, name):
            raise AttributeError(
                f"this handle has no attribute {name!r}: reach the env's own with `call`, "
                "`get_attr` or `set_attr`"
            )
        return getattr(self._handle, name)

    @property
    def farm(self) -> str:
        """The farm that holds the env, as "host:port"."""
        return self._handle.farm

    @property
    def fault_counts(self) -> dict[str, int]:
        """The "faults", "replays", "fallbacks" and "moves" so far."""
        return self._handle.fault_counts

    @property
    def pending(self) -> bool:
        """Whether a call has been sent whose outcome has not been returned or dropped."""
        return bool(self._lease.batch.pending)

    async def reset(self, /, *args: Any, **kwargs: Any) -> Any:
        """Start an episode. A call that was cancelled is waited for and dropped."""
        await self._drop_pending()
        return await self._complete(self._handle._begin_reset(*args, **kwargs))

    async def step(self, /, *args: Any, **kwargs: Any) -> Any:
        """Take one action. It runs at most once, even across a broken connection."""
        self._check_idle("step")
        return await self._complete(self._handle._begin_step(*args, **kwargs))

    async def render(self) -> Any:
        """Render on the farm, and return the frame."""
        if isinstance(self._handle, FarmObject):
            return await self.call("render")
        self._check_idle("render")
        return await self._complete(self._handle._begin_render())

    async def call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Call a method of the env or one of its wrappers, or read it if it is not callable."""
        self._check_idle("call")
        return await self._complete(self._handle._begin_call(name, *args, **kwargs))

    async def state(self) -> Any:
        """A game's global state."""
        return await self._ask_game("state")

    async def observe(self, agent: Any) -> Any:
        """What an agent of an AEC game sees."""
        return await self._ask_game("observe", agent)

    async def last(self) -> Any:
        """The observation, reward, flags and info of the acting agent of an AEC game."""
        return await self._ask_game("last")

    async def _ask_game(self, name: str, *args: Any) -> Any:
        begin = getattr(self._handle, f"_begin_{name}", None)
        if begin is None:
            raise UsageError(f"this kind of env has no {name}(): reach the env's own with `call`")
        self._check_idle(f"call {name}")
        return await self._complete(begin(*args))

    async def get_attr(self, name: str) -> Any:
        """Return a copy of an attribute of the env or one of its wrappers."""
        self._check_idle("get an attribute")
        return await self._complete(self._handle._begin_get_attr(name))

    async def set_attr(self, name: str, value: Any) -> None:
        """Set an attribute, as `set_wrapper_attr` does on the farm."""
        self._check_idle("set an attribute")
        await self._complete(self._handle._begin_set_attr(name, value))

    async def snapshot(self) -> Snapshot:
        """Save where the env is now. It needs the option `snapshots=True`."""
        self._check_idle("take a snapshot")
        return self._handle.snapshot()

    async def restore(self, snapshot: Snapshot, *, seed: int | None = None) -> Any:
        """Go to where a snapshot was taken. A call that was cancelled is waited for and dropped."""
        await self._drop_pending()
        return await self._complete(self._handle._begin_restore(snapshot, seed=seed))

    async def fetch(self, path: Location, to: Location | None = None) -> list[Path]:
        """Bring home the files that envs have written. If cancelled, it still finishes."""
        return await asyncio.to_thread(self._handle.fetch, path, to)

    async def clone(self, count: int, *, timeout: float | None = 0) -> list["Env"]:
        """Lease `count` envs that are where this one is. If it is cancelled, none is leased."""
        self._check_idle("clone")
        lease = self._lease
        finish: Callable[[], list[Any]] = self._handle._begin_clone(count, timeout=timeout)
        try:
            handles = await self._complete(finish)
        finally:
            if self._finish is finish:  # Another task may have begun a call since the cancel.
                self._drop_clone()
        return [Env(each, Lease(each._batch, lease.farmer, lease.leases)) for each in handles]

    async def result(self) -> Any:
        """Wait again for the call that was cancelled, and return or raise what it would have."""
        self._check_free()
        if not self.pending or not self._finish:
            raise UsageError("no call is pending: none was cancelled after it had been sent")
        return await self._complete(self._finish)

    async def close(self) -> None:
        """Give the slot back, and end any call. It never waits, so it cannot be cancelled."""
        self._lease.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _drop_clone(self) -> None:
        if self._lease.batch.pending == "clone":
            self._lease.batch.drain()

    def _check_free(self) -> None:
        """A task that was cancelled in a clone may not have run since, to give the clones up."""
        self._lease.check_free()
        self._drop_clone()

    def _check_idle(self, attempt: str) -> None:
        self._check_free()
        if pending := self._lease.batch.pending:
            raise exceptions.AlreadyPending(
                f"cannot {attempt} while a cancelled {pending} is pending: "
                "await `result()` for its outcome, or `reset` to drop it",
                pending,
            )

    async def _drop_pending(self) -> None:
        self._check_free()
        if self.pending:
            await self._lease.ready()
            self._lease.batch.drain()

    async def _complete(self, finish: Callable[[], _T]) -> _T:
        """No await follows the collect, so a cancellation cannot cost a result."""
        self._finish = finish
        await self._lease.ready()
        return collect(finish)
