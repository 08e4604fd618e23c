"""Turns the trainer's env factories into code for workers.

Each env's code is the pickle of a callable without arguments. It carries the trainer's whole
Gymnasium registry, since a factory may work out any id as it runs. A worker unpickles only the
specs that it uses. Large arrays and large pickles go into the batch's shared data, and the code
refers to them as out-of-band buffers.
"""

import functools
import importlib
import operator
import pathlib
import pickle
import random
import re
import sys
import types
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import cloudpickle
import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from envfarm import _client, _shipped
from envfarm._codec import class_bodies
from envfarm._codec.objects import type_name
from envfarm._trainer import hazards
from envfarm._trainer.project.needs import Needs
from envfarm._trainer.shared_data import Extent, SharedData

# Importing these starts threads, which would keep a template from forking.
_THREADED = {"grpc", "jax", "jaxlib", "mpi4py", "ray", "tensorflow", "wandb"}

_CALL: Callable[..., Any] = operator.call
_PYTHON = sys.version_info[:2]
_ID_WITH_MODULE = re.compile(r"([A-Za-z_][\w.]*):([\w/.-]+-v\d+)")
_LARGEST_KNOWN_SPEC = 2 << 10
_MOST_KNOWN_SPECS = 10_000
_LEAST_SHARED = 64 << 10
_PLAIN = {int, float, bool, bytes, tuple, list, dict, type(None)}
# The module and name of each generator whose methods are functions such as `random.choice`.
_GLOBAL_GENERATORS = {
    id(vars(module)[name]): (module.__name__, name)
    for module, name in ((random, "_inst"), (np.random.mtrand, "_rand"))
}


class Terms(NamedTuple):
    same_host: bool = False
    """The workers are those of a private farm."""
    strict: bool = False
    """An object that a pickle would change is refused, instead of warned of."""
    largest: int | None = None
    """A factory whose pickle has more bytes is refused."""


class Unshippable(Exception):
    """The message names the factory and the object."""


class _Refusal(Exception):
    """Ends a pickle early. The message names the object."""


class ShippedCode(NamedTuple):
    codes: tuple[bytes, ...]
    modules: list[str]
    """The modules that the workers are sure to import, and so can be preloaded."""
    shared_data: SharedData | None = None
    warnings: Sequence[str] = ()
    inherited: Sequence[Callable[[], Any]] = ()
    """The factories, if the codes only name them and so need the trainer or a fork of it."""
    reseeds: bool = False
    """Forks of the trainer seed their global generators anew, as clean workers do."""
    needs: Needs | None = None
    """What a farm on another host may have to be sent."""

    def close(self) -> None:
        if self.shared_data:
            self.shared_data.close()


def split_id(text: str) -> tuple[str | None, str]:
    """The module and the id of a "module:Env-v0". Any other text has no module."""
    match = ":" in text and _ID_WITH_MODULE.fullmatch(text)
    return (match[1], match[2]) if match else (None, text)


def safe_to_preload(modules: Iterable[str]) -> list[str]:
    return sorted(name for name in modules if name.partition(".")[0] not in _THREADED)


def _is_imported_by_name(module: str) -> bool:
    by_value = cloudpickle.list_registry_pickle_by_value()
    return (
        module != "__main__"
        and module in sys.modules
        and not any(module == name or module.startswith(f"{name}.") for name in by_value)
    )


def _defining_module(value: type | types.FunctionType) -> str | None:
    """The module from which a class or function is imported. None if it travels whole."""
    found: object = sys.modules.get(value.__module__)
    for part in value.__qualname__.split("."):
        found = getattr(found, part, None)
    return value.__module__ if found is value and _is_imported_by_name(value.__module__) else None


@dataclass
class _Pickled:
    """A pickle, with what it refers to. It is also the file that its pickler writes to."""

    largest: int | None = None
    size: int = 0
    frames: list[bytes] = field(default_factory=list)
    buffers: list[memoryview] = field(default_factory=list)
    python: tuple[int, int] | None = None
    modules: set[str] = field(default_factory=set)
    ids: set[str] = field(default_factory=set)
    hazards: list[str] = field(default_factory=list)
    refusal: str | None = None
    needs: Needs = field(default_factory=Needs)

    def write(self, frame: bytes) -> None:
        self._count(memoryview(frame).nbytes)
        self.frames.append(bytes(frame))

    def keep_in_band(self, buffer: pickle.PickleBuffer) -> bool:
        if (view := buffer.raw()).nbytes < _LEAST_SHARED:
            return True
        self._count(view.nbytes)
        self.buffers.append(view)
        return False

    def parcel(self) -> _shipped.Parcel:
        return _shipped.Parcel(b"".join(self.frames), self.python, self.refusal)

    def _count(self, size: int) -> None:
        self.size += size
        if self.largest is not None and self.size > self.largest:
            raise _Refusal(f"over {self.largest >> 20} MiB of data, which a pickle would copy")


class _RecordingPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Records the modules, env ids and hazards that the pickle refers to."""

    def __init__(self, out: _Pickled, terms: Terms, in_band: bool) -> None:
        super().__init__(out, buffer_callback=None if in_band else out.keep_in_band)
        self._out = out
        self._terms = terms
        self.last_kind: type = object
        self._arrays: dict[int, np.ndarray[Any, Any]] = {}

    def dump(self, value: object) -> None:
        super().dump(value)
        if hazard := hazards.of_arrays(self._arrays.values()):
            self._note(hazard)

    def reducer_override(self, value: object) -> Any:
        # A copy would give every worker the same numbers, and would not heed `random.seed`.
        if place := _GLOBAL_GENERATORS.get(id(value)):
            return getattr, (_Call(importlib.import_module, place[0]), place[1])
        if type(value) is pathlib.PosixPath:  # As one text, which a worker can tell for a path.
            return pathlib.PosixPath, (str(value),)
        reduced = super().reducer_override(value)
        if isinstance(value, types.FunctionType) and isinstance(reduced, tuple):
            class_bodies.add_globals(value, reduced)
        return reduced

    def persistent_id(self, value: object) -> None:
        self.last_kind = kind = type(value)
        if kind in _PLAIN:
            return
        if type(value) is str:
            self._out.needs.add_word(value)
            module, env_id = split_id(value)
            self._out.modules.update([module] if module else [])
            self._out.ids.update([env_id] if env_id in gymnasium.registry else [])
        elif isinstance(value, types.CodeType):
            self._out.python = _PYTHON
            self._out.needs.add_code(value)
        elif isinstance(value, types.ModuleType):
            if _is_imported_by_name(value.__name__):
                self._out.modules.add(value.__name__)
        elif isinstance(value, type | types.FunctionType):
            if module := _defining_module(value):
                self._out.modules.add(module)
        elif isinstance(value, EnvSpec) and isinstance(value.entry_point, str):
            self._out.modules.add(value.entry_point.partition(":")[0])
        elif hazard := hazards.of_object(value, self._terms.same_host):
            self._note(hazard)
        elif type(value) is np.ndarray:
            self._arrays[id(value)] = value

    def _note(self, hazard: str) -> None:
        if self._terms.strict:
            raise _Refusal(hazard)
        self._out.hazards.append(hazard)


def _pack_spec(spec: EnvSpec, terms: Terms) -> _Pickled:
    packed = _Pickled()
    try:
        _RecordingPickler(packed, Terms(terms.same_host), in_band=True).dump(spec)
    except Exception as error:  # The failure matters only to a factory that uses this spec.
        refusal = f"the trainer's spec of {spec.id} cannot be pickled: {error}"
        hazard = f"the id {spec.id}, and {refusal}"
        return _Pickled(refusal=refusal, hazards=[hazard] if terms.strict else [])
    return packed


# Specs that hold only plain data and importable names, by their terms and their ordinary pickles.
_known_specs: dict[tuple[Terms, bytes], _Pickled] = {}


def _pack_spec_once(spec: EnvSpec, terms: Terms) -> _Pickled:
    """A trainer may lease thousands of envs one by one, and each takes the whole registry."""
    try:
        plain = pickle.dumps(spec, pickle.HIGHEST_PROTOCOL)
    except Exception:
        return _pack_spec(spec, terms)
    if known := _known_specs.get((terms, plain)):
        return known
    packed = _pack_spec(spec, terms)
    is_plain = packed.parcel().data == plain and not packed.hazards
    if is_plain and len(plain) < _LARGEST_KNOWN_SPEC and len(_known_specs) < _MOST_KNOWN_SPECS:
        _known_specs[terms, plain] = packed
    return packed


def _pack_factory(index: int, factory: object, terms: Terms) -> _Pickled:
    packed = _Pickled(terms.largest)
    pickler = _RecordingPickler(packed, terms, in_band=False)
    try:
        pickler.dump(factory)
    except _Refusal as refusal:
        raise Unshippable(f"the factory of env {index} holds {refusal}") from None
    except Exception as error:
        raise Unshippable(
            f"the factory of env {index} cannot be pickled, because of an object of type "
            f"{type_name(pickler.last_kind)}: {error}"
        ) from error
    return packed


class _Call:
    """Unpickles as the result of a call."""

    def __init__(self, function: Callable[..., Any], *args: object) -> None:
        self._reduced = function, args

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


def _code_with_shared_data(table: bytes, factory: _Pickled, shared: SharedData) -> bytes:
    """The extents of its buffers, and its pickle, which names nothing that release 0.1.0 lacks."""
    extents: list[Extent] = []

    def buffers(parts: list[Extent]) -> list[pickle.PickleBuffer]:
        extents.extend(parts)
        return [pickle.PickleBuffer(bytearray()) for _ in parts]

    def joined(frames: list[bytes]) -> Any:
        if sum(map(len, frames)) < _LEAST_SHARED:
            return b"".join(frames)
        return _Call(bytes.join, b"", buffers(shared.add_frames(frames)))

    # The buffers are made in the order in which they are pickled.
    registry, data = joined([table]), joined(factory.frames)
    arrays = buffers(shared.add_buffers(factory.buffers))
    version = _shipped.Parcel(pickle.dumps(None), factory.python)
    loads = _Call(getattr, _Call(importlib.import_module, _shipped.__name__), "loads", pickle.loads)
    parcel: Any = types.SimpleNamespace(
        version_checked=_Call(operator.methodcaller("open"), version),
        open=functools.partial(_CALL, loads, data, buffers=arrays),
    )
    build = functools.partial(_shipped.build, registry, parcel)
    code = pickle.dumps(build, 5, buffer_callback=lambda _: False)
    return _client.pack([[number for extent in extents for number in extent], code], False)


def _encode(table: bytes, factories: list[_Pickled]) -> tuple[list[bytes], SharedData | None]:
    if max([len(table), *(each.size for each in factories)]) < _LEAST_SHARED or not factories:
        builds = (functools.partial(_shipped.build, table, each.parcel()) for each in factories)
        return list(map(pickle.dumps, builds)), None
    shared = SharedData()
    try:
        codes = [_code_with_shared_data(table, each, shared) for each in factories]
        shared.seal()
    except BaseException:
        shared.close()
        raise
    return codes, shared


def _needs_of(factories: Sequence[_Pickled], specs: Iterable[_Pickled]) -> Needs:
    """Every spec counts, since a factory may work out any id as it runs."""
    needs = Needs()
    for factory in factories:
        needs.words |= factory.needs.words
        needs.scripts |= factory.needs.scripts
    for part in *factories, *specs:
        needs.modules |= part.needs.modules
        for module in part.modules:
            needs.add_module(module)
    return needs


def ship(factories: Sequence[Callable[[], Any]], terms: Terms = Terms()) -> ShippedCode:  # noqa: B008
    """Pickle each factory, or raise Unshippable. Equal factories give equal codes."""
    specs = {name: _pack_spec_once(spec, terms) for name, spec in list(gymnasium.registry.items())}
    table = _shipped.table_of({name: spec.parcel() for name, spec in specs.items()})
    of_module = functools.cache(hazards.of_module)
    modules = {_shipped.__name__}
    distinct: dict[int, _Pickled] = {}
    frames: dict[bytes, bytes] = {}
    warnings: dict[str, str] = {}
    for index, factory in enumerate(factories):
        if id(factory) in distinct:
            continue
        packed = distinct[id(factory)] = _pack_factory(index, factory, terms)
        packed.frames = [frames.setdefault(frame, frame) for frame in packed.frames]
        for part in packed, *(specs[name] for name in packed.ids if name in specs):
            modules |= part.modules
            for hazard in filter(None, [*part.hazards, *map(of_module, sorted(part.modules))]):
                warnings.setdefault(hazard, f"the factory of env {index} holds {hazard}")
        if terms.strict and warnings:
            raise Unshippable(next(iter(warnings.values())))

    codes, shared = _encode(table, list(distinct.values()))
    code_of = dict(zip(distinct, codes, strict=True))
    each = tuple(code_of[id(factory)] for factory in factories)
    needs = _needs_of(list(distinct.values()), specs.values())
    return ShippedCode(each, safe_to_preload(modules), shared, list(warnings.values()), needs=needs)
