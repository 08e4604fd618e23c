"""Chooses how factories reach their workers: in pickles, in a fork of the trainer, or inline."""

import sys
from collections.abc import Callable, Iterable
from typing import Any

from envfarm import _client
from envfarm._trainer import inherit, ship_code
from envfarm._trainer.options import VectorOptions
from envfarm.errors import UsageError

_IN_EVERY_WORKER = "builtins", "functools", "envfarm._shipped"


def _checked(factories: Iterable[Callable[[], Any]]) -> list[Callable[[], Any]]:
    if isinstance(factories, str) or not isinstance(factories, Iterable):
        raise TypeError(f"env_fns must be a list with a function for each env, not {factories!r}")
    listed = list(factories)
    for index, each in enumerate(listed):
        if not callable(each):
            raise TypeError(f"env_fns[{index}] must be a function that makes an env, not {each!r}")
    return listed


def to_local_code(factories: Iterable[Callable[[], Any]]) -> tuple[str, ship_code.ShippedCode]:
    """The name to ask a local farm for, and the code, which the caller closes.

    Factories that need the same modules share a name, and so a template that has imported them.
    """
    try:
        code = ship_code.ship(_checked(factories), ship_code.Terms(same_host=True, strict=True))
    except ship_code.Unshippable as reason:
        raise UsageError(f"{reason}. Make that object inside the factory.") from reason.__cause__
    modules = (name for name in code.modules if name not in _IN_EVERY_WORKER)
    return " ".join([_client.CODE_ENV_NAME, *modules]), code


def to_code(
    factories: Iterable[Callable[[], Any]],
    context: str | None,
    private: bool,
    options: VectorOptions,
) -> ship_code.ShippedCode:
    """The code for these factories. The caller closes it once the envs are leased."""
    factories = _checked(factories)
    has_spares = bool(options.get("spares"))
    if context == "inherit":
        if "torch" in sys.modules:  # Other trainers start sooner without the search's modules.
            from envfarm._trainer.lost_state.reach import Reach
            from envfarm._trainer.notices import threads

            threads.note_one_thread(Reach(factories), inherits=True)
        return inherit.by_index(factories, has_spares)
    if context == "inline":
        codes = tuple(b"%d" % index for index in inherit.indices_of(factories, has_spares))
        return ship_code.ShippedCode(codes, [], inherited=factories)
    from envfarm._trainer.lost_state import choice

    return choice.to_code(factories, context, private, options)
