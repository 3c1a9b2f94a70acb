"""Put one request to the OpenAI-compatible server that the caller named, and to no other."""

import json
import math
import re
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import httpx

from colpali_rag.answer.prompt import MAX_IMAGES
from colpali_rag.answer.replies import Reply
from colpali_rag.errors import AnswerError, InputError
from colpali_rag.util.http import check_access, client_for, without_base64
from colpali_rag.util.retries import RETRY_STATUSES, TransientError, retrying
from colpali_rag.util.spans import timed
from colpali_rag.util.urls import is_http_url, is_url, split_url, without_secrets

Body = dict[str, Any]

_CONNECT_SECONDS = 10


class _FormatRefusedError(AnswerError):
    """The server refused a request, and named its `response_format`."""


@dataclass(frozen=True)
class LlmClient:
    """A client of one chat server. It sends that server its own key, and nothing from the environment."""

    base_url: str = field(repr=False)
    api_key: str | None = field(repr=False)
    timeout: float | None
    max_retries: int
    # If so, a server that refuses `response_format` is asked without it.
    has_schema_in_prompt: bool = False

    def __post_init__(self) -> None:
        if not (self.base_url and is_url(self.base_url) and is_http_url(self.base_url)):
            raise InputError("Name the answer server and its model, such as http://localhost:8000/v1 for vLLM.")
        check_access(self.base_url, self.api_key)
        if not (self.timeout is None or (isinstance(self.timeout, Real) and self.timeout > 0)):
            raise InputError(f"timeout is a number of seconds above 0, or None for no limit, not {self.timeout!r}.")
        if not (isinstance(self.max_retries, Integral) and self.max_retries >= 0):
            raise InputError(f"max_retries must be a whole number of 0 or more, not {self.max_retries!r}.")

    @property
    def name(self) -> str:
        return without_secrets(self.base_url).partition("?")[0]

    @property
    def _timeouts(self) -> httpx.Timeout:
        if self.timeout is None or math.isinf(self.timeout):
            return httpx.Timeout(None, connect=_CONNECT_SECONDS)
        return httpx.Timeout(self.timeout, connect=min(self.timeout, _CONNECT_SECONDS))

    def complete(self, body: Body, on_token: Callable[[str], object] | None, cancel: threading.Event | None) -> Reply:
        timings: dict[str, float] = {}
        attributes = {
            "gen_ai.provider.name": "openai",
            "gen_ai.request.model": body["model"],
            "gen_ai.request.max_tokens": body.get("max_tokens"),
            "server.address": split_url(self.base_url).hostname,
        }
        with timed(timings, "generate", body["model"], attributes) as span:
            reply = self._complete_in_any_format(body, on_token, cancel)
            if reply.finish_reason:
                span.set_attribute("gen_ai.response.finish_reasons", [reply.finish_reason])
            if reply.usage:
                span.set_attribute("gen_ai.usage.input_tokens", reply.usage.prompt_tokens)
                span.set_attribute("gen_ai.usage.output_tokens", reply.usage.completion_tokens)
        reply.seconds = timings["generate"]
        return reply

    def _complete_in_any_format(
        self, body: Body, on_token: Callable[[str], object] | None, cancel: threading.Event | None
    ) -> Reply:
        try:
            return self._complete(body, on_token, cancel)
        except _FormatRefusedError as error:
            if not self.has_schema_in_prompt:
                raise
            reply = self._complete({key: body[key] for key in body if key != "response_format"}, on_token, cancel)
            reply.schema_refusal = str(error)
            return reply

    def _complete(self, body: Body, on_token: Callable[[str], object] | None, cancel: threading.Event | None) -> Reply:
        body = {**body, "stream": True}
        policy = retrying(self.max_retries)
        if cancel:
            policy = policy.copy(sleep=cancel.wait)
        try:
            reply: Reply = policy(self._attempt, body, on_token, cancel)
        except (TransientError, httpx.InvalidURL) as error:
            raise AnswerError(
                f"{self.name} gave no answer in {self.max_retries + 1} tries ({error}). Check that it is running at "
                "that address; if it is only slow, raise the timeout."
            ) from error
        reply.require_text()
        return reply

    def _attempt(self, body: Body, on_token: Callable[[str], object] | None, cancel: threading.Event | None) -> Reply:
        reply = Reply(self.name)
        try:
            with (
                _cancellable(cancel) as extensions,
                client_for(self.base_url, self.api_key, self._timeouts, AnswerError) as client,
                client.stream("POST", self._endpoint(), content=json.dumps(body), extensions=extensions) as response,
            ):
                if response.is_success:
                    for piece in reply.read(response.headers.get("content-type", ""), response.iter_bytes()):
                        if on_token:
                            on_token(piece)
                    return reply
                response.read()
        except httpx.RequestError as error:
            what = str(error)
            if isinstance(error, httpx.TimeoutException):
                waited = self._timeouts.connect if isinstance(error, httpx.ConnectTimeout) else self._timeouts.read
                what = f"timed out after {waited:g} s" if waited else "timed out"
            # A second try would repeat what the caller has already shown.
            if reply.pieces:
                raise AnswerError(f"The answer from {self.name} broke off ({what}). Ask again.") from error
            raise TransientError(what) from error

        if response.status_code in (400, 422) and _adapt(body, response.text):
            return self._attempt(body, on_token, cancel)
        raise self._refusal(response)

    def _endpoint(self) -> str:
        """A user name and password in it become basic authentication, in place of the key."""
        parts = split_url(self.base_url)
        path = parts.path.rstrip("/").removesuffix("/chat/completions")
        return parts._replace(path=f"{path}/chat/completions", fragment="").geturl()

    def _refusal(self, response: httpx.Response) -> Exception:
        status = response.status_code
        text = without_base64(response.text)
        limit = re.search(r"At most (\d+) image", text)
        if limit:
            return AnswerError(
                f"{self.name} takes at most {limit[1]} image(s) in a prompt. Pass max_images={limit[1]} "
                f"(--max-images), or start vLLM with --limit-mm-per-prompt '{{\"image\": {MAX_IMAGES}}}'."
            )
        if status in RETRY_STATUSES:
            return TransientError(f"HTTP {status}: {text}", response.headers.get("retry-after"))
        if status in (400, 422) and re.search("response.format|json_schema", text):
            return _FormatRefusedError(f"{self.name} answered HTTP {status}: {text}")
        hints = {401: " Check the API key.", 404: " Check the model's name, and that the URL ends in /v1."}
        return AnswerError(f"{self.name} answered HTTP {status}: {text}{hints.get(status, '')}")


def _adapt(body: Body, complaint: str) -> bool:
    """Say the same in the way that the server asks for, if its complaint names one."""
    if "max_tokens" in body and "max_completion_tokens" in complaint and "max_completion_tokens" not in body:
        body["max_completion_tokens"] = body.pop("max_tokens")
        return True
    return "stream_options" in complaint and body.pop("stream_options", None) is not None


@contextmanager
def _cancellable(cancel: threading.Event | None) -> Iterator[dict[str, Any]]:
    """Yield httpx extensions for a request that `cancel` cuts off. Only a shutdown wakes a blocked read."""
    if cancel is None:
        yield {}
        return
    ended = threading.Event()

    def watch(connection: socket.socket) -> None:
        with connection, suppress(OSError):
            while not ended.wait(0.05):
                if cancel.is_set():
                    connection.shutdown(socket.SHUT_RDWR)
                    return

    def trace(event: str, info: dict[str, Any]) -> None:
        if event.endswith(".connect_tcp.complete"):
            connection = info["return_value"].get_extra_info("socket").dup()  # TLS detaches the original.
            threading.Thread(target=watch, args=(connection,), name="colpali-rag-cancel", daemon=True).start()

    def check() -> None:
        if cancel.is_set():
            raise AnswerError("The question was cancelled.")

    check()
    try:
        yield {"trace": trace}
    except Exception:
        check()  # Hanging up looks like the server's failure.
        raise
    finally:
        ended.set()
