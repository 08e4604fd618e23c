"""Starts the gateway, and runs it until a signal stops it."""

import asyncio
import gc
import socket

import uvicorn

from envfarm import aio
from envfarm.openenv._connection import Gateway
from envfarm.openenv._kinds import kind_of
from envfarm.openenv._server import Server
from envfarm.openenv._session import Service
from envfarm.openenv._settings import Settings

# The first lease may wait for a farm to import the env.
_FIRST_SLOT_SECONDS = 60
_SHUTDOWN_SECONDS = 2


async def _describe(settings: Settings, farmer: aio.Farmer) -> Service:
    """Build one env, so that health, schemas and metadata never need a slot afterwards."""
    async with farmer.acquire(
        settings.name, _FIRST_SLOT_SECONDS, **settings.lease_options()
    ) as env:
        kind = await kind_of(env)
        return Service(settings, farmer, kind, await kind(env).describe(settings.name))


async def _serve(settings: Settings, token: bytes | None, listener: socket.socket) -> None:
    async with aio.Farmer(settings.farms, key_file=settings.key_file) as farmer:
        server = Server(await _describe(settings, farmer))
        config = uvicorn.Config(
            Gateway(server, token, settings.max_message),
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            backlog=socket.SOMAXCONN,
            # An MCP client has a WebSocket and an HTTP connection.
            limit_concurrency=2 * settings.max_sessions + 64,
            ws_max_size=settings.max_message,
            ws_per_message_deflate=False,
            ssl_certfile=settings.tls_cert,
            ssl_keyfile=settings.tls_key,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        gc.freeze()  # Going through OpenEnv's modules would hold up every session.
        host, port = listener.getsockname()[:2]
        print(f"listening on {f'[{host}]' if ':' in host else host}:{port}", flush=True)
        await uvicorn.Server(config).serve([listener])


def serve(settings: Settings, token: bytes | None, listener: socket.socket) -> None:
    # This is uvloop where that is installed, as under OpenEnv's own server.
    with asyncio.Runner(loop_factory=uvicorn.Config(None).get_loop_factory()) as runner:
        runner.run(_serve(settings, token, listener))
