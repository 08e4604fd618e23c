"""Adds the globals that cloudpickle misses: those read by the body of a class in a function."""

import dis
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from cloudpickle import cloudpickle as internals


def _names_read(code: CodeType) -> Iterator[str]:
    """What class bodies in the code read before they assign it."""
    if "__qualname__" in code.co_names:  # Every class body assigns this.
        own = {"__name__", "__annotations__"}
        for instruction in dis.get_instructions(code):
            if instruction.opname == "STORE_NAME":
                own.add(instruction.argval)
            elif instruction.opname == "LOAD_NAME" and instruction.argval not in own:
                yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_read(constant)


def add_globals(function: FunctionType, reduced: tuple[Any, ...]) -> None:
    """Complete what cloudpickle has made of a function that travels whole."""
    code, scope = function.__code__, function.__globals__
    if missed := {name: scope[name] for name in _names_read(code) if name in scope}:
        _, slots = reduced[2]
        slots["__globals__"].update(missed)
        slots["_cloudpickle_submodules"] += internals._find_imported_submodules(
            code, missed.values()
        )
