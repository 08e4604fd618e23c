"""Where the trainer's paths lie in the farm's copy of its project."""

import io
import os
import pickle
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Any

_TEXT_OPCODES = pickle.SHORT_BINUNICODE[0], pickle.BINUNICODE[0]


class Paths:
    def __init__(self, tree: str, settings: dict[str, Any]) -> None:
        self.tree = tree
        self._wholly_sent = {*settings["folders"], *settings["anchors"]}
        self._prefix: str | None = settings["prefix"]

    def here(self, trainers: str) -> str:
        return os.path.normpath(self.tree + os.path.normpath(f"/{trainers}"))

    def moved(self, text: str) -> str:
        """The farm's path, if the text is the absolute path of something that was sent."""
        if not self._prefix or not text.startswith(self._prefix):
            return text
        sent = os.path.normpath(text) in self._wholly_sent or os.path.isfile(self.here(text))
        return self.tree + text if sent else text

    def moved_back(self, value: Any) -> Any:
        """Plain data with the trainer's paths, which are the same on every farm."""
        if type(value) in (list, tuple):
            return type(value)(map(self.moved_back, value))
        if type(value) is dict:
            return {name: self.moved_back(item) for name, item in value.items()}
        if (type(value) is str or isinstance(value, PurePosixPath)) and (
            text := str(value)
        ).startswith(self.tree + os.sep):
            return type(value)(text.removeprefix(self.tree))
        return value

    def loads(self, data: bytes, *, buffers: Iterable[Any] = ()) -> Any:
        """As `pickle.loads`, but with paths moved. Only Python's slow unpickler can do that."""
        if not self._prefix or self._prefix.encode("utf-8", "surrogatepass") not in data:
            return pickle.loads(data, buffers=buffers)
        unpickler: Any = pickle._Unpickler(io.BytesIO(data), buffers=buffers)
        usual = unpickler.dispatch

        def then_move(opcode: int) -> Any:
            def load(_: object) -> None:
                usual[opcode](unpickler)
                unpickler.stack[-1] = self.moved(unpickler.stack[-1])

            return load

        unpickler.dispatch = usual | {opcode: then_move(opcode) for opcode in _TEXT_OPCODES}
        return unpickler.load()
