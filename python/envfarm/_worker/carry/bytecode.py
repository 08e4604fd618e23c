"""What a class's methods do to attributes, read from their bytecode, as source may be missing."""

import dis
import functools
import re
import types
from collections.abc import Iterator
from typing import Any

from envfarm._worker.carry.caching import cached

_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR")
_STORES = ("STORE_ATTR", "DELETE_ATTR")
_MUTATORS = re.compile(
    "add|append|appendleft|clear|discard|extend|fill|insert|pop|popitem|popleft|put|remove|reverse"
    "|rotate|setdefault|sort|update"
)


def _functions_in(member: Any) -> Iterator[types.FunctionType]:
    kind = type(member)  # isinstance() would ask the member, and a proxy may raise.
    if kind is types.FunctionType:
        yield member
        yield from _functions_in(getattr(member, "__wrapped__", None))
    elif issubclass(kind, property):
        yield from _functions_in(member.fget)
        yield from _functions_in(member.fset)
    elif issubclass(kind, staticmethod | classmethod):
        yield from _functions_in(member.__func__)
    elif issubclass(kind, functools.cached_property):
        yield from _functions_in(member.func)


def methods(kind: type) -> Iterator[types.FunctionType]:
    """The functions that this very class defines, apart from its constructor."""
    for name, member in vars(kind).items():
        if name != "__init__":
            yield from _functions_in(member)


@cached
def _instructions(code: types.CodeType) -> tuple[dis.Instruction, ...]:
    return tuple(each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG")


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


def names_in(function: types.FunctionType) -> set[str]:
    """Every attribute, global and text that the function mentions."""
    return {
        name
        for code in _codes(function.__code__)
        for name in (*code.co_names, *code.co_consts)
        if isinstance(name, str)
    }


def _stored_by(function: types.FunctionType) -> set[str]:
    """Reads the bytes itself, as this runs whenever an env is built, and `dis` is slow."""
    stored = set()
    for code in _codes(function.__code__):
        prefix = 0
        for opcode, argument in zip(code.co_code[::2], code.co_code[1::2], strict=True):
            if opcode == dis.opmap["STORE_ATTR"]:
                stored.add(code.co_names[prefix | argument])
            prefix = (prefix | argument) << 8 if opcode == dis.EXTENDED_ARG else 0
    return stored


@cached
def mentioned_by(kind: type) -> frozenset[str]:
    functions = (function for base in kind.__mro__ for function in methods(base))
    return frozenset().union(*map(names_in, functions))


@cached
def assigned_later(kind: type) -> frozenset[str]:
    """The attributes that this very class assigns outside its constructor, on any object."""
    return frozenset().union(*map(_stored_by, methods(kind)))


def _start(instruction: dis.Instruction) -> object:
    place = instruction.positions
    return place and (place.lineno, place.col_offset)


def _mutated_by(code: types.CodeType) -> Iterator[str]:
    """An attribute is mutated if a store by index begins where its load does, in the source."""
    instructions = _instructions(code)
    starts = {
        _start(each)
        for each in instructions
        if each.opname in ("STORE_SUBSCR", "DELETE_SUBSCR", "STORE_SLICE", "STORE_ATTR")
        or (each.opname in _LOADS and _MUTATORS.fullmatch(each.argval))
    }
    return (
        each.argval for each in instructions if each.opname in _LOADS and _start(each) in starts
    )


@cached
def mutated(kind: type) -> frozenset[str]:
    """The attributes whose contents the class visibly changes outside its constructor."""
    functions = (function for base in kind.__mro__ for function in methods(base))
    codes = (code for function in functions for code in _codes(function.__code__))
    return frozenset(name for code in codes for name in _mutated_by(code))


def _is_jump(instruction: dis.Instruction) -> bool:
    return instruction.opcode in dis.hasjrel


def _conditions(code: types.CodeType, effects: set[str]) -> Iterator[str]:
    """The attributes in the conditions that decide whether the code reaches one of `effects`."""
    instructions = _instructions(code)
    offsets = [
        each.offset
        for each in instructions
        if each.opname in _LOADS + _STORES and each.argval in effects
    ]
    returns = [each.offset for each in instructions if each.opname.startswith("RETURN")]
    loaded: list[str] = []
    for each in instructions:
        if each.opname in _LOADS:
            loaded.append(each.argval)
        elif _is_jump(each) or each.opname.startswith(("STORE", "POP_TOP")):
            end = each.argval if "JUMP" in each.opname and "IF" in each.opname else 0
            if any(each.offset < offset < end for offset in returns):
                end = len(code.co_code)
            if any(each.offset < offset < end for offset in offsets):
                yield from loaded
            loaded = []


@cached
def guards_of(kind: type, name: str) -> frozenset[str]:
    """The attributes that decide whether the class assigns `name`, such as a flag `connected`."""
    functions = [function for base in kind.__mro__ for function in methods(base)]
    makers = [function for function in functions if name in _stored_by(function)]
    calls = {maker.__name__ for maker in makers} - {"reset", "step"}
    return frozenset(
        guard
        for function in functions
        for guard in _conditions(function.__code__, {name} if function in makers else calls)
    )


def _advanced_by(code: types.CodeType) -> Iterator[str]:
    loaded = set()
    for each in _instructions(code):
        if each.opname in _LOADS:
            loaded.add(each.argval)
        elif each.opname == "STORE_ATTR" and each.argval in loaded:
            yield each.argval
        if _is_jump(each) or each.opname.startswith(("STORE", "POP_TOP")):
            loaded.clear()


class ResetEffects:
    """What a class's reset() does to its instance's attributes, on every path through it."""

    def __init__(self, kind: type) -> None:
        self._kind = kind
        self._read: set[str] = set()
        self._followed: set[tuple[types.CodeType, bool]] = set()
        # Once other code has been given the instance, that code may have read anything.
        self._escaped = False
        self.assigned: set[str] = set()
        """The attributes that it always assigns."""
        self.overwritten: set[str] = set()
        """Those of them whose earlier values it cannot have read."""
        self.advanced: set[str] = set()
        """Those that it may compute from their own values, as in `self.day += ONE_DAY`."""
        self.calls_reset = False
        """Whether it always calls the reset() of another object, as a wrapper should."""
        self._follow("reset", kind.__mro__, True)

    def _follow(self, name: str, bases: tuple[type, ...], certain: bool) -> None:
        """With `certain`, the first definition among the bases runs. Otherwise any of them may."""
        for base in (each for each in bases if name in vars(each)):
            member = vars(base)[name]
            functions = list(_functions_in(member))
            if not functions and hasattr(type(member), "__get__") and base is not object:
                self._escaped = True
            for function in functions:
                code, runs = function.__code__, certain and [member] == functions
                if issubclass(type(member), staticmethod | classmethod):
                    continue
                self._escaped |= not code.co_argcount
                if code.co_argcount and (code, runs) not in self._followed:
                    self._followed.add((code, runs))
                    self._scan(code, code.co_varnames[0], base, runs)
            if certain:
                return

    def _follow_calls(self, calls: list[tuple[str, tuple[type, ...], bool]]) -> None:
        """Calls in one statement run in an order that is unknown here, so all their reads count."""
        for name, bases, certain in calls:
            if len(calls) > 1 or not certain:
                self._follow(name, bases, False)
        for name, bases, certain in calls:
            if certain:
                self._follow(name, bases, True)
        calls.clear()

    def _note_store(self, name: str) -> None:
        if any(hasattr(type(vars(base).get(name)), "__set__") for base in self._kind.__mro__):
            return
        self.assigned.add(name)
        if not self._escaped and name not in self._read:
            self.overwritten.add(name)

    def _scan(self, code: types.CodeType, me: str, base: type, certain: bool) -> None:
        mro = self._kind.__mro__
        self.advanced.update(_advanced_by(code))
        handled = getattr(dis.Bytecode(code), "exception_entries", ())
        calls: list[tuple[str, tuple[type, ...], bool]] = []
        skippable_until, on_me, on_super = 0, False, False
        for each in _instructions(code):
            op, name = each.opname, each.argval
            unconditional = each.offset >= skippable_until
            runs = certain and unconditional
            runs &= not any(entry.start <= each.offset < entry.end for entry in handled)
            if unconditional and op.startswith(("STORE", "POP_TOP", "RETURN")):
                self._follow_calls(calls)
            self._escaped |= on_me and op not in _LOADS + _STORES

            if op in _LOADS:
                self._read.add(name)
                self._escaped |= name == "__dict__"
                self.calls_reset |= runs and name == "reset" and not (on_me or on_super)
                if any(name in vars(owner) for owner in mro):
                    bases = mro[mro.index(base) + 1 :] if on_super else mro
                    calls.append((name, bases, runs and (on_me or on_super)))
                on_super = False
            elif op == "STORE_ATTR" and on_me and runs:
                self._note_store(name)
            elif op in _STORES:
                self._follow(name, mro, False)  # It may be a property.
            elif isinstance(name, types.CodeType):
                self._scan(name, me, base, False)
            elif _is_jump(each):
                skippable_until = max(skippable_until, name)
            certain &= not op.startswith(("RETURN", "YIELD"))

            on_super |= op == "LOAD_GLOBAL" and name == "super"
            loaded = (name if isinstance(name, tuple) else (name,)) if _loads_variable(op) else ()
            self._escaped |= me in loaded[:-1]
            on_me = loaded[-1:] == (me,)
        self._follow_calls(calls)


def _loads_variable(opname: str) -> bool:
    return "LOAD_FAST" in opname or opname == "LOAD_DEREF"


@cached
def reset_effects(kind: type) -> ResetEffects:
    return ResetEffects(kind)
