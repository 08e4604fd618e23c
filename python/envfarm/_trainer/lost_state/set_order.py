"""Finds the user's code whose results depend on string hashes, which differ between programs."""

import collections
import dis
import types

from envfarm._trainer.lost_state.reach import Reach

_MAKES_SET = {"set", "frozenset", "BUILD_SET", "<setcomp>"}
_KEEPS_ORDER = {"list", "tuple", "enumerate", "zip", "iter", "join", "GET_ITER"}
_IGNORES_ORDER = {"sorted", "len", "any", "all", "min", "max", "__annotations__"}


def _word(step: dis.Instruction) -> str:
    if isinstance(step.argval, types.CodeType):
        return step.argval.co_name
    return str(step.argval) if step.opcode in dis.hasname else step.opname


def _line_that_depends(code: types.CodeType) -> int | None:
    """A line that calls hash(), or that makes a set and goes through it."""
    lines: dict[int | None, set[str]] = collections.defaultdict(set)
    for step in dis.get_instructions(code):
        line = step.positions.lineno if step.positions else None
        is_builtin = step.opname in ("LOAD_GLOBAL", "LOAD_NAME")
        if is_builtin and step.argval == "hash" and code.co_name != "__hash__":
            return line
        if is_builtin or _word(step) != "set":  # It is also a common name for a method.
            lines[line].add(_word(step))
    for line, words in lines.items():
        if "<setcomp>" in words or "SET_ADD" in words:
            words.discard("GET_ITER")  # That is the comprehension's own loop.
        if words & _MAKES_SET and words & _KEEPS_ORDER and not words & _IGNORES_ORDER:
            return line
    return None


def _may_depend(code: types.CodeType) -> bool:
    """This is far quicker than reading the instructions."""
    names = {"hash", "set", "frozenset"}.intersection(code.co_names)
    in_comprehension = any(getattr(each, "co_name", None) == "<setcomp>" for each in code.co_consts)
    return bool(names) or in_comprehension or dis.opmap["BUILD_SET"] in code.co_code[::2]


def first_use(reach: Reach) -> str | None:
    """Its file and line."""
    for code in filter(_may_depend, [*reach.user_codes, *reach.module_bodies]):
        if line := _line_that_depends(code):
            return f"{code.co_filename}:{line}"
    return None
