"""Drop clients that have stopped sending or reading, so that they hold nothing for ever."""

import asyncio

import anyio
from fastapi import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

SILENCE_SECONDS: float = 30


class _UnreadError(Exception):
    """The client takes no more of its response."""


class ClientTimeouts:
    """Ends the request, under any server."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        body_due = True  # After the body, `receive` only waits for the client to leave.

        async def timed_receive() -> Message:
            nonlocal body_due
            with anyio.move_on_after(SILENCE_SECONDS if body_due else None):
                message = await receive()
                body_due = body_due and message.get("more_body", False)
                return message
            if not body_due:  # The response has begun meanwhile.
                return await receive()
            detail = f"The request's body was silent for {SILENCE_SECONDS:g} seconds. Send it again."
            raise HTTPException(408, detail, {"Connection": "close"})

        async def timed_send(message: Message) -> None:
            nonlocal body_due
            body_due = False
            with anyio.move_on_after(SILENCE_SECONDS):
                await send(message)
                return
            raise _UnreadError

        try:
            await self._app(scope, timed_receive, timed_send)
        except* _UnreadError:
            pass


class WatchedConnection(H11Protocol):
    """Closes the socket where an app cannot: before a request's headers end, and after its response is queued."""

    _received = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._watch = self.loop.call_later(SILENCE_SECONDS, self._check, 0, 0)

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        super().data_received(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._watch.cancel()
        super().connection_lost(exc)

    def _check(self, received_before: int, unsent_before: int) -> None:
        unsent = self.transport.get_write_buffer_size()
        if unsent:
            silent = unsent == unsent_before
        else:
            between_requests = self.cycle is None or self.cycle.response_complete
            # After a response, uvicorn's keep-alive timer runs until the next byte arrives.
            silent = between_requests and not self.timeout_keep_alive_task and self._received == received_before
        if silent:
            self.transport.abort()
        else:
            self._watch = self.loop.call_later(SILENCE_SECONDS, self._check, self._received, unsent)
