"""Saves and restores the attributes in which an env differs from a newly built one."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from envfarm import _host
from envfarm._worker.carry import bytecode, forms, streams, values
from envfarm._worker.carry.baseline import Baseline, Owner
from envfarm._worker.carry.values import MISSING

# The most that one attribute adds to the record of every reset, in the units of _host.digest().
_MOST_ROUTINE = 4 << 20


class Left(NamedTuple):
    """An attribute that has changed, and that a record does not hold."""

    owner: str
    name: str
    reason: str
    outlives_resets: bool
    """If this is false, a reset may well replace the attribute."""


class Attributes:
    def __init__(
        self, baseline: Baseline, overwritten: Callable[[], dict[str, set[str]]], hooked: set[str]
    ) -> None:
        """`overwritten` and `hooked` are by layer. A layer with a hook sees to its own state."""
        self._baseline = baseline
        self._overwritten = overwritten
        self._hooked = hooked
        self._last_left: dict[tuple[str, str], Any] = {}
        self._lasting: list[tuple[Owner, str]] = []
        self._was_referred_to = False
        self.plan()

    def is_overwritten(self, owner: Owner, name: str) -> bool:
        """Whether the next reset is known to assign the attribute before anything reads it."""
        if self._baseline.layers_are_referred_to:
            return False
        return name in self._overwritten().get(owner.key, ())

    def _changed(self) -> list[tuple[Owner, str]]:
        owners = [each for each in self._baseline.owners.values() if each.changed]
        carried = (owner for owner in owners if owner.layer.key not in self._hooked)
        return [(owner, name) for owner in carried for name in sorted(owner.changed)]

    def plan(self) -> None:
        """Call this whenever the baseline has seen more attributes change."""
        self._was_referred_to = self._baseline.layers_are_referred_to
        self._lasting = [each for each in self._changed() if not self.is_overwritten(*each)]

    def save(
        self, mid_episode: bool, most: bool, drawn: Sequence[tuple[Owner, str]] = ()
    ) -> tuple[list[Any], list[Left]]:
        """The attributes' entries, and those left out. `most` lifts the routine limit on size."""
        chosen = self._changed() if mid_episode else self._lasting
        if not chosen and not drawn:
            return [], []
        entries, left = self.encode([*chosen, *drawn], most)
        if self._baseline.layers_are_referred_to != self._was_referred_to:
            self.plan()
            return self.save(mid_episode, most, drawn)
        self._last_left = {
            (each.owner, each.name): values.hold(self._value(each.owner, each.name))
            for each in left
        }
        return entries, left

    def save_first(self, mid_episode: bool, most: bool) -> tuple[list[Any], list[Left]]:
        """As `save`, with the objects that the constructor may have drawn, if all can travel."""
        owners = self._baseline.owners.values()
        carried = (each for each in owners if each.layer.key not in self._hooked)
        drawn = [(owner, name) for owner in carried for name in sorted(owner.drawn)]
        if drawn and self.encode(drawn, most)[1]:
            drawn = []
        saved = self.save(mid_episode, most, drawn) if drawn else None
        for owner in owners:
            owner.drawn.clear()
        return saved or self.save(mid_episode, most)

    def digests(self) -> dict[tuple[Owner, str], int]:
        """Of the start of each attribute that has changed and outlives a reset."""
        stand_in = self._baseline.stand_in
        return {
            (owner, name): _host.digest(self._value(owner.key, name), stand_in, _host.SMALL)[0]
            for owner in self._baseline.owners.values()
            for name in owner.changed
            if not self.is_overwritten(owner, name)
        }

    def encode(self, chosen: list[tuple[Owner, str]], most: bool) -> tuple[list[Any], list[Left]]:
        limit = values.MOST_COMPARED if most else _MOST_ROUTINE
        entries, left, guards = self._encode(chosen, limit)
        if guards:
            entries, left, _ = self._encode([each for each in chosen if each not in guards], limit)
            left += filter(None, (self._withheld(*guard, made) for guard, made in guards.items()))
        return entries, left

    def _value(self, key: str, name: str) -> Any:
        return self._baseline.owners[key].attributes().get(name, MISSING)

    def _encode(
        self, chosen: list[tuple[Owner, str]], limit: int
    ) -> tuple[list[Any], list[Left], dict[tuple[Owner, str], str]]:
        encoder = forms.Encoder(self._baseline)
        entries: list[Any] = []
        left: list[Left] = []
        guards: dict[tuple[Owner, str], str] = {}
        for owner, name in chosen:
            value = owner.attributes().get(name, MISSING)
            if value is MISSING:
                entries.append([owner.key, name])
            elif values.is_own_pid(name, value):
                continue
            elif values.is_scalar(value) and not values.is_handle(name, value):
                entries.append([owner.key, name, value])
            elif failure := self._add(entries, encoder, (owner, name), value, limit):
                made_by = self._guards(owner, name)
                if name not in made_by:  # Otherwise its own absence makes a new env create it.
                    guards |= {(owner, each): name for each in sorted(made_by & {*owner.changed})}
                if not failure.is_resource:
                    lasts = bool(made_by) or self._outlives_resets(owner, name, value)
                    left.append(Left(owner.key, name, str(failure), lasts))
        return entries, left, guards

    def _add(
        self,
        entries: list[Any],
        encoder: forms.Encoder,
        at: tuple[Owner, str],
        value: Any,
        limit: int,
    ) -> forms.Uncarriable | None:
        if values.is_scalar(value):
            handle = forms.Uncarriable(value, "it seems to belong to the old env's process")
            handle.is_resource = "port" not in at[1].lower()  # A game may have harbours.
            return handle
        place, needs_contents = self._baseline.place_of(value)
        if place is not None and not needs_contents:
            entries.append([at[0].key, at[1], ["built", place]])
            return None
        _, cost, is_flat = _host.digest(value, self._baseline.stand_in, limit)
        if cost >= limit:
            return forms.Uncarriable(value, f"it is larger than {limit >> 20} MiB")
        try:
            entries.append([at[0].key, at[1], encoder.encode(value, is_flat)])
        except forms.Uncarriable as failure:
            return failure.with_traceback(None)
        return None

    @staticmethod
    def _guards(owner: Owner, name: str) -> frozenset[str]:
        """For what an env makes on first use, the attributes that tell it that it has done so."""
        was_absent = name not in owner.parts and owner.first_scalars.get(name) is None
        if not was_absent or name in bytecode.reset_effects(owner.kind).assigned:
            return frozenset()
        return bytecode.guards_of(owner.kind, name)

    @staticmethod
    def _withheld(owner: Owner, name: str, made: str) -> Left | None:
        """A flag that only says that something has been made is no loss."""
        if isinstance(owner.attributes().get(name), bool):
            return None
        return Left(owner.key, name, f"it decides when {made} is made, which cannot travel", False)

    def _outlives_resets(self, owner: Owner, name: str, value: object) -> bool:
        return values.follow(self._last_left.get((owner.key, name), MISSING)) is value

    def restore(self, entries: list[Any], diverge: bool) -> list[Left]:
        """Returns the attributes that do not fit this env."""
        decoder = forms.Decoder(self._baseline, diverge)
        # An object that one entry replaces may be the subject of a later one.
        kept = [values.follow(each.instance) for each in self._baseline.owners.values()]
        kept += self._baseline.all_parts()
        unfit = []
        for key, name, *form in entries:
            try:
                owner = self._baseline.owners[key]
                if name in owner.ignored:
                    raise ValueError("it is not an attribute that can be carried")
                if (instance := values.follow(owner.instance)) is not MISSING:
                    forms.set_attribute(instance, name, decoder.decode(*form) if form else MISSING)
                    owner.mark_changed(name)
            except Exception as error:
                unfit.append(Left(key, name, f"it does not fit the new env: {error}", False))
        self.plan()
        return unfit

    def reseed(self, seeds: Iterator[int], moved: set[int]) -> None:
        """Moves each generator that is not among `moved` to the stream of the next seed."""
        for owner in self._baseline.owners.values():
            for name, value in sorted(owner.attributes().items()):
                if name in owner.ignored:
                    continue
                for part in self._baseline.parts_now(value):
                    if streams.kind_of(part) and id(part) not in moved:
                        moved.add(id(part))
                        other = streams.moved(part, next(seeds))
                        if part is value:
                            forms.set_attribute(values.follow(owner.instance), name, other)
