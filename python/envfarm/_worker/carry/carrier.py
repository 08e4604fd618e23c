"""The part of a start record that needs no knowledge of the env's classes."""

import contextlib
import functools
import itertools
from collections.abc import Iterator
from typing import Any

from envfarm import _host, _placement
from envfarm._worker.carry import bytecode
from envfarm._worker.carry.attributes import Attributes, Left
from envfarm._worker.carry.baseline import Baseline, Layer, Owner
from envfarm._worker.carry.comparison import Comparison, Loss
from envfarm._worker.carry.streams import global_generators

# The key of a hook's state in its layer's map. No attribute has this name, so both can share one.
HOOK = "envfarm_save()"
_SHARED_GENERATOR = "the envs of one worker share it, unless envs_per_worker is 1"


def _overwritten(layers: list[Layer]) -> dict[str, set[str]]:
    """By layer, the attributes whose values cannot matter once a reset has begun."""
    found: dict[str, set[str]] = {}
    mentioned: set[str] = set()
    for layer in layers:
        kind = type(layer.instance)
        if layer.is_known:
            continue
        effects = bytecode.reset_effects(kind)
        found[layer.key] = effects.overwritten - mentioned
        if not effects.calls_reset:  # It may keep a reset from the layers inside it.
            break
        mentioned |= bytecode.mentioned_by(kind)
    return found


def _mixed(seed: int, place: int) -> int:
    return _host.digest([seed, place], id, _host.SMALL)[0]


def _digests_of(record: dict[str, Any]) -> Any:
    return record.get("deep_digests", record.get("digests", b""))


def is_sound(record: dict[str, Any]) -> bool:
    """Whether the keys that this module reads have their right forms."""

    def is_list_of(key: str, *kinds: type) -> bool:
        rows = record.get(key, [])
        return isinstance(rows, list) and all(
            isinstance(row, list) and len(row) >= len(kinds) and all(map(isinstance, row, kinds))
            for row in rows
        )

    digests = _digests_of(record)
    return (
        is_list_of("attributes", str, str)
        and is_list_of("left", str, str, str, bool)
        and isinstance(digests, bytes)
        and len(digests) % 8 == 0
        and isinstance(record.get("globals", {}), dict)
        and isinstance(record.get("globals_used", []), list)
    )


class Carrier:
    def __init__(self, layers: list[Layer], pickles: bool) -> None:
        self._hooked = {layer.key for layer in layers if layer.is_hooked}
        self._baseline = Baseline(layers, pickles)
        overwritten = functools.cache(lambda: _overwritten(layers))
        self._attributes = Attributes(self._baseline, overwritten, self._hooked)
        self._comparison = Comparison(self._baseline, self._attributes, self._hooked)
        self._is_alone = _host.is_alone()
        global_generators.overlook_draws()
        self._globals_used: list[str] = []
        self._resets = 0
        self._digests = b""
        self._is_stale = True
        self._was_given_arguments = False
        self._called: set[str] = set()
        self._effects: dict[tuple[Owner, str], None] = {}
        self._has_new_effects = False

    def _look(self, thorough: bool) -> bool:
        has_changes = self._baseline.look(self._resets, thorough)
        if has_changes:
            self._attributes.plan()
        return has_changes

    def save(self, record: dict[str, Any], mid_episode: bool, is_last: bool) -> None:
        """Adds to a record. The env's last, at a handover, is worth any effort.

        What is too slow for every reset is done at the 1st, 2nd, 4th and so on, and after calls.
        """
        self._resets += 1
        thorough = is_last or self._is_stale or self._resets & (self._resets - 1) == 0
        has_changes = self._look(thorough)
        save = self._attributes.save_first if self._resets == 1 else self._attributes.save
        entries, left = save(mid_episode, is_last)
        if thorough or has_changes:
            self._take_digests(record, entries, is_last)
        if self._digests:
            record["deep_digests" if self._comparison.is_deep else "digests"] = self._digests
        if entries:
            record["attributes"] = entries
        if left:
            record["left"] = [list(each) for each in left]
        if self._is_alone or (thorough and self._is_alone is not None):
            self._globals_used = global_generators.used()
        if self._globals_used or self._resets == 1:
            self._save_globals(record)
        # A replacement's first reset may be one whose record the trainer does not keep.
        if self._effects and not mid_episode and self._resets > 1:
            self._effects = {}

    def _take_digests(self, record: dict[str, Any], entries: list[Any], is_last: bool) -> None:
        layers = record["layers"]
        excused = {key for key in self._hooked if layers[key].get(HOOK) is None}
        carried = {(key, name) for key, name, *_ in entries}
        # An env that asks where it is may build itself differently in each place.
        self._comparison.compares_constants = not _placement.was_asked
        self._comparison.is_deep = is_last or self._was_given_arguments
        self._digests = self._comparison.digests(is_last, excused, carried)
        self._is_stale = is_last  # Those of a handover are good only for that moment.

    def _save_globals(self, record: dict[str, Any]) -> None:
        if used := self._globals_used:
            record["globals_used"] = used
        if self._is_alone:
            # Before the first episode nobody knows yet which of them the env draws from.
            record["globals"] = global_generators.save(None if self._resets == 1 else used)

    def restore_attributes(self, record: dict[str, Any], diverge: bool) -> list[Left]:
        unfit = self._attributes.restore(record.get("attributes", []), diverge)
        return unfit + [Left(*each[:4]) for each in record.get("left", ())]

    def finish_restore(self, record: dict[str, Any], left: list[Left], diverge: bool) -> None:
        """Call this after the hooks, since they may restore more, or draw random numbers."""
        states = record.get("globals", {}) if self._is_alone else {}
        used = record.get("globals_used", [])
        global_generators.restore(states, used, diverge)
        for name in global_generators.NAMES:
            if name in used and name not in states and not diverge:
                self._comparison.add(Loss(name, _SHARED_GENERATOR))
        self._comparison.is_deep = "deep_digests" in record
        self._comparison.compare(_digests_of(record), left)
        self._is_stale = True

    def left_behind(self) -> list[Loss]:
        return self._comparison.losses()

    def note_set(self, layer: object, name: str) -> None:
        owner = self._baseline.retake(layer, name)
        self._attributes.plan()
        self._is_stale = True
        if (owner, name) in self._effects:
            del self._effects[owner, name]
            self._has_new_effects = True

    @contextlib.contextmanager
    def watching_call(self, name: str, has_arguments: bool) -> Iterator[None]:
        """Notes the attributes that the call inside the block changes."""
        # A getter that is called at every step must not make every reset a thorough one.
        self._is_stale |= self._look(False) or has_arguments or name not in self._called
        self._called.add(name)
        self._was_given_arguments |= has_arguments
        before = self._attributes.digests()
        try:
            yield
        finally:
            self._is_stale |= self._look(False)
            after = self._attributes.digests()
            changed = [each for each in after if after[each] != before.get(each)]
            self._effects |= dict.fromkeys(changed)
            self._has_new_effects |= bool(changed)

    def take_effects(self) -> dict[str, Any] | None:
        """What calls have changed since the last start record. None if there is nothing new."""
        if not self._has_new_effects:
            return None
        self._has_new_effects = False
        owners = self._baseline.owners
        chosen = [each for each in self._effects if owners.get(each[0].key) is each[0]]
        entries, left = self._attributes.encode(chosen, most=False)
        return {"is_effects": True, "attributes": entries, "left": [list(each) for each in left]}

    def restore_effects(self, effects: dict[str, Any]) -> None:
        self._comparison.compare(b"", self.restore_attributes(effects, True))
        owners = self._baseline.owners
        entries = (each for each in effects.get("attributes", ()) if each[0] in owners)
        self._effects |= {(owners[key], name): None for key, name, *_ in entries}

    def reseed(self, seed: int, moved: list[Any]) -> None:
        """Moves the generators that are not among `moved` to streams that the seed decides."""
        if self._is_alone:
            global_generators.reseed(_mixed(seed, place) for place in itertools.count(-1, -1))
        seeds = (_mixed(seed, place) for place in itertools.count())
        self._attributes.reseed(seeds, set(map(id, moved)))
