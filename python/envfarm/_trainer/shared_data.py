"""The large parts of a batch's pickles, each kept once, in a file in memory that workers map."""

import collections
import fcntl
import hashlib
import os
import secrets
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

_ALIGNMENT = 64  # Enough for any dtype and vector instruction.


class Extent(NamedTuple):
    offset: int
    size: int


class SharedData:
    def __init__(self) -> None:
        self.name = secrets.token_hex(16)
        self._file = open(  # noqa: SIM115
            os.memfd_create("envfarm-shared-data", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING), "wb"
        )
        self._extents: dict[tuple[bytes, int | None], Extent] = {}
        # Each view is kept, so that no other can come to have its address.
        self._digests: dict[tuple[int, int], tuple[bytes, memoryview]] = {}

    def add_buffers(self, views: Iterable[memoryview]) -> list[Extent]:
        """Store the arrays of one factory. Equal ones stay apart, as the env may write to one."""
        seen: collections.Counter[bytes] = collections.Counter()
        extents = []
        for view in views:
            digest = self._digest_of(view)
            extents.append(self._store((digest, seen[digest]), view, _ALIGNMENT))
            seen[digest] += 1
        return extents

    def add_frames(self, frames: Iterable[bytes]) -> list[Extent]:
        """Store a pickle by its frames, most of which other factories' pickles may have too."""
        extents: list[Extent] = []
        for frame in frames:
            extent = self._store((hashlib.sha256(frame).digest(), None), frame, 1)
            if extents and sum(extents[-1]) == extent.offset:
                extents[-1] = Extent(extents[-1].offset, extents[-1].size + extent.size)
            else:
                extents.append(extent)
        return extents

    def seal(self) -> None:
        self._digests.clear()
        self._file.flush()
        seals = fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_WRITE
        fcntl.fcntl(self._file, fcntl.F_ADD_SEALS, seals)

    def fileno(self) -> int:
        return self._file.fileno()

    def close(self) -> None:
        self._file.close()

    def _digest_of(self, view: memoryview) -> bytes:
        place = np.frombuffer(view, np.uint8).ctypes.data, view.nbytes
        if place not in self._digests:
            self._digests[place] = hashlib.sha256(view).digest(), view
        return self._digests[place][0]

    def _store(
        self, key: tuple[bytes, int | None], content: bytes | memoryview, alignment: int
    ) -> Extent:
        if key not in self._extents:
            self._file.write(bytes(-self._file.tell() % alignment))
            self._extents[key] = Extent(self._file.tell(), self._file.write(content))
        return self._extents[key]
