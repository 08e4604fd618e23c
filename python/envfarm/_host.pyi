from collections.abc import Callable
from typing import Any

from envfarm._worker.source import Source

VERSION: str

# The statuses that Source.explain() may give a failure.
REFUSED: int
RAISED: int
FAULT: int
INTERRUPTED: int

def begin() -> bool:
    """Connects to the farm. False if no farm started this process."""

def begin_inherited(reseeds: bool, channel: int, lifeline: int, arena: int, output: int, /) -> bool:
    """Takes the place of begin() in a fork of the trainer."""

def map_shared_data() -> memoryview | None:
    """A new copy-on-write mapping of the data that the factories share, if there is any."""

def note_code(name: bytes, /, *files: bytes) -> None:
    """Gives the farm these files to watch, and makes the code's fingerprint."""

def confine_wants_paths() -> bool:
    """True in a template whose workers will be confined."""

def confine_allow(path: bytes, only_listing: bool, /) -> None:
    """Lets those workers read all beneath `path`, or only list the folders there."""

def confine_scratch() -> str | None:
    """This worker's scratch folder, if it is confined."""

def become(*argv: bytes) -> None:
    """Returns only in a worker: one forked from this template, or executed with `argv`."""

def prepare_heap() -> None: ...
def serve(source: Source, pickles: bool, /) -> int:
    """Runs the farm's requests until it hangs up, and returns the exit status."""

def open_inline(source: Source, /) -> object: ...
def slot() -> int | None: ...
def ports() -> tuple[int, int]:
    """The first port, and how many."""

def is_alone() -> bool | None:
    """Whether the running env has a worker to itself. None in a process that is no worker."""

# The cost, as digest() counts it, below which changed_attributes() can compare a value.
SMALL: int

def digest(value: object, stand_in: Callable[[Any], Any], limit: int, /) -> tuple[int, int, bool]:
    """A hash of the contents that is the same in every process, its cost, and whether it is flat.

    `stand_in` gives built-in values in the place of any other. The cost is about the size in bytes,
    and the hash stops where that passes `limit`. A flat value holds only scalars, lists, tuples,
    dicts and numeric arrays, and nothing else refers to a mutable part of it.
    """

def changed_attributes(
    watches: tuple[Any, ...], stand_in: Callable[[Any], Any], /
) -> list[tuple[Any, str]]:
    """The key and the name of each attribute that has been added, deleted, assigned or mutated.

    A watch is (key, object, first values by name, digests by name, names to skip). The object and
    the values may be weak references.
    """

def pack(value: object, pickles: bool = False, packed_space: bytes = b"", /) -> bytes: ...
def unpack(data: bytes, pickles: bool = False, packed_space: bytes = b"", /) -> Any: ...
