"""Drop clients that have stopped sending or reading, so that they hold nothing for ever."""

import anyio
from fastapi import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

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
