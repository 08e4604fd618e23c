"""The start record: what brings a new env to where another stood just before a reset.

A record may come from any peer, so it supplies values only, and runs no code but the env's own
setters and hooks. This module has what is known of Gymnasium's classes, and `carry` the rest.
"""

import contextlib
import operator
import os
import re
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from envfarm import _host
from envfarm._codec import generators, objects
from envfarm._codec.spaces import adopt_generators, generators_of, walk
from envfarm._worker import atari, calls, wrapper_state
from envfarm._worker.calls import InvalidRequest
from envfarm._worker.carry import carrier, values
from envfarm._worker.carry.baseline import Layer
from envfarm._worker.carry.carrier import HOOK, Carrier
from envfarm._worker.carry.comparison import Loss

_HISTORY_LENGTH = 100
_MOST_NAMED = 5


class _Field:
    def __init__(self, path: str, is_history: bool = False) -> None:
        self.path = path
        self._get = operator.attrgetter(path)
        self._is_history = is_history

    def save(self, layer: object, state: dict[str, Any]) -> None:
        try:
            value = self._get(layer)
        except AttributeError:  # It is not assigned yet, or the trainer is warned of it.
            return
        state[self.path] = value[-_HISTORY_LENGTH:] if self._is_history else value

    def restore(self, layer: Any, state: dict[str, Any]) -> None:
        if self.path not in state:
            return
        value = state[self.path]
        owner, _, name = self.path.rpartition(".")
        target = getattr(layer, owner) if owner else layer
        present = getattr(target, name, None)
        if isinstance(present, deque):
            value = deque(value, present.maxlen)
        elif name == "episode_start_time":  # Its clock means nothing in another process.
            value = time.perf_counter()
        setattr(target, name, value)


class _LayerPlan:
    """What to save and restore of one wrapper, or of the env itself."""

    def __init__(self, layer: Any) -> None:
        kind = type(layer)
        fields = wrapper_state.fields_of(layer)
        self.layer = layer
        self._persistent = [_Field(path) for path in fields.persistent]
        self._persistent += [_Field(path, is_history=True) for path in fields.histories]
        self._all = self._persistent + [_Field(path) for path in fields.episodic]
        self.hooked = hasattr(kind, "envfarm_save")
        if self.hooked != hasattr(kind, "envfarm_restore"):
            raise TypeError(
                f"{objects.type_name(kind)} needs both envfarm_save and envfarm_restore"
            )
        self.has_persistent_state = self.hooked or bool(self._persistent)
        self.intercepts_resets = wrapper_state.is_a(layer, wrapper_state.EPISODIC_LIFE)

    def as_layer(self, key: str) -> Layer:
        ignored = wrapper_state.ignored_attributes(self.layer)
        return Layer(key, self.layer, ignored, wrapper_state.is_known(self.layer), self.hooked)

    def uncarried(self) -> list[str]:
        if self.hooked:
            return []
        name = objects.type_name(type(self.layer))
        if missing := wrapper_state.missing_fields(self.layer):
            return [f"{name} (this version of it has no {' and no '.join(missing)})"]
        return [name] if wrapper_state.keeps_frames(self.layer) else []

    def save(self, mid_game: bool) -> dict[str, Any]:
        state: dict[str, Any] = {}
        for field in self._all if mid_game else self._persistent:
            field.save(self.layer, state)
        if self.hooked:
            state[HOOK] = self.layer.envfarm_save()
        return state

    def restore(self, state: dict[str, Any], diverge: bool) -> None:
        for field in self._persistent if diverge else self._all:
            field.restore(self.layer, state)
        if diverge and wrapper_state.is_a(self.layer, wrapper_state.RECORD_VIDEO):
            _skip_lost_videos(self.layer)
        if wrapper_state.is_a(self.layer, wrapper_state.ENV_CHECKER):
            _skip_comparisons(self.layer)
        if self.hooked and HOOK in state:
            self.layer.envfarm_restore(state[HOOK])


def _skip_comparisons(checker: Any) -> None:
    """Gymnasium 1.4 compares each of the first two steps with a result that is not carried."""
    if getattr(checker, "checked_reset", False) and hasattr(checker, "checked_data_reuse"):
        checker.checked_step = checker.checked_data_reuse = True


def _skip_lost_videos(recorder: Any) -> None:
    """Numbers new videos past those that the episode lost to a fault may have left behind."""
    recorder.episode_id += 1
    pattern = re.compile(rf"{re.escape(recorder.name_prefix)}-step-(\d+)\.mp4")
    with contextlib.suppress(OSError):
        found = filter(None, map(pattern.fullmatch, os.listdir(recorder.video_folder)))
        recorder.step_id = max([recorder.step_id, *(int(match[1]) for match in found)])


def _plain_fields(layer: str, state: dict[str, Any]) -> dict[str, Any]:
    """Converts or drops the fields that cannot be packed, such as statistics held in tensors."""
    plain = {}
    for path, value in state.items():
        try:
            if path != HOOK:
                is_series = isinstance(value, deque | list)
                value = (
                    list(map(objects.as_native, value)) if is_series else objects.as_native(value)
                )
            _host.pack([[[value]]])  # The value is nested as deeply as in the record.
            plain[path] = value
        except Exception as error:
            # Only what an env asked to have saved is worth failing its reset for.
            if path == HOOK:
                reason = str(error).replace("value[0][0][0]", "state", 1)
                raise InvalidRequest(f"{layer.partition(' ')[2]}.{HOOK}: {reason}") from None
    return plain


def _space_parts(layers: list[Any]) -> list[tuple[str, Any]]:
    parts: dict[int, tuple[str, Any]] = {}
    for depth, layer in enumerate(reversed(layers)):
        for name in ("observation_space", "action_space"):
            for path, part in walk(getattr(layer, name, None), f"{depth} {name}"):
                parts.setdefault(id(part), (path, part))
    for depth, layer in enumerate(reversed(layers)):  # An env may draw its goals from a space.
        for name, value in values.attributes_of(layer).items():
            if values.is_a(value, gymnasium.Space):
                for path, part in walk(value, f"{depth} {name}"):
                    parts.setdefault(id(part), (path, part))
    return list(parts.values())


class StartRecord:
    """Saves and restores one env. It plans what to copy once, as save() precedes every reset."""

    def __init__(self, layers: list[Any], pickles: bool) -> None:
        self._env, self._core = layers[0], layers[-1]
        self._pickles = pickles
        self._is_gymnasium = isinstance(self._core, gymnasium.Env)
        self._plans = {
            f"{depth} {type(layer).__qualname__}": _LayerPlan(layer)
            for depth, layer in enumerate(layers)
        }
        self._persistent = {
            name: plan for name, plan in self._plans.items() if plan.has_persistent_state
        }
        self._episodic_life_wrappers = [
            plan.layer for plan in self._plans.values() if plan.intercepts_resets
        ]
        self._spaces = _space_parts(layers)
        self._emulator = atari.emulator_of(self._core)
        self._settings: dict[tuple[str, str], bytes] = {}
        self._carrier = Carrier([plan.as_layer(key) for key, plan in self._plans.items()], pickles)
        self.uncarried = [name for plan in self._plans.values() for name in plan.uncarried()]
        """What is known, from the env's classes alone, to be missing from every record."""

    def takes_checkpoints(self) -> bool:
        wrappers = [plan for plan in self._plans.values() if plan.layer is not self._core]
        return (
            bool(getattr(type(self._core), "envfarm_saves_mid_episode", False))
            and hasattr(type(self._core), "envfarm_save")
            and not self.uncarried
            and all(
                plan.hooked or not wrapper_state.has_unknown_state(plan.layer) for plan in wrappers
            )
        )

    def call(self, request: object, run: Callable[..., Any] = calls.run) -> Any:
        """Runs a trainer's call, and notes what it changes. `run` is as calls.run()."""
        verb, name, args, kwargs = calls.read_request(request, self._pickles)
        if verb == "with_effects":
            if calls.read_request(args[0], self._pickles)[0] == verb:
                raise InvalidRequest("with_effects takes a call of another verb")
            return [self.call(args[0], run), self._carrier.take_effects()]
        if verb in calls.SETTERS:
            return self.set(verb, name, args[0])
        if verb == "reseed":
            return self.reseed(args[0])
        if verb not in ("call", "method"):
            return run(self._env, verb, name, args, kwargs)
        with self._carrier.watching_call(name, bool(args or kwargs)):
            return run(self._env, verb, name, args, kwargs)

    def set(self, verb: str, name: str, value: object) -> Any:
        """Runs a setter, and notes it for the record."""
        packed = _host.pack(value, self._pickles)
        result = calls.run(self._env, verb, name, [value], {})
        self._settings.pop((verb, name), None)
        self._settings[verb, name] = packed
        if (owner := self._owner_of(verb, name)) is not None:
            self._carrier.note_set(owner, name)
        return result

    def _owner_of(self, verb: str, name: str) -> Any:
        layers = [plan.layer for plan in self._plans.values()] if verb == "set" else [self._env]
        owners = (x for x in layers if name in values.attributes_of(x) or hasattr(type(x), name))
        return next(owners, None)

    def _setting_now(self, verb: str, name: str, as_set: bytes) -> bytes:
        """The attribute's present value, packed. For a property, the value that it was set to."""
        with contextlib.suppress(TypeError, ValueError, KeyError):
            return _host.pack(values.attributes_of(self._owner_of(verb, name))[name])
        return as_set

    def save(self, mid_episode: bool = False, is_last: bool = False) -> bytes:
        """With `is_last` the env is handed over, and the record is made as full as it can be."""
        record = self._gather(mid_episode, is_last)
        try:
            return _host.pack(record)
        except (TypeError, ValueError):
            record["layers"] = {
                name: _plain_fields(name, state) for name, state in record["layers"].items()
            }
            return _host.pack(record)

    def _gather(self, mid_episode: bool, is_last: bool) -> dict[str, Any]:
        # After a lost life the reset stops at EpisodicLifeEnv, and the game goes on below it.
        game_continues = not all(
            getattr(each, "was_real_done", True) for each in self._episodic_life_wrappers
        )
        mid_game = mid_episode or game_continues
        plans = self._plans if mid_game else self._persistent
        # Asking creates the generator, so even an unseeded first episode can be played again.
        generator = self._generator()
        record: dict[str, Any] = {"layers": {name: plans[name].save(mid_game) for name in plans}}
        if generators.is_plain(generator):
            record["generator"] = generator
            record["seed"] = self._core._np_random_seed
        if by_path := generators_of(self._spaces):
            record["spaces"] = by_path
        if self._settings:
            record["settings"] = [
                [verb, name, self._setting_now(verb, name, packed)]
                for (verb, name), packed in self._settings.items()
            ]
        if self._emulator is not None:
            record["emulator"] = self._emulator.save()
        self._carrier.save(record, mid_game, is_last)
        return record

    def _generator(self) -> Any:
        return getattr(self._core, "np_random", None) if self._is_gymnasium else None

    def reseed(self, seed: int) -> None:
        """Moves the generators to the streams that `seed` decides, and leaves the episode alone."""
        found = [self._generator(), *generators_of(self._spaces).values()]
        for place, generator in enumerate(filter(generators.is_plain, found)):
            generators.reseed(generator, [seed, place])
        if self._emulator is not None:
            self._emulator.reseed_in_place()
        self._carrier.reseed(seed, found)

    def _check(self, record: Any) -> None:
        def is_map_of(kind: type, value: object) -> bool:
            return isinstance(value, dict) and all(isinstance(v, kind) for v in value.values())

        if not (
            isinstance(record, dict)
            and carrier.is_sound(record)
            and is_map_of(dict, record.get("layers", {} if "is_effects" in record else None))
            and is_map_of(object, record.get("spaces", {}))
            and isinstance(record.get("settings", []), list)
            and isinstance(record.get("seed"), int | np.integer | None)
            and ("generator" not in record or generators.is_plain(record["generator"]))
        ):
            raise InvalidRequest("that is not a start record of a Python env")
        if unknown := record.get("layers", {}).keys() - self._plans.keys():
            listed = ", ".join(sorted(map(str, unknown)))
            raise InvalidRequest(f"the start record is of an env with other wrappers: {listed}")

    def _repeat_setting(self, setting: Any) -> None:
        try:
            verb, name, packed = setting
            value = _host.unpack(packed, self._pickles)
        except (TypeError, ValueError) as error:
            raise InvalidRequest(f"a setting in the start record is unusable: {error}") from None
        verb, name, _, _ = calls.read_request([verb, name, [value]], self._pickles)
        if verb not in calls.SETTERS:
            raise InvalidRequest(f"a start record may only set attributes, not {verb} them")
        self.set(verb, name, value)

    def restore(self, record: Any, diverge: bool) -> None:
        self._check(record)
        if "is_effects" in record:
            self._carrier.restore_effects(record)
            return
        for setting in record.get("settings", ()):
            self._repeat_setting(setting)

        def moved(generator: Any) -> Any:
            usable = diverge and generators.is_plain(generator)
            return generators.diverged(generator) if usable else generator

        if "generator" in record and self._is_gymnasium:
            with contextlib.suppress(AttributeError):  # An env's own property may be read-only.
                self._core.np_random = moved(record["generator"])
            self._core._np_random_seed = record.get("seed")
        spaces = {path: moved(each) for path, each in record.get("spaces", {}).items()}
        adopt_generators(self._spaces, spaces)
        if self._emulator is not None and "emulator" in record:
            if diverge:
                self._emulator.reseed()
            else:
                self._emulator.restore(record["emulator"])
        left = self._carrier.restore_attributes(record, diverge)
        for name, state in reversed(record["layers"].items()):
            self._plans[name].restore(state, diverge)
        self._carrier.finish_restore(record, left, diverge)

    def left_behind(self) -> list[Loss]:
        """The old env's state that this one lacks. Ask after restore() and the next reset.

        It is complete only for a record that was saved with `is_last`.
        """
        return self._carrier.left_behind()

    def warning(self) -> str:
        """The same for the trainer's log, or empty. It begins with the env's name and a colon."""
        losses = self.left_behind()
        if not losses:
            return ""
        named = [f"{loss.name} ({loss.reason})" for loss in losses[:_MOST_NAMED]]
        more = f" and {len(losses) - _MOST_NAMED} more" if losses[_MOST_NAMED:] else ""
        name = getattr(getattr(self._core, "spec", None), "id", type(self._core).__name__)
        return (
            f"{name}: a rebuilt env may not go on as the old one would have, as it has not been "
            f"given {', '.join(named)}{more}. To carry such state, give the env or a wrapper the "
            "methods envfarm_save() and envfarm_restore()"
        )
