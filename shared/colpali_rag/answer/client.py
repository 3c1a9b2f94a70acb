"""`ask`: search, then put the pages and the question to an OpenAI-compatible server."""

import json
import logging
import re
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from colpali_rag.answer.passages import MAX_IMAGE_SIZE
from colpali_rag.answer.prompt import MAX_IMAGES, ImagePart, build_prompt, check_prompt_values
from colpali_rag.errors import AnswerError, InputError, NotFoundError
from colpali_rag.index import PageIndex
from colpali_rag.types import Answer, Hit, Mode, Where
from colpali_rag.util.retries import RETRY_STATUSES, TransientError, retrying
from colpali_rag.util.urls import is_http_url, is_url, split_url, without_credentials

if TYPE_CHECKING:
    import httpx

logger = logging.getLogger(__name__)


def ask(
    index: PageIndex,
    question: str,
    *,
    base_url: str,
    model: str,
    api_key: str | None = None,
    k: int = 3,
    where: Where | None = None,
    mode: Mode = "visual",
    on_hits: Callable[[list[Hit]], object] | None = None,
    on_token: Callable[[str], object] | None = None,
    max_images: int = MAX_IMAGES,
    max_image_size: int = MAX_IMAGE_SIZE,
    max_tokens: int | None = None,
    timeout: float = 300,
    max_retries: int = 3,
    cancel: threading.Event | None = None,
) -> Answer:
    """Search an index, and have a vision language model answer from the best pages.

    Args:
        index: Where to search.
        question: What to search for, and to ask.
        base_url: An OpenAI-compatible server, such as `http://localhost:8000/v1`.
        model: The language model's name on that server.
        api_key: The server's key. None is read from the environment, so that a key meant for one server
            never reaches another.
        k: How many pages to show the model.
        where: Only pages whose metadata passes this filter, as `PageIndex.search` takes it.
        mode: Rank by the pages' images (`"visual"`), their words (`"text"`) or both (`"hybrid"`).
        on_hits: Called with the hits, before the model is asked.
        on_token: Called with each piece of the answer as it arrives.
        max_images: The most images to send. Later pages are sent as their text.
        max_image_size: The longest edge of each image, in pixels.
        max_tokens: The longest answer. `None` leaves that to the server.
        timeout: The longest silence from the server, in seconds.
        max_retries: How often to try again after a passing failure. An answer that has begun is not retried.
        cancel: Set it from another thread to hang up on the server, even while that is silent.

    Returns:
        The answer, with the pages that it cites as [n].

    Raises:
        InputError: An argument cannot be used.
        NotFoundError: The search found no pages.
        AnswerError: The server gave no complete answer, or `cancel` was set.

    Example:
        ```python
        from colpali_rag import PageIndex, ask

        with PageIndex("./index") as index:
            index.add("reports/annual.pdf")
            answer = ask(
                index, "Which region led?", base_url="http://localhost:8000/v1", model="Qwen/Qwen2.5-VL-7B-Instruct"
            )
            print(answer.text, [page.number for page in answer.pages])
        ```
    """
    _check_server(base_url, model)
    if api_key and not re.fullmatch(r"[!-~]+", api_key):
        raise InputError("The API key holds a space, a line break or a non-ASCII character. Copy it again.")
    check_prompt_values(max_images, max_image_size)
    hits = index.search(question, k, where=where, mode=mode)
    if not hits:
        raise NotFoundError("No pages were found to answer from. Add documents, or loosen the filter.")
    content = [
        {"type": "image_url", "image_url": {"url": part.data_url}}
        if isinstance(part, ImagePart)
        else {"type": "text", "text": part.text}
        for part in build_prompt(question, hits, max_images=max_images, max_image_size=max_image_size)
    ]
    if on_hits:
        on_hits(hits)
    body = {"model": model, "stream": True, "messages": [{"role": "user", "content": content}]}
    if max_tokens:
        body["max_tokens"] = max_tokens
    return Answer(_complete(base_url, body, api_key, timeout, max_retries, on_token, cancel), hits)


def _check_server(base_url: str, model: str) -> None:
    if not (base_url and is_url(base_url) and is_http_url(base_url) and model):
        raise InputError("Name the answer server and its model, such as http://localhost:8000/v1 for vLLM.")
    parts = split_url(base_url)
    if "@" in parts.query or "@" in parts.fragment:  # Read as part of the address, it would show in errors.
        raise InputError("The password in the server's URL holds ? or #. Write them as %3F and %23.")


def _complete(
    base_url: str,
    body: dict[str, Any],
    api_key: str | None,
    timeout: float,
    max_retries: int,
    on_token: Callable[[str], object] | None,
    cancel: threading.Event | None,
) -> str:
    import httpx

    url = base_url.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
    server = without_credentials(base_url)
    headers = {"Content-Type": "application/json"}
    if api_key:
        headers["Authorization"] = f"Bearer {api_key}"
    limits = httpx.Timeout(timeout, connect=min(timeout, 10))
    pieces: list[str] = []

    def attempt() -> None:
        try:
            with (
                _cancellable(cancel) as extensions,
                httpx.Client(headers=headers, timeout=limits) as client,
                client.stream("POST", url, content=json.dumps(body), extensions=extensions) as response,
            ):
                _check_status(response, server)
                for piece in _pieces(response, server):
                    pieces.append(piece)
                    if on_token:
                        on_token(piece)
        except httpx.RequestError as error:
            what = f"timed out after {timeout:g} s" if isinstance(error, httpx.TimeoutException) else str(error)
            if pieces:  # A second try would repeat what the caller has already shown.
                raise AnswerError(f"The answer from {server} broke off ({what}). Ask again.") from error
            raise TransientError(what) from error

    policy = retrying(max_retries)
    if cancel:
        policy = policy.copy(sleep=cancel.wait)
    try:
        policy(attempt)
    except (TransientError, httpx.InvalidURL) as error:
        raise AnswerError(
            f"{server} gave no answer in {max_retries + 1} tries ({error}). Check that it is running at that "
            "address; if it is only slow, raise the timeout."
        ) from error
    return "".join(pieces)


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


def _check_status(response: "httpx.Response", server: str) -> None:
    if response.is_success:
        return
    status = response.status_code
    # Some servers echo the request.
    text = re.sub(r"[A-Za-z0-9+/=]{200,}", "...", response.read().decode(errors="replace"))[:500]
    limit = re.search(r"At most (\d+) image", text)
    if limit:
        raise AnswerError(
            f"{server} takes at most {limit[1]} image(s) in a prompt. Pass max_images={limit[1]} (--max-images), "
            f"or start vLLM with --limit-mm-per-prompt '{{\"image\": {MAX_IMAGES}}}'."
        )
    if status in RETRY_STATUSES:
        raise TransientError(f"HTTP {status}: {text}", response.headers.get("retry-after"))
    hints = {401: " Check the API key.", 404: " Check the model's name, and that the URL ends in /v1."}
    raise AnswerError(f"{server} answered HTTP {status}: {text}{hints.get(status, '')}")


def _pieces(response: "httpx.Response", server: str) -> Iterator[str]:
    streamed = "event-stream" in response.headers.get("content-type", "")
    finished = not streamed
    for data in _events(response) if streamed else [response.read()]:
        if data == b"[DONE]":
            return
        text, reason = _read_event(data, streamed, server)
        if reason:
            finished = True
        if reason == "length":
            logger.warning("The answer was cut short by the token limit.")
        if text:
            yield text
    if not finished:
        raise AnswerError(f"The answer from {server} broke off before its end. Ask again.")


def _read_event(data: bytes, streamed: bool, server: str) -> tuple[str | None, str | None]:
    """The text and finish reason of the first choice."""
    try:
        event = json.loads(data)
        if event.get("error"):
            raise AnswerError(f"{server} failed while answering: {str(event['error'])[:500]}")
        choices = event.get("choices") if streamed else list(event["choices"])
        if not choices:
            return None, None
        choice = choices[0]
        message = choice.get("delta") or choice.get("message") or {}
        return message.get("content"), choice.get("finish_reason")
    except (ValueError, AttributeError, KeyError, TypeError):
        raise AnswerError(f"{server} did not answer as an OpenAI-compatible server: {data[:100]!r}") from None


def _events(response: "httpx.Response") -> Iterator[bytes]:
    # Split as bytes: httpx's own line reader also splits at U+2028, which an answer may contain.
    rest = b""
    for chunk in response.iter_bytes():
        *lines, rest = (rest + chunk).split(b"\n")
        yield from (line[5:].strip() for line in lines if line.startswith(b"data:"))
    if rest.startswith(b"data:"):
        yield rest[5:].strip()
