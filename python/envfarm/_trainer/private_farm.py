"""Starts a private farm, for a vector env or a local farmer. libfarmer works out its flags."""

import numbers
import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from envfarm import _client, _trainer_settings
from envfarm._programs import program_path
from envfarm._trainer import inherit
from envfarm._trainer.options import Request, as_text, log_level
from envfarm._trainer.ship_code import ShippedCode

_REPEATED = ("allow_read", "allow_write", "allow_env")


def check_numbers(options: Mapping[str, Any]) -> None:
    """Refuse text for the options that size a private farm."""
    for name in "spares", "construct_timeout", "reset_timeout", "step_timeout":
        if not isinstance(value := options.get(name) or 0, numbers.Real):
            raise TypeError(f"{name} must be a number, not {value!r}")


def _environment() -> tuple[bytes, ...]:
    environment = {**os.environ, **_trainer_settings.as_variables()}
    return tuple(os.fsencode(f"{name}={value}") for name, value in environment.items())


def _is_several(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def open_local(options: Mapping[str, Any]) -> _client.Farmer:
    """A farmer whose private farm takes any env."""
    program, python = os.fsencode(program_path("farm")), os.fsencode(sys.executable)
    pairs = tuple(
        pair
        for name, value in options.items()
        for item in (value if name in _REPEATED and _is_several(value) else [value])
        for pair in as_text({name: item})
    )
    return _client.open_local(pairs, program, python, _environment(), log_level())


def open_farm(request: Request, code: ShippedCode, spawn: bool) -> _client.Farmer:
    """A farmer whose private farm can grant `request`, and has what `code` needs."""
    return _client.open_private(
        request,
        os.fsencode(program_path("farm")),
        os.fsencode(sys.executable),
        tuple(map(os.fsencode, code.modules)),
        _environment(),
        spawn,
        inherit.prepare_fork(code) if code.inherited else None,
        log_level(),
    )
