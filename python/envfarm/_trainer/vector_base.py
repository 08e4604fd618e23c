"""What the Gymnasium and SB3 vector envs share: a batch, its spaces, and perhaps a farmer."""

import contextlib
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium

from envfarm import _client
from envfarm._trainer import factories, inline, private_farm
from envfarm._trainer.env import space_of
from envfarm._trainer.farmer import Farmer, is_local
from envfarm._trainer.notices import casts
from envfarm._trainer.options import (
    ACQUIRE_TIMEOUT,
    FOREVER,
    Request,
    VectorOptions,
    as_text,
    check_names,
    packed_kwargs,
    seconds,
)
from envfarm._trainer.project.shipper import attach
from envfarm._trainer.ship_code import ShippedCode
from envfarm.errors import FarmTimeout, UsageError


class NamedEnvs(NamedTuple):
    """Envs that farms make from a name."""

    env: str
    number: int
    kwargs: Mapping[str, Any] | None
    rows: int = 0
    """Of each, if they are shards."""


Source = NamedEnvs | Iterable[Callable[[], Any]]


def _check_start_method(method: str | None, source: Source, options: VectorOptions) -> None:
    if method not in (None, "fork", "forkserver", "spawn", "inherit", "inline"):
        raise UsageError(
            f"the start method {method!r} is not fork, forkserver, spawn, inherit or inline"
        )
    if method in ("inherit", "inline") and options.get("farms") is not None:
        raise UsageError(f'"{method}" keeps the envs with the trainer, so leave out `farms`')
    if method in ("inherit", "inline") and isinstance(source, NamedEnvs):
        raise UsageError(f'"{method}" is for Python envs, and {source.env} is a C env')


class VectorBase:
    """The leases of one vector env."""

    def __init__(
        self,
        source: Source,
        front: int,
        autoreset: str,
        options: VectorOptions,
        start_method: str | None,
    ) -> None:
        check_names(options, VectorOptions.__annotations__)
        _check_start_method(start_method, source, options)
        settings: dict[str, Any] = {**options, "autoreset": autoreset}
        farms, key_file = settings.pop("farms", None), settings.pop("key_file", None)
        if key_file is not None and farms is None:
            raise UsageError("key_file needs farms: without them, the envs run on a private farm")
        ship, show_output = settings.pop("ship", None), settings.pop("show_output", False)
        timeout = seconds(settings.pop("acquire_timeout", ACQUIRE_TIMEOUT))
        if front == _client.FRONT_SHARDS:
            settings["vector_env"] = source.rows if isinstance(source, NamedEnvs) else True
        text = as_text(settings)

        if isinstance(source, NamedEnvs):
            code, codes = ShippedCode((), []), None
            env, count, kwargs = source.env, source.number, packed_kwargs(source.kwargs)
        elif is_local(farms):
            env, code = factories.to_local_code(source)
            codes, count, kwargs = code.codes, len(code.codes), b""
        else:
            code = factories.to_code(source, start_method, farms is None, options)
            codes = code.codes
            env, count, kwargs = _client.CODE_ENV_NAME, len(codes), b""
        if count < 1:
            raise UsageError(f"a vector env needs at least one env, not {count}")
        self.count = count
        self._same_spaces = codes is None
        request = Request(env, count, timeout, front, text, kwargs, codes)
        if shared := code.shared_data:
            request = request._replace(shared_data_name=shared.name, shared_data_fd=shared.fileno())

        self._own_farmer: _client.Farmer | None = None
        shipper = self._output = None
        with contextlib.closing(code):
            if isinstance(farms, Farmer):
                if key_file is not None:
                    raise UsageError("with farms=Farmer(...), give key_file to the Farmer")
                if show_output and farms._shipper and not farms._output:
                    raise UsageError("with farms=Farmer(...), give show_output to the Farmer")
                farmer, shipper = farms._farmer, farms._shipper
            elif start_method == "inline":
                farmer = self._own_farmer = inline.open_farmer(code.inherited, settings)
            elif farms is None:
                private_farm.check_numbers(settings)
                spawn = start_method == "spawn"
                farmer = self._own_farmer = private_farm.open_farm(request, code, spawn)
            else:
                listed = Farmer(farms, key_file=key_file, show_output=show_output)
                farmer = self._own_farmer = listed._farmer
                shipper, self._output = listed._shipper, listed._output
            try:
                request, self.fetch = attach(shipper, request, code, ship)
                self.batch = farmer.lease(request)
            except BaseException:
                self._close_farmer(abort=True)
                raise

    def descriptions(self) -> list[dict[str, Any]]:
        """Each env's, or only the first one's if all are made from one name."""
        count = 1 if self._same_spaces else self.count
        return [self.batch.description(index) for index in range(count)]

    def spaces(self, role: str) -> list[gymnasium.Space[Any]]:
        """Each env's "observation" or "action" space."""
        first, *others = map(_unless_game, self.descriptions())
        spaces = [space_of(first, role)] * self.count
        for index, description in enumerate(others, 1):
            if _form_of(description, role) != _form_of(first, role):
                spaces[index] = space_of(description, role)
        return spaces

    def stack_as(self, space: gymnasium.Space[Any]) -> None:
        """Have observations batched by this space, if the extension knows no layout for them."""
        self.batch.stack_with(casts.Stacker(space))

    def farms(self) -> tuple[str, ...]:
        return tuple(self.batch.farm(index) for index in range(self.count))

    def call(self, requests: list[list[Any]], envs: list[int] | None = None) -> list[Any]:
        """Run a request of [verb, name, args, kwargs] on each of `envs`, or on all."""
        self.batch.start_call(envs, requests)
        try:
            return self.batch.wait_call(FOREVER)
        except BaseException:
            self.batch.results_lost = True
            raise

    def close(self, timeout: float | None = None, terminate: bool = False) -> None:
        """Give a pending call `timeout` seconds, then release. `terminate` waits for no env."""
        try:
            if timeout is not None and not terminate:
                self.batch.settle(seconds(timeout))
        except FarmTimeout:
            terminate = True
        finally:
            if terminate:
                self._close_farmer(abort=True)
            self.batch.close()
            self._close_farmer(abort=False)

    def _close_farmer(self, abort: bool) -> None:
        if self._own_farmer is not None:
            self._own_farmer.close(abort)
        if self._output:
            self._output.close()


def _form_of(description: Mapping[str, Any], role: str) -> bytes:
    """Comparing these costs far less than rebuilding two spaces and comparing those."""
    return _client.pack([description[f"{role}_space"], description.get(f"{role}_generators")], True)


def _unless_game(description: dict[str, Any]) -> dict[str, Any]:
    if game := description.get("game"):
        kind = "AEC" if game["kind"] == "aec" else "Parallel"
        raise UsageError(
            f"{description['identity']} is a PettingZoo game, with several agents: "
            f"use envfarm.pettingzoo.Farm{kind}VectorEnv"
        )
    return description


def common_space(spaces: Sequence[gymnasium.Space[Any]], role: str) -> gymnasium.Space[Any]:
    """The space that all envs have, or a RuntimeError as Gymnasium raises it."""
    check_spaces(spaces, spaces[0], operator.eq, f"the {role} spaces differ")
    return spaces[0]


def check_spaces(
    spaces: Sequence[gymnasium.Space[Any]],
    wanted: gymnasium.Space[Any],
    matches: Callable[[Any, Any], bool],
    problem: str,
) -> None:
    for index, space in enumerate(spaces):
        if space is not wanted and not matches(space, wanted):
            raise RuntimeError(f"{problem}: env {index} has {space}, which is unlike {wanted}")
