"""Finds the state that a new env has not been given, by comparing it with the old one.

Neither env is made to act for this. The old one puts a digest of each attribute into its record.
The new one takes its own after the restore, and forgives whatever its first reset then replaces.
"""

import functools
import types
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from envfarm import _host
from envfarm._worker.carry import baseline, bytecode, values
from envfarm._worker.carry.attributes import Attributes, Left
from envfarm._worker.carry.baseline import Baseline, Owner
from envfarm._worker.carry.values import MISSING

_PAIR = np.dtype("<u4")
_CODE = types.ModuleType | type | types.FunctionType | types.BuiltinFunctionType


class Loss(NamedTuple):
    name: str
    """Such as "BipedalWalker.world", "maze.EPISODES" or "numpy.random"."""
    reason: str


class _Subject(NamedTuple):
    """Something that is compared: an attribute of an object or a class, or a module's global."""

    key: str
    label: str
    namespace: Callable[[], Mapping[str, Any]]
    name: str
    reason: str

    def value(self) -> Any:
        return self.namespace().get(self.name, MISSING)


def _globals_used(function: types.FunctionType, seen: set[str]) -> Iterator[str]:
    """The variables that a function mentions, and those of its module's functions that it does."""
    for name in sorted(bytecode.names_in(function) & function.__globals__.keys() - seen):
        seen.add(name)
        value = function.__globals__[name]
        if values.is_a(value, types.FunctionType) and value.__globals__ is function.__globals__:
            yield from _globals_used(value, seen)
        elif not values.is_a(value, _CODE) and not name.startswith("__"):
            yield name


def _shared_by(kind: type) -> Iterator[_Subject]:
    for name, value in vars(kind).items():
        is_private = name.startswith(("__", "_abc_", "_is_protocol"))
        if not (is_private or values.is_a(value, _CODE) or hasattr(type(value), "__get__")):
            label = f"{kind.__name__}.{name}"
            yield _Subject(
                f"class {label}",
                label,
                functools.partial(vars, kind),
                name,
                "it belongs to the class",
            )
    for function in bytecode.methods(kind):
        for name in _globals_used(function, set()):
            label = f"{function.__module__}.{name}"
            namespace = functools.partial(getattr, function, "__globals__")
            yield _Subject(f"global {label}", label, namespace, name, "it is a global")


class Comparison:
    def __init__(self, built: Baseline, attributes: Attributes, hooked: set[str]) -> None:
        self._baseline = built
        self._attributes = attributes
        self._hooked = hooked
        self._suspects: list[tuple[_Subject, Any]] = []
        self._losses: list[Loss] = []
        self.compares_constants = True
        self.is_deep = False
        """As in values.opaque_contents(). Digests are comparable only if this is the same."""

    @functools.cached_property
    def _shared(self) -> list[_Subject]:
        """The class attributes and the globals that the env's own packages use."""
        packages = self._baseline.packages
        kinds = {
            base: None for each in self._baseline.owners.values() for base in each.kind.__mro__
        }
        own = [each for each in kinds if str(each.__module__).partition(".")[0] in packages]
        shared = {each.key: each for kind in own for each in _shared_by(kind)}
        return [each for each in shared.values() if not values.is_local(each.name, each.value())]

    def _stand_in(self, value: object) -> Any:
        if owner := self._baseline.owner_of(value):
            return owner.key
        contents = values.contents(value)
        seen = values.opaque_contents(value, self.is_deep) if contents is MISSING else contents
        return [type(value).__name__, seen]

    def _digest(self, subject: _Subject) -> int:
        value = subject.value()
        try:
            return _host.digest(value, self._stand_in, values.MOST_COMPARED)[0] & 0xFFFFFFFF
        except Exception:  # Looking into a foreign object must not fail the env's reset.
            return 0

    def _is_compared(
        self, owner: Owner, name: str, value: object, exact: bool, carried: bool
    ) -> bool:
        if name in owner.ignored:
            return False
        if owner.layer.key in self._hooked and not values.is_scalar(value):
            return False  # A hook may restore an equivalent, and a reset may clear it in place.
        if name not in owner.changed:
            is_comparable = self.compares_constants or values.is_opaque(value)
            return is_comparable and name not in owner.local
        if not exact or self._attributes.is_overwritten(owner, name):
            return False
        return not values.is_local(name, value) if owner.layer.key in self._hooked else carried

    def _subject(self, owner: Owner, name: str) -> _Subject:
        value = owner.attributes().get(name)
        if owner.layer.key in self._hooked:
            reason = "envfarm_restore leaves it different"
        elif values.is_opaque(value):
            reason = f"a {type(value).__name__} cannot be carried"
        else:
            reason = "it differs in a newly built env"
        return _Subject(
            f"{owner.key}.{name}",
            baseline.label(owner.key, name),
            owner.with_defaults,
            name,
            reason,
        )

    def digests(self, exact: bool, excused: set[str], carried: set[tuple[str, str]]) -> bytes:
        """Without `exact`, they may be sent again with later records, so they cover less.

        `excused` has the layers that are not compared at all.
        """
        if self._hooked and not exact:  # A hook may restore anything, to a later value than this.
            return b""
        subjects = [
            self._subject(owner, name)
            for owner in self._baseline.owners.values()
            if owner.layer.key not in excused
            for name, value in sorted(owner.attributes().items())
            if self._is_compared(owner, name, value, exact, (owner.key, name) in carried)
        ]
        subjects += () if excused else self._shared
        pairs = [(_number(each), self._digest(each)) for each in subjects]
        return np.array(pairs, _PAIR).tobytes()

    def compare(self, digests: bytes, left: list[Left]) -> None:
        """Call this on the new env, once it has been restored."""
        numbers = np.frombuffer(digests, _PAIR).tolist()
        old = dict(zip(numbers[::2], numbers[1::2], strict=True))
        owners = self._baseline.owners
        subjects = [self._subject(each, name) for each in owners.values() for name in _names(each)]
        for subject in subjects + self._shared if old else ():
            if _number(subject) in old and old[_number(subject)] != self._digest(subject):
                self._suspect(subject)
        for each in left:
            if each.owner not in owners or each.outlives_resets:
                self.add(Loss(baseline.label(each.owner, each.name), each.reason))
            else:
                subject = self._subject(owners[each.owner], each.name)
                self._suspect(subject._replace(reason=each.reason))

    def _suspect(self, subject: _Subject) -> None:
        value = subject.value()
        self._suspects.append((subject, values.hold(value)))

    def add(self, loss: Loss) -> None:
        self._losses.append(loss)

    def losses(self) -> list[Loss]:
        """Call this after the new env's first reset."""
        for subject, held in self._suspects:
            if not self._was_replaced(subject, values.follow(held)):
                self.add(Loss(subject.label, subject.reason))
        self._suspects = []
        return list(dict.fromkeys(self._losses))

    def _was_replaced(self, subject: _Subject, before: object) -> bool:
        """A count or a date is replaced by its successor too, so the reset's code must tell."""
        if values.is_scalar(before) and before is not None:
            return subject.key in self._keys(lambda effects: effects.overwritten)
        is_advanced = subject.key in self._keys(lambda effects: effects.advanced)
        return subject.value() is not before and not is_advanced

    def _keys(self, names: Callable[[bytecode.ResetEffects], set[str]]) -> set[str]:
        return {
            f"{owner.key}.{name}"
            for owner in self._baseline.owners.values()
            for name in names(bytecode.reset_effects(owner.kind))
        }


def _names(owner: Owner) -> list[str]:
    """Its attributes, and those that its class gives a default for."""
    defaults = (name for base in owner.kind.__mro__[:-1] for name in vars(base))
    return sorted({*owner.attributes(), *(name for name in defaults if name[:2] != "__")})


def _number(subject: _Subject) -> int:
    return zlib.crc32(subject.key.encode(errors="backslashreplace"))
