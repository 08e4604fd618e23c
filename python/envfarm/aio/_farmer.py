"""The asyncio farmer."""

import asyncio
import contextlib
import functools
import threading
import weakref
from collections.abc import Callable, Coroutine, Generator, Hashable, Mapping
from concurrent.futures import Future
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

from envfarm._trainer.farmer import Farmer as BlockingFarmer
from envfarm._trainer.handles.lease_plan import EnvSource, LeasePlan, is_named, plan_lease
from envfarm._trainer.options import ACQUIRE_TIMEOUT, FarmList, SingleOptions
from envfarm.aio._env import Env
from envfarm.aio._helper_thread import HelperThread, result_of
from envfarm.aio._lease import Lease, Leases, collect
from envfarm.errors import FarmsFull

_P = ParamSpec("_P")
_T = TypeVar("_T")


class Acquiring(Coroutine[Any, Any, Env]):
    """What `acquire` returns: a coroutine that `async with` takes too, to close the env after."""

    def __init__(self, coroutine: Coroutine[Any, Any, Env]) -> None:
        self._coroutine = coroutine

    def __await__(self) -> Generator[Any, None, Env]:
        return self._coroutine.__await__()

    def send(self, value: Any, /) -> Any:
        return self._coroutine.send(value)

    def throw(self, *exception: Any) -> Any:
        return self._coroutine.throw(*exception)

    def close(self) -> None:
        self._coroutine.close()

    async def __aenter__(self) -> Env:
        self._env = await self._coroutine
        return self._env

    async def __aexit__(self, *_: object) -> None:
        await self._env.close()


class _SharedPlan:
    """A plan that several acquires may use. It is closed when the last has let go of it."""

    def __init__(self, *arguments: Any) -> None:
        self.plan = plan_lease(*arguments)
        weakref.finalize(self, self.plan.close)


def _identity(value: object) -> Hashable:
    """Equal only for arguments that are sure to give the same plan, as long as both are alive."""
    if type(value) in (str, int, bool, type(None)):
        return type(value), value
    if type(value) is dict:
        return tuple((_identity(name), _identity(item)) for name, item in value.items())
    return id(value)


def _close_opened(opening: Future[BlockingFarmer]) -> None:
    if not opening.exception():
        opening.result().close()


def _close_in_a_thread(opening: Future[BlockingFarmer]) -> None:
    """The collector calls this wherever it runs, so it must not take an executor's locks."""
    with contextlib.suppress(RuntimeError):  # The interpreter is exiting, and closes all farmers.
        threading.Thread(target=_close_opened, args=[opening], name="envfarm-close").start()


def _in_a_thread(
    method: Callable[Concatenate[BlockingFarmer, _P], _T],
) -> Callable[Concatenate["Farmer", _P], Coroutine[Any, Any, _T]]:
    @functools.wraps(method)
    async def call(self: "Farmer", /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        return await asyncio.to_thread(method, await self._opened(), *args, **kwargs)

    return call


class Farmer:
    """Leases envs to the tasks of an event loop. It takes the arguments of `envfarm.Farmer`.

    It opens in the background, so a wrong list or key is raised by `async with`, or else by the
    first call. `farms` may also be an `envfarm.Farmer`, which is then shared, and left open.
    """

    def __init__(self, farms: FarmList | BlockingFarmer | None = None, **options: Any) -> None:
        if not isinstance(farms, BlockingFarmer):
            self._open(functools.partial(BlockingFarmer, farms, **options), owns=True)
        elif options:
            raise TypeError(f"{', '.join(options)} cannot be given with a farmer that is open")
        else:
            self._open(lambda: farms, owns=False)

    @classmethod
    def local(cls, capacity: int | None = None, **options: Any) -> Self:
        """Start a private farm in the background, with the arguments of `envfarm.Farmer.local`."""
        farmer = cls.__new__(cls)
        farmer._open(functools.partial(BlockingFarmer.local, capacity, **options), owns=True)
        return farmer

    def _open(self, open_blocking: Callable[[], BlockingFarmer], owns: bool) -> None:
        self._thread = HelperThread()
        self._leases = Leases()
        self._opening = self._thread.run(open_blocking)
        self._closing: Future[None] | None = None
        self._finalizer = weakref.finalize(self._leases, _close_in_a_thread, self._opening)
        self._finalizer.atexit = False
        if not owns:
            self._finalizer.detach()

    async def _opened(self) -> BlockingFarmer:
        blocking = await result_of(self._opening)
        self._leases.check_open()
        return blocking

    def acquire(
        self,
        env: EnvSource,
        timeout: float | None = ACQUIRE_TIMEOUT,
        **options: Unpack[SingleOptions],
    ) -> Acquiring:
        """Lease a slot and build `env` in it, as `envfarm.Farmer.acquire` does.

        Await the result, or use it in `async with`. If that is cancelled, no slot is kept.
        """
        return Acquiring(self._acquire(env, timeout, options))

    async def try_acquire(self, env: EnvSource, **options: Unpack[SingleOptions]) -> Env | None:
        """Ask each farm once. None if they are full; other failures raise."""
        try:
            return await self._acquire(env, 0, options)
        except FarmsFull:
            return None

    async def _acquire(
        self, env: EnvSource, timeout: float | None, options: Mapping[str, Any]
    ) -> Env:
        plan, lease = await self._begin(env, timeout, options)
        try:
            await lease.ready()
            collect(lease.batch.wait_open)
            return Env(plan.handle(lease.batch), lease)
        except BaseException:
            lease.close()
            raise

    async def _begin(
        self, env: EnvSource, timeout: float | None, options: Mapping[str, Any]
    ) -> tuple[LeasePlan, Lease]:
        """Acquires that wait for a pickle at the same time share it. None gets an older one."""
        blocking = await self._opened()
        arguments = env, timeout, options, blocking._shipper
        if is_named(env, blocking._is_local):
            plan = plan_lease(*arguments)
        else:
            key = _identity(env), timeout, _identity(options)
            job = self._thread.run(functools.partial(_SharedPlan, *arguments), key)
            plan = (await result_of(job)).plan
            self._leases.check_open()
        batch = blocking._farmer.begin_lease(plan.request)
        return plan, Lease(batch, blocking._farmer, self._leases)

    reload = _in_a_thread(BlockingFarmer.reload)
    status = _in_a_thread(BlockingFarmer.status)
    leases = _in_a_thread(BlockingFarmer.leases)
    logs = _in_a_thread(BlockingFarmer.logs)
    errors = _in_a_thread(BlockingFarmer.errors)
    trace = _in_a_thread(BlockingFarmer.trace)
    check = _in_a_thread(BlockingFarmer.check)
    drain = _in_a_thread(BlockingFarmer.drain)
    restart = _in_a_thread(BlockingFarmer.restart)

    async def close(self) -> None:
        """Give back every slot, and wait for a local farm to end. If cancelled, it still closes."""
        await result_of(self._begin_closing())

    def _begin_closing(self) -> Future[None]:
        if not self._closing:
            owns = self._finalizer.detach()
            self._leases.close()
            self._closing = self._thread.run(lambda: _close_opened(self._opening) if owns else None)
            self._thread.stop()
        return self._closing

    async def __aenter__(self) -> Self:
        try:
            await self._opened()
        except BaseException:
            self._begin_closing()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
