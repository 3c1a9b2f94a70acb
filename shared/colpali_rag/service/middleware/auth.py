"""What every request passes first: who may call, and whether there is room for them."""

import ipaddress
import secrets
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

from fastapi import HTTPException
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from colpali_rag.service.access import Access
from colpali_rag.service.config import ServiceConfig

STATIC = Path(__file__).parents[1] / "static"
_OPEN_PATHS = {"/", "/health", "/openapi.json", *(f"/static/{file.name}" for file in STATIC.iterdir())}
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


class Auth:
    """Middleware that checks the key and the origin, turns requests away when there are too many, and sets headers."""

    def __init__(
        self, app: ASGIApp, config: ServiceConfig, keys: dict[str, Access], jobs_full: Callable[[], bool]
    ) -> None:
        self._app = app
        self._config = config
        self._keys = keys
        self._jobs_full = jobs_full
        self._active = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        path = scope["path"].removeprefix(scope.get("root_path", ""))

        async def hardened(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = self._stranger(scope, path) or self._busy(scope, path)
        if refusal:
            response = JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)
            await response(scope, receive, hardened)
            return
        self._active += 1
        try:
            await self._app(scope, receive, hardened)
        finally:
            self._active -= 1

    def _busy(self, scope: Scope, path: str) -> HTTPException | None:
        is_upload = (scope["method"], path) == ("POST", "/documents")
        full = self._active >= self._config.max_requests or (is_upload and self._jobs_full())
        if full and path != "/health":
            return HTTPException(429, "The queue is full. Try again shortly.", {"Retry-After": "1"})
        return None

    def _stranger(self, scope: Scope, path: str) -> HTTPException | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        origin = headers.get("origin")
        try:
            foreign = origin is not None and urlsplit(origin).netloc != host
            local = is_loopback(urlsplit(f"//{host}").hostname)
        except ValueError:
            return HTTPException(400, "The Host or Origin header is malformed.")
        site = headers.get("sec-fetch-site")  # Unlike Host, this survives a proxy.
        if site is not None:
            foreign = site not in ("same-origin", "none") or (foreign and not self._keys)
        if foreign and (scope["method"], path) != ("GET", "/"):
            return HTTPException(403, "Requests from other web sites are refused.")
        access: Access | None = None
        if not self._keys:
            access = Access()
            # The name matters too: another site's name can be made to resolve to this machine.
            if not local or not is_loopback((scope.get("client") or ("localhost",))[0]):
                return HTTPException(403, "Without an API key, the service answers on localhost only.")
        elif path not in _OPEN_PATHS:
            given = headers.get("authorization", "").encode("latin-1")
            for key, rights in self._keys.items():
                if secrets.compare_digest(given, f"Bearer {key}".encode()):
                    access = rights
            if access is None:
                return HTTPException(
                    401, "Send the API key as 'Authorization: Bearer KEY'.", {"WWW-Authenticate": "Bearer"}
                )
        scope.setdefault("state", {})["colpali_rag_access"] = access
        return None
