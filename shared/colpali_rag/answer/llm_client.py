"""Put one request to the OpenAI-compatible server that the caller named, and to no other."""

import ipaddress
import re
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from colpali_rag.answer.prompt import MAX_IMAGES
from colpali_rag.answer.replies import Reply
from colpali_rag.errors import AnswerError, InputError
from colpali_rag.util.retries import RETRY_STATUSES, TransientError, retrying
from colpali_rag.util.urls import is_http_url, is_url, split_url, without_secrets

Body = dict[str, Any]

_OWN_HEADERS = ("host", "content-length", "accept-encoding")


@dataclass(frozen=True)
class LlmClient:
    base_url: str = field(repr=False)
    api_key: str | None = field(repr=False)
    timeout: float
    max_retries: int

    def __post_init__(self) -> None:
        if not (self.base_url and is_url(self.base_url) and is_http_url(self.base_url)):
            raise InputError("Name the answer server and its model, such as http://localhost:8000/v1 for vLLM.")
        parts = split_url(self.base_url)
        if "@" in parts.query or "@" in parts.fragment:  # Read as part of the address, it would show in errors.
            raise InputError("The password in the server's URL holds ? or #. Write them as %3F and %23.")
        if self.api_key and not re.fullmatch(r"[!-~]+", self.api_key):
            raise InputError("The API key holds a space, a line break or a non-ASCII character. Copy it again.")

    @property
    def name(self) -> str:
        return without_secrets(self.base_url).partition("?")[0]

    def complete(self, body: Body, on_token: Callable[[str], object] | None, cancel: threading.Event | None) -> Reply:
        import httpx2  # With openai, these take a second to import.

        body = dict(body)
        policy = retrying(self.max_retries)
        if cancel:
            policy = policy.copy(sleep=cancel.wait)
        try:
            reply: Reply = policy(self._attempt, body, on_token, cancel)
        except (TransientError, httpx2.InvalidURL) as error:
            raise AnswerError(
                f"{self.name} gave no answer in {self.max_retries + 1} tries ({error}). Check that it is running at "
                "that address; if it is only slow, raise the timeout."
            ) from error
        reply.require_text()
        return reply

    def _attempt(self, body: Body, on_token: Callable[[str], object] | None, cancel: threading.Event | None) -> Reply:
        import httpx2
        import openai

        reply = Reply(self.name)
        try:
            with (
                _cancellable(cancel) as extensions,
                self._client(extensions) as client,
                client.chat.completions.create(
                    model=body["model"], messages=[], stream=True, extra_body=body
                ) as stream,
            ):
                response = stream.response
                for piece in reply.read(response.headers.get("content-type", ""), response.iter_bytes()):
                    if on_token:
                        on_token(piece)
        except openai.APIStatusError as error:
            if error.status_code in (400, 422) and _adapt(body, error.response.text):
                return self._attempt(body, on_token, cancel)
            raise self._refusal(error.response) from None
        except (openai.APIConnectionError, httpx2.RequestError) as error:
            timed_out = isinstance(error, openai.APITimeoutError | httpx2.TimeoutException)
            what = f"timed out after {self.timeout:g} s" if timed_out else str(error.__cause__ or error)
            if reply.pieces:  # A second try would repeat what the caller has already shown.
                raise AnswerError(f"The answer from {self.name} broke off ({what}). Ask again.") from error
            raise TransientError(what) from error
        return reply

    def _client(self, extensions: dict[str, Any]) -> Any:
        import httpx2
        import openai

        parts = split_url(self.base_url)
        path = parts.path.rstrip("/").removesuffix("/chat/completions")

        def prepare(request: httpx2.Request) -> None:
            # The library adds an organization, a project and any other headers that it finds in the environment.
            headers = {name: request.headers[name] for name in _OWN_HEADERS if name in request.headers}
            request.headers = httpx2.Headers(
                {**headers, "Content-Type": "application/json", "User-Agent": "colpali-rag"}
            )
            if "@" in parts.netloc:
                next(httpx2.BasicAuth(request.url.username, request.url.password).auth_flow(request))
            elif self.api_key:
                request.headers["Authorization"] = f"Bearer {self.api_key}"
            if parts.query:
                request.url = request.url.copy_with(query=parts.query.encode())
            request.extensions = {**request.extensions, **extensions}

        # With a transport of its own, the client looks for no proxy.
        transport = httpx2.HTTPTransport() if _is_this_machine(parts.hostname or "") else None
        try:
            http = httpx2.Client(transport=transport, event_hooks={"request": [prepare]})
        except (ImportError, ValueError) as error:
            raise AnswerError(
                f"The proxy in the environment cannot be used ({error}). Mend it, or add {parts.hostname} to NO_PROXY."
            ) from None
        return openai.OpenAI(
            base_url=parts._replace(path=path, query="", fragment="").geturl(),
            api_key="unused",
            max_retries=0,  # Its own pauses could not be cancelled.
            timeout=httpx2.Timeout(self.timeout, connect=min(self.timeout, 10)),
            http_client=http,
        )

    def _refusal(self, response: Any) -> Exception:
        status = response.status_code
        text = re.sub(r"[A-Za-z0-9+/=]{200,}", "...", response.text)[:500]  # Some servers echo the request.
        limit = re.search(r"At most (\d+) image", text)
        if limit:
            return AnswerError(
                f"{self.name} takes at most {limit[1]} image(s) in a prompt. Pass max_images={limit[1]} "
                f"(--max-images), or start vLLM with --limit-mm-per-prompt '{{\"image\": {MAX_IMAGES}}}'."
            )
        if status in RETRY_STATUSES:
            return TransientError(f"HTTP {status}: {text}", response.headers.get("retry-after"))
        hints = {401: " Check the API key.", 404: " Check the model's name, and that the URL ends in /v1."}
        return AnswerError(f"{self.name} answered HTTP {status}: {text}{hints.get(status, '')}")


def _adapt(body: Body, complaint: str) -> bool:
    """Say the same in the way that the server asks for, if its complaint names one."""
    if "max_tokens" in body and "max_completion_tokens" in complaint and "max_completion_tokens" not in body:
        body["max_completion_tokens"] = body.pop("max_tokens")
        return True
    return "stream_options" in complaint and body.pop("stream_options", None) is not None


def _is_this_machine(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified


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
