"""What every request passes first: who may call, and how much they may send."""

import ipaddress
import secrets
from collections.abc import Callable
from urllib.parse import urlsplit

from fastapi import HTTPException
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from colpali_rag.service.config import ServiceConfig

_OPEN_PATHS = {"/", "/static/app.js", "/static/app.css", "/health", "/openapi.json"}
_JSON_MB, _EMBEDDINGS_MB = 16, 128
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


class Guard:
    def __init__(self, app: ASGIApp, config: ServiceConfig, jobs_full: Callable[[], bool]) -> None:
        self._app, self._config, self._jobs_full = app, config, jobs_full
        self._active = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        upload = (scope["method"], path) == ("POST", "/documents")
        megabytes = self._config.max_upload_mb if upload else _EMBEDDINGS_MB if path == "/embeddings" else _JSON_MB
        too_large = HTTPException(413, f"The request is over the limit of {megabytes} MB.")
        received = 0

        async def limited() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > megabytes << 20:  # A chunked body states no length.
                raise too_large
            return message

        async def hardened(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        headers = Headers(scope=scope)
        refusal = self._stranger(scope, headers, path)
        if not refusal and int(headers.get("content-length", 0)) > megabytes << 20:
            refusal = too_large
        busy = self._active >= self._config.max_requests or (upload and self._jobs_full())
        if not refusal and busy and path != "/health":
            refusal = HTTPException(429, "The queue is full. Try again shortly.", {"Retry-After": "1"})
        if refusal:
            await JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)(
                scope, receive, hardened
            )
            return
        self._active += 1
        try:
            await self._app(scope, limited, hardened)
        finally:
            self._active -= 1

    def _stranger(self, scope: Scope, headers: Headers, path: str) -> HTTPException | None:
        host, origin, key = headers.get("host", ""), headers.get("origin"), self._config.api_key
        try:
            foreign = origin is not None and urlsplit(origin).netloc != host
            local = is_loopback(urlsplit(f"//{host}").hostname)
        except ValueError:
            return HTTPException(400, "The Host or Origin header is malformed.")
        if (site := headers.get("sec-fetch-site")) is not None:  # Unlike Host, this survives a proxy.
            foreign = site not in ("same-origin", "none") or (foreign and not key)
        if foreign and (scope["method"], path) != ("GET", "/"):
            return HTTPException(403, "Requests from other web sites are refused.")
        if not key:
            # The name matters too: another site's name can be made to resolve to this machine.
            if not local or not is_loopback((scope.get("client") or ("localhost",))[0]):
                return HTTPException(403, "Without an API key, the service answers on localhost only.")
        elif path not in _OPEN_PATHS:
            given = headers.get("authorization", "").encode("latin-1")
            if not secrets.compare_digest(given, f"Bearer {key}".encode()):
                return HTTPException(
                    401, "Send the API key as 'Authorization: Bearer KEY'.", {"WWW-Authenticate": "Bearer"}
                )
        return None
