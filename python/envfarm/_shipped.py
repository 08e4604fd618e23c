"""Unpickles the trainer's factories in a worker. `_trainer.ship_code` pickles them.

This module's name, `Parcel` and its fields, `loads`, `build` and `make_wrapped` are inside pickles
that other releases read and write, so none of them may change.
"""

import contextlib
import functools
import pickle
import re
import sys
import warnings
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
from gymnasium.envs.registration import EnvSpec

from envfarm import _game_ids

# In a copy of the trainer's project, this is one that changes the trainer's paths to the copy's.
loads: Callable[..., Any] = pickle.loads


class Parcel(NamedTuple):
    """A pickle, or the reason why there is none."""

    data: bytes
    python: tuple[int, int] | None = None
    """The Python version of the bytecode in `data`. None if there is no bytecode."""
    refusal: str | None = None

    def open(self) -> Any:
        if self.refusal:
            raise pickle.PicklingError(self.refusal)
        if self.python not in (None, sys.version_info[:2]):
            # Another version's bytecode would crash the worker.
            raise RuntimeError(
                "the trainer's code is for Python {}.{}, and this farm runs {}.{}".format(
                    *self.python or (), *sys.version_info[:2]
                )
            )
        return loads(self.data)


class _UnopenedSpec(EnvSpec):
    """Turns into the trainer's spec once more than its id is looked at."""

    def __getattribute__(self, name: str) -> Any:
        fields = object.__getattribute__(self, "__dict__")
        if name not in ("id", "namespace", "name", "version", "__class__"):
            spec = fields["entry_point"].open()
            fields.update(vars(spec))
            object.__setattr__(self, "__class__", type(spec))
        return object.__getattribute__(self, name)


_own_specs: dict[str, bytes] = {}
_own_table = bytearray()
_OVERRIDING = ".*Overriding environment"


def table_of(parcels: dict[str, Parcel]) -> bytes:
    """A registry, as it travels with each factory."""
    return zlib.compress(pickle.dumps(parcels), 1)


def note_own_specs() -> None:
    """For a template. Its workers keep the specs that the trainer has too, and so share them."""
    re.compile(_OVERRIDING, re.IGNORECASE)  # Workers find it cached, and copy fewer pages.
    for env_id, spec in gymnasium.registry.items():
        with contextlib.suppress(Exception):
            _own_specs[env_id] = pickle.dumps(spec, pickle.HIGHEST_PROTOCOL)
    _own_table[:] = table_of({env_id: Parcel(data) for env_id, data in _own_specs.items()})


@functools.lru_cache(maxsize=1)  # Envs that share a worker bring the same table.
def _register(table: bytes) -> None:
    if table == _own_table:  # Opening it would cost each worker a tenth of its memory.
        return
    parcels = pickle.loads(zlib.decompress(table))
    differing = {name: each for name, each in parcels.items() if each.data != _own_specs.get(name)}
    if differing:  # A module that is imported later may register its ids again.
        warnings.filterwarnings("ignore", message=_OVERRIDING)
    for env_id, parcel in differing.items():
        spec = EnvSpec(env_id, entry_point=parcel)
        spec.__class__ = _UnopenedSpec
        gymnasium.registry[env_id] = spec


def build(table: bytes, factory: Parcel) -> Any:
    """Call the factory, with the trainer's registry in place."""
    make = factory.open()
    _register(table)
    return make()


def make_wrapped(env: str | EnvSpec, kwargs: dict[str, Any], wrappers: list[Any]) -> Any:
    """The factory of `make_vec`."""
    if isinstance(env, str) and _game_ids.is_game_id(env):
        made = _game_ids.factory_of(env)(**kwargs)
    else:
        made = gymnasium.make(env, **kwargs)
    for wrapper in wrappers:
        made = wrapper(made)
    return made
