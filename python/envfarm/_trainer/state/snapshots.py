"""Users' snapshots of envs, and the state that a vector env puts in a checkpoint."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import gymnasium

from envfarm import _client
from envfarm._codec.spaces import adopt_generators, generators_of, walk
from envfarm._trainer.options import FOREVER
from envfarm.errors import UsageError

_STATE_FORMAT = 1


class Snapshot:
    """Where an env was when `snapshot()` was called. It never changes, and it pickles.

    `bytes(snapshot)` can be stored, and `Snapshot.from_bytes` opens that in any later release.
    """

    __slots__ = ("_data",)

    def __init__(self, data: bytes) -> None:
        self._data = data

    @classmethod
    def from_bytes(cls, data: bytes | bytearray | memoryview) -> Self:
        """Open stored bytes. It raises `UsageError` if they are damaged or are no snapshot."""
        data = memoryview(data).tobytes()
        _client.check_snapshot(data)
        return cls(data)

    def __bytes__(self) -> bytes:
        return self._data

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Snapshot) and self._data == other._data

    def __hash__(self) -> int:
        return hash(self._data)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._data,)

    def __repr__(self) -> str:
        return f"<envfarm.Snapshot of {len(self._data)} bytes>"


# Stored pickles name the class by this module, so it must be the public one.
Snapshot.__module__ = "envfarm"


def start_restore(
    batch: _client.Batch, envs: list[int], snapshots: Sequence[object], seed: int | None
) -> None:
    """Send a snapshot for each of `envs`. The first gets `seed`, the next `seed + 1`, and so on."""
    requests = []
    for place, snapshot in enumerate(snapshots):
        if not isinstance(snapshot, Snapshot):
            raise TypeError(
                f"restore takes an envfarm.Snapshot, not {type(snapshot).__name__}: "
                "stored bytes are opened by Snapshot.from_bytes"
            )
        requests.append([bytes(snapshot), None if seed is None else operator.index(seed) + place])
    batch.start_restore(envs, requests)


def restore(
    batch: _client.Batch, envs: list[int], snapshots: object, seed: int | None
) -> tuple[Any, Any]:
    """Restore one snapshot in all of `envs`, or a list's in each. It returns what a reset does."""
    batch.drain()
    listed = snapshots if isinstance(snapshots, list | tuple) else [snapshots] * len(envs)
    start_restore(batch, envs, listed, seed)
    try:
        return batch.wait_reset(FOREVER)
    except BaseException:
        batch.results_lost = True
        raise


def _parts(spaces: Iterable[gymnasium.Space[Any]]) -> list[tuple[str, Any]]:
    return [part for place, space in enumerate(spaces) for part in walk(space, str(place))]


def state_dict(
    batch: _client.Batch, count: int, spaces: Iterable[gymnasium.Space[Any]]
) -> dict[str, Any]:
    """`spaces` are the trainer's own, whose generators decide what `sample` gives next."""
    return {
        "format": _STATE_FORMAT,
        "snapshots": [batch.snapshot(env) for env in range(count)],
        "space_generators": _client.pack(generators_of(_parts(spaces)), False),
    }


def _snapshots_in(state: object, count: int) -> list[Snapshot]:
    if not isinstance(state, Mapping) or "format" not in state:
        raise UsageError("load_state_dict takes what a vector env's state_dict returned")
    if state["format"] != _STATE_FORMAT:
        raise UsageError(
            f"the state has format {state['format']!r}, and this envfarm reads only format "
            f"{_STATE_FORMAT}: upgrade it"
        )
    if missing := {"snapshots", "space_generators"} - state.keys():
        raise UsageError(f"the state is not whole: it has no {' and no '.join(sorted(missing))}")
    if len(state["snapshots"]) != count:
        raise UsageError(f"the state is of {len(state['snapshots'])} envs, and there are {count}")
    return [Snapshot(memoryview(data).tobytes()) for data in state["snapshots"]]


def load_state_dict(
    batch: _client.Batch,
    count: int,
    spaces: Iterable[gymnasium.Space[Any]],
    state: Mapping[str, Any],
) -> tuple[Any, Any]:
    snapshots = _snapshots_in(state, count)
    generators = _client.unpack(state["space_generators"], False)
    results = restore(batch, list(range(count)), snapshots, None)
    adopt_generators(_parts(spaces), generators)
    return results
