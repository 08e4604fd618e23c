"""What stands between a client and OpenEnv's server: access, sizes, and noticing who has gone."""

import asyncio
import contextlib
import hmac
import json
from collections.abc import Awaitable, Callable
from typing import Any

from fastapi.requests import HTTPConnection
from fastapi.responses import JSONResponse
from openenv.core.env_server import WSErrorResponse

from envfarm.openenv._server import Server, StandIn, on_session

Event = dict[str, Any]
Receive = Callable[[], Awaitable[Event]]
Send = Callable[[Event], Awaitable[None]]

_DISCONNECT = "websocket.disconnect"
_ORDERLY_CLOSES = 1000, 1001
_SLOW_SECONDS = 0.25


def _asks_for_state(text: str) -> bool:
    if "state" not in text and "\\u" not in text:
        return False
    try:
        return bool(json.loads(text) == {"type": "state"})
    except (ValueError, RecursionError):
        return False


class _Inbox:
    """A socket's events. Once a request is slow it reads ahead, to notice a client that has gone.

    Until then the server reads the socket itself, which saves a task switch for each message.
    """

    def __init__(self, receive: Receive) -> None:
        self.taken = 0
        self._receive = receive
        self._is_awaited = False
        self._timer: asyncio.TimerHandle | None = None
        self._reader: asyncio.Task[None] | None = None
        self._ahead: asyncio.Queue[Event] = asyncio.Queue(1)

    async def take(self) -> Event:
        self.taken += 1
        if self._reader:
            return await self._ahead.get()
        self._is_awaited = True
        event = await self._receive()
        self._is_awaited = False
        if not self._timer:
            self._check_later()
        return event

    def close(self) -> None:
        for pending in self._timer, self._reader:
            if pending:
                pending.cancel()

    def _check_later(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(_SLOW_SECONDS, self._check, self.taken)

    def _check(self, taken_then: int) -> None:
        self._timer = None
        if self._is_awaited:
            return
        if self.taken == taken_then:
            self._reader = asyncio.create_task(self._read_ahead())
        else:
            self._check_later()

    async def _read_ahead(self) -> None:
        while (event := await self._receive())["type"] != _DISCONNECT:
            await self._ahead.put(event)
        await self._ahead.put(event)


class _WebSocket:
    """One connection, as OpenEnv's server is to see it."""

    def __init__(self, server: Server, scope: Event, receive: Receive, send: Send) -> None:
        self._server = server
        self._scope, self._receive, self._send = scope, receive, send
        self._is_mcp = scope["path"] == "/mcp"
        self._named = not self._is_mcp and HTTPConnection(scope).query_params.get("session_id")
        self._env = server.named_session(self._named) if self._named else None
        self._inbox = _Inbox(self._read)
        self._is_gone = False

    async def serve(self) -> None:
        on_session.set(self._adopt)
        with contextlib.closing(self._inbox):
            await self._server.app(self._scope, self._next_event, self._reply)

    def _adopt(self, env: StandIn) -> None:
        """A client that reconnects is given such a session, with nothing to show that it is new."""
        self._env = env
        env.needs_reset = True

    def _is_attached(self) -> bool:
        """The server reads on after the handshake only if it lets this socket use the session."""
        return self._inbox.taken > 1

    async def _read(self) -> Event:
        event = await self._receive()
        if event["type"] == _DISCONNECT:
            self._is_gone = True
            if self._env and not self._named:
                self._env.close()
            elif self._named and self._is_attached() and event.get("code") not in _ORDERLY_CLOSES:
                await asyncio.shield(self._server.end_session(self._named))
        return event

    async def _next_event(self) -> Event:
        event = await self._inbox.take()
        if self._env:
            self._env.failure = None
            if not self._is_mcp and _asks_for_state(event.get("text") or ""):
                await self._env.fetch_state()
        return event

    async def _reply(self, event: Event) -> None:
        failure = self._env and self._env.failure
        if failure and self._is_attached() and event.get("text", "").startswith('{"type":"error"'):
            event = {**event, "text": WSErrorResponse(data=failure.details).model_dump_json()}
        try:
            if not self._is_gone:
                await self._send(event)
        except OSError:
            pass  # The next read shows that the client has gone.


class Gateway:
    """The ASGI application."""

    def __init__(self, server: Server, token: bytes | None, max_message: int) -> None:
        self._server = server
        self._token = token
        self._max_message = max_message

    async def __call__(self, scope: Event, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._server.app(scope, receive, send)
        elif refusal := self._refusal(HTTPConnection(scope)):
            await refusal(scope, receive, send)
        elif scope["type"] == "websocket":
            await _WebSocket(self._server, scope, receive, send).serve()
        else:
            await self._serve_request(scope, receive, send)

    def _refusal(self, request: Any) -> Any:
        if self._token is None:
            # Browsers let any page open a WebSocket to loopback, and say which page it is.
            origin = request.headers.get("origin")
            if origin and origin.partition("://")[2] != request.headers.get("host"):
                return JSONResponse({"detail": "web pages of other sites are refused"}, 403)
            return None
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        is_right = hmac.compare_digest(given.encode("latin-1"), self._token)
        if (is_right and scheme.lower() == "bearer") or request.scope["path"] == "/health":
            return None
        detail = "send the gateway's token in the header 'Authorization: Bearer TOKEN'"
        return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})

    async def _serve_request(self, scope: Event, receive: Receive, send: Send) -> None:
        body = bytearray()
        more = True
        while more:
            if (event := await receive())["type"] == "http.disconnect":
                return
            body += event.get("body", b"")
            more = event.get("more_body", False)
            if len(body) > self._max_message:
                detail = f"the body is over {self._max_message} bytes, the gateway's --max-message"
                await JSONResponse({"detail": detail}, 413)(scope, receive, send)
                return
        unread = [{"type": "http.request", "body": bytes(body)}]

        async def receive_again() -> Event:
            return unread.pop() if unread else await receive()

        await self._server.app(scope, receive_again, send)
