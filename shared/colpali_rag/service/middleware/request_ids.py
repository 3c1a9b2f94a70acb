"""An id for each request, which its reply, its error and its line in the log all carry."""

import json
import logging
import re
import uuid
from urllib.parse import quote

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

logger = logging.getLogger(__name__)

HEADER = "X-Request-ID"
# Anything else could forge a line of the log.
_PLAIN = re.compile(r"[\w.:/+=@-]{1,200}", re.ASCII)


class RequestIds:
    """Takes the caller's id if it is a plain one, and else makes one."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return

        given = Headers(scope=scope).get(HEADER, "")
        request_id = given if _PLAIN.fullmatch(given) else uuid.uuid4().hex
        scope.setdefault("state", {})["request_id"] = request_id
        reply = _Reply(scope, send, request_id)
        try:
            await self._app(scope, receive, reply.send)
        except Exception:
            logger.exception("Request %s failed.", request_id, extra={"request_id": request_id})
            if not reply.has_begun:
                await JSONResponse({"detail": "An internal error."}, 500)(scope, receive, reply.send)
            raise


class _Reply:
    """One response on its way out. An error's head waits for its body, whose length the id changes."""

    def __init__(self, scope: Scope, send: Send, request_id: str) -> None:
        self._scope = scope
        self._send = send
        self._id = request_id
        self._error_head: Message | None = None
        self.has_begun = False

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.has_begun = True
            self._log(message["status"])
            headers = MutableHeaders(scope=message)
            headers[HEADER] = self._id
            if message["status"] >= 400 and headers.get("content-type") == "application/json":
                self._error_head = message
                return
        elif self._error_head:
            head, self._error_head = self._error_head, None
            if message.get("body") and not message.get("more_body"):
                message["body"] = json.dumps({**json.loads(message["body"]), "request_id": self._id}).encode()
                MutableHeaders(scope=head)["content-length"] = str(len(message["body"]))
            await self._send(head)
        await self._send(message)

    def _log(self, status: int) -> None:
        method = self._scope["method"]
        level = logging.WARNING if status >= 500 else logging.INFO
        if method == "GET" and status < 400:
            # The web page and health checks ask all the time.
            level = logging.DEBUG
        path = quote(self._scope["path"], errors="replace")
        logger.log(level, "Request %s: %s %s %d", self._id, method, path, status, extra={"request_id": self._id})
