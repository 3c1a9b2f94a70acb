"""`ask`: search, then put the pages and the question to an OpenAI-compatible server."""

import json
import logging
import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from colpali_rag.answer.passages import MAX_IMAGE_SIZE
from colpali_rag.answer.prompt import MAX_IMAGES, ImagePart, build_prompt
from colpali_rag.errors import AnswerError, InputError, NotFoundError
from colpali_rag.index import PageIndex
from colpali_rag.types import Answer, Hit, Mode, Where
from colpali_rag.util.retries import RETRY_STATUSES, TransientError, retrying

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
) -> Answer:
    """Answer from the best `k` pages. `on_token` gets the text as it arrives.

    `timeout` is the longest silence, in seconds. No key is read from the environment, so that one meant
    for one server never reaches another.
    """
    if not re.match(r"https?://[^/\s]", base_url or "") or not model:
        raise InputError("Name the answer server and its model, such as http://localhost:8000/v1 for vLLM.")
    if api_key and not re.fullmatch(r"[!-~]+", api_key):
        raise InputError("The API key holds a space, a line break or a non-ASCII character. Copy it again.")
    if not (hits := index.search(question, k, where=where, mode=mode)):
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
    body |= {"max_tokens": max_tokens} if max_tokens else {}
    return Answer(_complete(base_url, body, api_key, timeout, max_retries, on_token), hits)


def _complete(
    base_url: str,
    body: dict[str, Any],
    api_key: str | None,
    timeout: float,
    max_retries: int,
    on_token: Callable[[str], object] | None,
) -> str:
    import httpx

    url = base_url.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
    server = re.sub(r"(?<=://)[^/]*@", "", base_url)
    headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {api_key}"} if api_key else {})
    limits = httpx.Timeout(timeout, connect=min(timeout, 10))
    pieces: list[str] = []

    def attempt() -> None:
        try:
            with httpx.stream("POST", url, content=json.dumps(body), headers=headers, timeout=limits) as response:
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

    try:
        retrying(max_retries)(attempt)
    except (TransientError, httpx.InvalidURL) as error:
        raise AnswerError(
            f"{server} gave no answer in {max_retries + 1} tries ({error}). Check that it is running at that "
            "address; if it is only slow, raise the timeout."
        ) from error
    return "".join(pieces)


def _check_status(response: "httpx.Response", server: str) -> None:
    if response.is_success:
        return
    status = response.status_code
    # Some servers echo the request.
    text = re.sub(r"[A-Za-z0-9+/=]{200,}", "...", response.read().decode(errors="replace"))[:500]
    if limit := re.search(r"At most (\d+) image", text):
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
        try:
            event = json.loads(data)
            if event.get("error"):
                raise AnswerError(f"{server} failed while answering: {str(event['error'])[:500]}")
            choices = event.get("choices") or [] if streamed else event["choices"]
            found = [
                ((c.get("delta") or c.get("message") or {}).get("content"), c.get("finish_reason")) for c in choices
            ]
        except (ValueError, AttributeError, KeyError, TypeError):
            raise AnswerError(f"{server} did not answer as an OpenAI-compatible server: {data[:100]!r}") from None
        for text, reason in found[:1]:
            finished |= bool(reason)
            if reason == "length":
                logger.warning("The answer was cut short by the token limit.")
            if text:
                yield text
    if not finished:
        raise AnswerError(f"The answer from {server} broke off before its end. Ask again.")


def _events(response: "httpx.Response") -> Iterator[bytes]:
    # Split as bytes: httpx's own line reader also splits at U+2028, which an answer may contain.
    rest = b""
    for chunk in response.iter_bytes():
        *lines, rest = (rest + chunk).split(b"\n")
        yield from (line[5:].strip() for line in lines if line.startswith(b"data:"))
    if rest.startswith(b"data:"):
        yield rest[5:].strip()
