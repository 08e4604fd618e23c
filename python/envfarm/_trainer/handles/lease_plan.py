"""Turns the arguments of `acquire` into a request, and its batch into a handle."""

import functools
import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from gymnasium.envs.registration import EnvSpec

from envfarm import _client, _shipped
from envfarm._trainer import factories
from envfarm._trainer.env import FarmEnv, local_spec
from envfarm._trainer.handles.object_env import FarmObject
from envfarm._trainer.options import (
    Request,
    SingleOptions,
    as_text,
    check_names,
    packed_kwargs,
    seconds,
)
from envfarm._trainer.project.fetch import Fetch
from envfarm._trainer.project.shipper import Shipper, attach
from envfarm._trainer.ship_code import ShippedCode
from envfarm.errors import UsageError

if TYPE_CHECKING:
    from envfarm._trainer.handles.game_env import FarmAECEnv, FarmParallelEnv

Handle: TypeAlias = "FarmEnv | FarmObject | FarmParallelEnv | FarmAECEnv"
EnvSource: TypeAlias = str | os.PathLike[str] | EnvSpec | Callable[..., Any]


class LeasePlan(NamedTuple):
    """Close it once the library has taken the request."""

    request: Request
    code: ShippedCode
    spec: EnvSpec | None
    fetch: Fetch
    checks_actions: bool = False
    """The caller has asked for that in so many words."""

    def handle(self, batch: _client.Batch) -> Handle:
        """The blocking handle of the batch that the request gave. It takes the batch over."""
        handle = self._wrap(batch)
        handle._fetch = self.fetch
        return handle

    def _wrap(self, batch: _client.Batch) -> FarmEnv | FarmObject:
        try:
            description = batch.description(0)
            if "game" in description:
                return _game_handle(batch, description, self.request.codes is not None)
            kind = description.get("object")
            if kind is None:
                return FarmEnv(batch, self.spec)
            if self.checks_actions:
                raise UsageError(f"check_actions needs an action space, and {kind} has none")
            return FarmObject(batch, pickles=self.request.codes is not None)
        except BaseException:
            batch.close()
            raise

    def close(self) -> None:
        self.code.close()


def _game_handle(batch: _client.Batch, description: dict[str, Any], pickles: bool) -> Handle:
    try:
        from envfarm._trainer.handles.game_env import FarmAECEnv, FarmParallelEnv
    except ModuleNotFoundError as error:
        error.add_note(f"{description['identity']} is a game: pip install 'envfarm[pettingzoo]'")
        raise
    return (FarmAECEnv if description["game"]["kind"] == "aec" else FarmParallelEnv)(batch, pickles)


def _factory(env: EnvSource, kwargs: dict[str, Any]) -> Callable[[], Any]:
    if isinstance(env, str | EnvSpec):
        return functools.partial(_shipped.make_wrapped, env, kwargs, [])
    if not callable(env):
        raise TypeError(
            f"acquire takes a name, or a function or class that makes an env, not {env!r}"
        )
    return functools.partial(env, **kwargs) if kwargs else env


def is_named(env: EnvSource, local: bool) -> bool:
    """Whether the farm is sent only a name, so that planning pickles nothing."""
    return isinstance(env, str | os.PathLike) and (not local or _client.is_native(os.fsencode(env)))


def plan_lease(
    env: EnvSource, timeout: float | None, options: Mapping[str, Any], shipper: Shipper | None
) -> LeasePlan:
    """A farmer from `Farmer.local` has no `shipper`. Nothing here waits for a farm."""
    check_names(options, SingleOptions.__annotations__)
    settings = dict(options)
    ship, local = settings.pop("ship", None), shipper is None
    kwargs = dict(settings.pop("env_kwargs", None) or {})
    env = os.fspath(env) if isinstance(env, os.PathLike) else env
    spec = local_spec(env, kwargs) if isinstance(env, str) else None
    checks_actions = bool(settings.get("check_actions"))
    request = Request(
        _client.CODE_ENV_NAME,
        1,
        seconds(timeout),
        _client.FRONT_SINGLE,
        as_text(settings),
        b"",
        None,
    )
    if isinstance(env, str) and is_named(env, local):
        named = request._replace(env=env, packed_kwargs=packed_kwargs(kwargs))
        code = ShippedCode((), [])
        named, fetch = attach(shipper, named, code, ship)
        return LeasePlan(named, code, spec, fetch, checks_actions)

    if local:
        name, code = factories.to_local_code([_factory(env, kwargs)])
    else:
        name, code = request.env, factories.to_code([_factory(env, kwargs)], None, False, {})
    request = request._replace(env=name, codes=code.codes)
    if shared := code.shared_data:
        request = request._replace(shared_data_name=shared.name, shared_data_fd=shared.fileno())
    try:
        request, fetch = attach(shipper, request, code, ship)
    except BaseException:
        code.close()
        raise
    return LeasePlan(
        request, code, env if isinstance(env, EnvSpec) else spec, fetch, checks_actions
    )
