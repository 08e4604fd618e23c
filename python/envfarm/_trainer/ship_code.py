"""Turns the trainer's env factories into code for workers.

Each env's code is the pickle of a callable without arguments. It carries the trainer's whole
Gymnasium registry, since a factory may work out any id as it runs. A worker unpickles only the
specs that it uses.
"""

import functools
import io
import pickle
import re
import sys
import types
import zlib
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import cloudpickle
import gymnasium
from gymnasium.envs.registration import EnvSpec

from envfarm import _shipped
from envfarm.errors import UsageError

# Importing these starts threads, which would keep a template from forking.
_THREADED = {"grpc", "jax", "jaxlib", "mpi4py", "ray", "tensorflow", "wandb"}

_PYTHON = sys.version_info[:2]
_ID_WITH_MODULE = re.compile(r"([A-Za-z_][\w.]*):([\w/.-]+-v\d+)")


class ShippedCode(NamedTuple):
    codes: tuple[bytes, ...]
    modules: list[str]
    """The modules that the workers are sure to import, and so can be preloaded."""


def _is_imported_by_name(module: str) -> bool:
    by_value = cloudpickle.list_registry_pickle_by_value()
    return (
        module != "__main__"
        and getattr(sys.modules.get(module), "__spec__", None) is not None
        and not any(module == name or module.startswith(f"{name}.") for name in by_value)
    )


def _defining_module(value: type | types.FunctionType) -> str | None:
    """The module from which a class or function is imported. None if it travels whole."""
    found: object = sys.modules.get(value.__module__)
    for part in value.__qualname__.split("."):
        found = getattr(found, part, None)
    return value.__module__ if found is value and _is_imported_by_name(value.__module__) else None


class _RecordingPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Records the modules and env ids that the pickle refers to."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.modules: set[str] = set()
        self.ids: set[str] = set()
        self.has_bytecode = False

    def persistent_id(self, value: object) -> None:
        if type(value) is str:
            self._note_text(value)
        elif isinstance(value, types.CodeType):
            self.has_bytecode = True
        elif isinstance(value, types.ModuleType):
            if _is_imported_by_name(value.__name__):
                self.modules.add(value.__name__)
        elif isinstance(value, type | types.FunctionType):
            if module := _defining_module(value):
                self.modules.add(module)
        elif isinstance(value, EnvSpec) and isinstance(value.entry_point, str):
            self.modules.add(value.entry_point.partition(":")[0])

    def _note_text(self, text: str) -> None:
        if ":" in text and (match := _ID_WITH_MODULE.fullmatch(text)):
            self.modules.add(match[1])
            text = match[2]
        if text in gymnasium.registry:
            self.ids.add(text)


class _Pickled(NamedTuple):
    pickled: _shipped.Parcel
    modules: set[str]
    ids: set[str]


def _pack(value: object) -> _Pickled:
    file = io.BytesIO()
    pickler = _RecordingPickler(file)
    pickler.dump(value)
    python = _PYTHON if pickler.has_bytecode else None
    return _Pickled(_shipped.Parcel(file.getvalue(), python), pickler.modules, pickler.ids)


def _pack_spec(spec: EnvSpec) -> _Pickled:
    try:
        return _pack(spec)
    except Exception as error:  # The failure matters only to a factory that uses this spec.
        refusal = f"the trainer's spec of {spec.id} cannot be pickled: {error}"
        return _Pickled(_shipped.Parcel(b"", refusal=refusal), set(), set())


def _pack_factory(index: int, factory: object) -> _Pickled:
    if not callable(factory):
        raise TypeError(f"env_fns[{index}] must be a function that makes an env, not {factory!r}")
    try:
        return _pack(factory)
    except Exception as error:
        raise UsageError(f"the factory of env {index} cannot be pickled: {error}") from error


def ship(factories: Iterable[Callable[[], Any]]) -> ShippedCode:
    """Pickle each factory. Equal factories give equal codes."""
    if isinstance(factories, str) or not isinstance(factories, Iterable):
        raise TypeError(f"env_fns must be a list with a function for each env, not {factories!r}")
    specs = {env_id: _pack_spec(spec) for env_id, spec in list(gymnasium.registry.items())}
    table = zlib.compress(pickle.dumps({env_id: spec.pickled for env_id, spec in specs.items()}), 1)

    factories = list(factories)
    modules = {_shipped.__name__}
    codes: dict[int, bytes] = {}
    for index, factory in enumerate(factories):
        if id(factory) not in codes:
            packed = _pack_factory(index, factory)
            modules.update(packed.modules, *(specs[env_id].modules for env_id in packed.ids))
            code = functools.partial(_shipped.build, table, packed.pickled)
            codes[id(factory)] = pickle.dumps(code)

    wanted = (name for name in modules if name.partition(".")[0] not in _THREADED)
    return ShippedCode(tuple(codes[id(factory)] for factory in factories), sorted(wanted))
