"""How much a request may send. FastAPI enforces the limits; this words its refusal like every other error."""

from starlette.middleware.body_limit import MAX_BODY_SIZE_SCOPE_KEY
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MB = 1 << 20
JSON_MB = 16
EMBEDDINGS_MB = 128


class ExplainBodyLimit:
    """The stock refusal is often plain text, and never names the limit."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refused = False

        async def explained(message: Message) -> None:
            nonlocal refused
            if message["type"] == "http.response.start" and message["status"] == 413:
                refused = True
                detail = f"The request is over the limit of {scope[MAX_BODY_SIZE_SCOPE_KEY] // MB} MB."
                await JSONResponse({"detail": detail}, 413)(scope, receive, send)
            elif not refused:
                await send(message)

        await self._app(scope, receive, explained)
