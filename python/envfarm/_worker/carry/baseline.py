"""An env's attributes as its constructor left them, and which of them have changed since."""

import functools
import types
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from envfarm import _host, _placement
from envfarm._worker.carry import bytecode, streams, values
from envfarm._worker.carry.values import MISSING, follow, hold

_MOST_OWNERS = 256
_MOST_OWNER_DEPTH = 8
# Of one attribute's parts, only so many can be found again in a new env. Others travel as copies.
_MOST_PARTS = 4096
_MOST_DRAWN = 256 << 10  # In the units of _host.digest().
_GENERATOR = ["np_random"]


class Layer(NamedTuple):
    """A wrapper, or the env itself."""

    key: str
    """Its depth and its class's name, such as "0 TimeLimit"."""
    instance: Any
    ignored: set[str]
    """The attributes that something else carries, or that are no state."""
    is_known: bool
    """Whether it is a wrapper that has no code but a known wrapper's."""
    is_hooked: bool


def label(key: str, name: str) -> str:
    """Such as "Maze.walls.count"."""
    return f"{key.partition(' ')[2].rpartition('<locals>.')[2]}.{name}".replace("=", "")


class Owner:
    """A layer of the env, or a simple object that a chain of attributes leads to from one."""

    def __init__(
        self, key: str, instance: object, layer: "Owner | None", ignored: set[str]
    ) -> None:
        self.key = key
        self.kind = type(instance)
        self.instance = hold(instance)
        self.layer = layer or self
        self.ignored = frozenset(ignored)
        # These three are what _host.changed_attributes() reads.
        self.held: dict[str, Any] = {}
        self.digests: dict[str, int] = {}
        self.skipped = set(ignored)

        self.changed: dict[str, None] = {}
        """A set that keeps its order. An attribute that has changed once is not compared again."""
        self.drawn: set[str] = set()
        """Until the first record is made, the unchanged attributes that it is to hold."""
        self.tables: dict[str, tuple[int, int]] = {}
        """The digest of each large attribute, and the number of resets between two looks at it."""
        self.parts: dict[str, list[Any]] = {}
        """The mutable or opaque objects that each attribute first held."""
        self.first_scalars: dict[str, Any] = {}
        self.local: set[str] = set()
        """The attributes that tell where or when the env was built."""
        is_usual = values.has_dict(self.kind) and not values.slots_of(self.kind)
        self.mirror = None if is_usual else types.SimpleNamespace()
        """For a layer with slots, a copy of its attributes that the extension can read."""

    def attributes(self) -> dict[str, Any]:
        """Empty once the env has dropped the object."""
        instance = follow(self.instance)
        if instance is MISSING:
            return {}
        return vars(instance) if self.mirror is None else values.attributes_of(instance)

    def with_defaults(self) -> Mapping[str, Any]:
        """Its attributes, and behind them those of its class."""
        defaults: list[Any] = [vars(base) for base in self.kind.__mro__]
        return ChainMap(self.attributes(), *defaults)

    def mark_changed(self, name: str) -> None:
        self.changed[name] = None
        self.skipped.add(name)
        self.drawn.discard(name)
        for known in (self.held, self.digests, self.tables):
            known.pop(name, None)


def _may_be_drawn(owner: Owner, name: str, stand_in: Callable[[object], Any]) -> bool:
    """Whether an attribute holds a few objects of plain data, such as the agents of a world.

    A constructor may place them at random, and a reset moves them without replacing them. So only
    by carrying them can a rebuild in the first episode be known to lose nothing.
    """
    parts = [follow(part) for part in owner.parts[name]]
    objects = [part for part in parts if values.is_simple(type(part))]
    if not objects or any(map(values.is_opaque, parts)):
        return False
    if _host.digest(parts[0], stand_in, _MOST_DRAWN)[1] >= _MOST_DRAWN:
        return False
    named = [pair for each in objects for pair in values.attributes_of(each).items()]
    named += (pair for each in parts if type(each) in values.MAPPINGS for pair in each.items())
    named += ((name, item) for each in parts if type(each) in (list, tuple) for item in each)
    # In the first hour after a boot, any small fraction could pass for a reading of the clock.
    telling = ((key, value) for key, value in named if type(value) is not float or value > 10)
    return not any(values.is_local(str(key), value) for key, value in telling)


class Baseline:
    def __init__(self, layers: list[Layer], pickles: bool) -> None:
        self.owners: dict[str, Owner] = {}
        self.has_tables = False
        self.layers_are_referred_to = False
        """Whether another object has been seen to hold a layer, and so may read its attributes."""
        self._pickles = pickles
        self._by_address: dict[int, Owner] = {}
        self._places: dict[int, tuple[Owner, str, int]] = {}
        self._watches: tuple[Any, ...] = ()
        self._core = layers[-1].instance
        self.packages = {
            str(base.__module__).partition(".")[0]
            for layer in layers
            for base in type(layer.instance).__mro__
        } - {"builtins", "typing", "abc", "gymnasium", "stable_baselines3", "envfarm"}

        found = [self._add_owner(each.key, each.instance, None, each.ignored) for each in layers]
        self._mirrored = [owner for owner in found if owner.mirror is not None]
        self._take([(owner, name) for owner in reversed(found) for name in owner.attributes()])
        # An env that asks where it is may build itself differently in each place.
        if self._has_generators() and not _placement.was_asked:
            for owner in self.owners.values():
                unchanged = (name for name in owner.parts if name not in owner.changed)
                owner.drawn = {x for x in unchanged if _may_be_drawn(owner, x, self.stand_in)}

    def _has_generators(self) -> bool:
        """In a new env, the only attributes that count as changed are those that hold one."""
        has_own = any(owner.changed for owner in self.owners.values())
        return has_own or getattr(self._core, "_np_random", None) is not None

    def _add_owner(self, key: str, instance: Any, layer: Owner | None, skip: set[str]) -> Owner:
        owner = self.owners[key] = self._by_address[id(instance)] = Owner(
            key, instance, layer, skip
        )
        return owner

    def owner_of(self, value: object) -> Owner | None:
        owner = self._by_address.get(id(value))
        if owner is None or follow(owner.instance) is not value:
            return None
        self.layers_are_referred_to |= owner.layer is owner
        return owner

    def _becomes_owner(self, value: object, key: str) -> bool:
        kind = type(value)
        return (
            values.is_simple(kind)
            and values.has_dict(kind)
            and all(type(name) is str for name in vars(value))
            and not values.slots_of(kind)
            and self.owner_of(value) is None
            and len(self.owners) < _MOST_OWNERS
            and key.count(".") < _MOST_OWNER_DEPTH
        )

    def _take(self, attributes: list[tuple[Owner, str]], suffix: str = "") -> None:
        """Finds every owner first, because a digest stops at those."""
        attributes = [(owner, name) for owner, name in attributes if name not in owner.ignored]
        for owner, name in attributes:
            value, key = owner.attributes()[name], f"{owner.key}.{name}{suffix}"
            if self._becomes_owner(value, key):
                inner = self._add_owner(key, value, owner.layer, set())
                attributes += ((inner, each) for each in vars(value))
        depths: dict[int, int] = {}
        for owner, name in attributes:
            self._take_one(owner, name, owner.attributes()[name], depths)
        for owner in self.owners.values():
            values.keep_quick(follow(owner.instance))
        self._watches = tuple(
            (owner, owner.mirror or owner.instance, owner.held, owner.digests, owner.skipped)
            for owner in self.owners.values()
        )

    def _take_one(self, owner: Owner, name: str, value: Any, depths: dict[int, int]) -> None:
        owner.held[name] = hold(value)
        if values.is_scalar(value):
            owner.first_scalars[name] = value
            if values.is_local(name, value):
                owner.local.add(name)
            return
        if values.is_stamp(value):
            owner.local.add(name)
        self.layers_are_referred_to |= values.is_a(value, types.MethodType | functools.partial)
        found = list(self._parts_with_depths(value))
        parts = [part for part, _ in found]
        owner.parts[name] = [hold(part) for part in parts]
        for part in parts:
            if values.is_simple(type(part)):
                values.keep_quick(part)
        # A shared object's place is its nearest: one further off, such as an agent's goal among
        # the landmarks, may have been drawn at random, and so be another's in a new env.
        for index, (part, depth) in enumerate(found):
            if self._built_place(part) is None or depth < depths.get(id(part), 0):
                self._places[id(part)], depths[id(part)] = (owner, name, index), depth
        if any(map(streams.kind_of, parts)):  # A new env's may have other seeds.
            owner.mark_changed(name)
        elif parts and not values.is_opaque(value):
            self._take_digest(owner, name, value)

    def parts_now(self, value: Any) -> Iterator[Any]:
        """The value and what it holds, nearest first, without scalars and without owners."""
        return (part for part, _ in self._parts_with_depths(value))

    def _parts_with_depths(self, value: Any) -> Iterator[tuple[Any, int]]:
        pending, seen = [(value, 0)], {id(value)}
        for each, depth in pending:
            if not values.is_scalar(each) and self.owner_of(each) is None:
                yield each, depth
                inner = values.parts_of(each, max(0, _MOST_PARTS - len(pending)))
                fresh = {id(part): part for part in inner if id(part) not in seen}
                seen.update(fresh)
                pending += ((part, depth + 1) for part in fresh.values())

    def all_parts(self) -> list[Any]:
        lists = (parts for owner in self.owners.values() for parts in owner.parts.values())
        return [follow(part) for parts in lists for part in parts]

    def _take_digest(self, owner: Owner, name: str, value: Any) -> None:
        digest, cost, _ = _host.digest(value, self.stand_in, values.MOST_COMPARED)
        if cost < _host.SMALL:
            owner.digests[name] = digest
            return
        is_written = name in bytecode.mutated(owner.kind)
        owner.tables[name] = digest, 1 if is_written else cost // _host.SMALL
        self.has_tables = True

    def retake(self, layer: object, name: str) -> Owner:
        """Takes an attribute that the trainer has just set, as it will for any new env."""
        owner = self._by_address[id(layer)]
        if name in owner.ignored or name not in owner.attributes():
            return owner
        prefix = f"{owner.key}.{name}="
        for key in [each for each in self.owners if each.startswith(prefix)]:
            del self.owners[key]
        self._by_address = {id(follow(each.instance)): each for each in self.owners.values()}
        self._places = {key: at for key, at in self._places.items() if at[:2] != (owner, name)}
        owner.mark_changed(name)
        del owner.changed[name]
        owner.skipped.discard(name)
        owner.local.discard(name)
        self._take([(owner, name)], "=")
        return owner

    def stand_in(self, value: object) -> Any:
        """For a digest. An owner is only named, and so is the type of an opaque value."""
        if owner := self.owner_of(value):
            return owner.key
        contents = values.contents(value)
        return [type(value).__name__, None if contents is MISSING else contents]

    def look(self, resets: int, thorough: bool) -> bool:
        """Notes the attributes that have changed since the last look. True if there are any."""
        for owner in self._mirrored:
            vars(owner.mirror).clear()
            vars(owner.mirror).update(owner.attributes())
        changes = _host.changed_attributes(self._watches, self.stand_in)
        if self.has_tables:
            changes += self._changed_tables(resets, thorough)
        for owner, name in changes:
            owner.mark_changed(name)
        return bool(changes)

    def _changed_tables(self, resets: int, thorough: bool) -> Iterator[tuple[Owner, str]]:
        for owner in self.owners.values():
            for name, (digest, period) in owner.tables.items():
                if (thorough or resets % period == 0) and follow(owner.instance) is not MISSING:
                    value = owner.attributes().get(name)
                    if _host.digest(value, self.stand_in, values.MOST_COMPARED)[0] != digest:
                        yield owner, name

    def _built_place(self, value: object) -> tuple[Owner, str, int] | None:
        place = self._places.get(id(value))
        if place is None or follow(place[0].parts[place[1]][place[2]]) is not value:
            return None
        return place

    def place_of(self, value: object) -> tuple[Any, bool]:
        if value is getattr(self._core, "_np_random", MISSING):
            return _GENERATOR, False
        if id(value) not in self._places and id(value) not in self._by_address:
            return None, True
        if owner := self.owner_of(value):
            return [owner.key], False
        if (place := self._built_place(value)) is None:
            return None, True
        owner, name, index = place
        return [owner.key, name, index], name in owner.changed or name in owner.drawn

    def find(self, place: Any) -> Any:
        if place == _GENERATOR:
            return getattr(self._core, "_np_random", MISSING)
        try:
            owner = self.owners[place[0]]
            return follow(owner.parts[place[1]][place[2]] if place[1:] else owner.instance)
        except LookupError:
            return MISSING

    def may_make(self, kind: type) -> bool:
        """Only a trainer that may run its own code here chooses among other packages' classes."""
        package = str(kind.__module__).partition(".")[0]
        return self._pickles or package in self.packages or kind is types.SimpleNamespace
