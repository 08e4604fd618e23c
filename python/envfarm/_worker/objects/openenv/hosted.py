"""An OpenEnv environment in a worker: a plain object whose calls go through the adapter."""

import asyncio
from typing import Any

from fastmcp import Client, FastMCP

from envfarm._codec.objects import type_name
from envfarm._worker.objects import results
from envfarm._worker.objects.event_loop import EventLoop
from envfarm._worker.objects.hosted_object import HostedObject
from envfarm._worker.objects.openenv.adapter import Adapter


class HostedEnvironment(HostedObject):
    """The start record stays with the environment itself, so its hooks and attributes count."""

    def __init__(self, made: Any, loop: EventLoop, pickles: bool) -> None:
        super().__init__(made, loop, pickles)
        self._name = type_name(type(made))
        self._object = Adapter(made, loop)

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"object": self._name}

    def _digest_of(self, result: Any, packed: bytes, is_all_info: bool) -> bytes:
        """A reply holds only JSON's values. If its one info is empty, its bytes will do."""
        if is_all_info or b"info" in packed or packed.count(b"metadata") > 1:
            return super()._digest_of(result, packed, is_all_info)
        return results.digest_of_bytes(packed)

    def _run(self, target: Any, verb: str, *details: Any) -> Any:
        name = details[0]
        is_adapted = not name.startswith("_") and hasattr(Adapter, name)
        return super()._run(self._object if is_adapted else self._layers[0], verb, *details)


def warm_up() -> None:
    """Calls a tool, as FastMCP imports and builds much on first use. It leaves no thread."""

    async def echo(text: str) -> str:
        return text

    async def use_a_tool() -> None:
        server = FastMCP("warm-up")
        server.tool(echo)
        async with Client(server) as client:
            await client.list_tools()
            await client.call_tool("echo", {"text": ""})

    asyncio.run(use_a_tool())
