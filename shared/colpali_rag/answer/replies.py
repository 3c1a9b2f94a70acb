"""Read a chat server's reply, streamed or whole.

It heeds llama.cpp's `error:` lines, passes over a blank `data:` line, and tells a stream that broke off from one
that has ended.
"""

import codecs
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from colpali_rag.errors import AnswerError
from colpali_rag.types import Usage
from colpali_rag.util.strings import storable_text


@dataclass
class Reply:
    server: str
    pieces: list[str] = field(default_factory=list)
    finish_reason: str | None = None
    usage: Usage | None = None
    fingerprint: str = ""
    reasoned: bool = False
    refusal: str = ""
    # The server refused a schema in these words, and was asked again without it.
    schema_refusal: str = ""
    # From the first try to the last token.
    seconds: float = 0.0

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    def read(self, content_type: str, chunks: Iterable[bytes]) -> Iterator[str]:
        """Yield the answer's pieces as they come."""
        if "event-stream" not in content_type:
            yield from self._take(b"".join(chunks), streamed=False)
            return
        for is_error, data in _events(_lines(chunks)):
            if is_error:
                raise self._failure(data.decode(errors="replace"))
            if data == b"[DONE]":
                return
            yield from self._take(data, streamed=True)
        if not self.finish_reason:
            raise AnswerError(f"The answer from {self.server} broke off before its end. Ask again.")

    def require_text(self) -> None:
        if self.finish_reason in ("error", "abort"):
            raise self._failure(f"it ended with the reason {self.finish_reason!r}. Ask again.")
        if self.text.strip():
            return
        if self.refusal:
            why = f"The model refused: {self.refusal[:500]}"
        elif self.finish_reason == "content_filter":
            why = "Its content filter withheld it."
        elif self.reasoned or self.finish_reason == "length":
            why = "The model only reasoned, or ran out of tokens. Raise max_tokens, or turn its reasoning off."
        else:
            why = "Check that the model takes images, and that the prompt fits its context."
        raise AnswerError(f"{self.server} gave an empty answer. {why}")

    def _take(self, data: bytes, streamed: bool) -> Iterator[str]:
        try:
            piece = self._note(json.loads(data), streamed)
        except (ValueError, AttributeError, KeyError, TypeError):
            raise AnswerError(f"{self.server} did not answer as an OpenAI-compatible server: {data[:100]!r}") from None
        if piece:
            self.pieces.append(piece)
            yield piece

    def _note(self, event: dict[str, Any], streamed: bool) -> str:
        if event.get("error") or event.get("object") == "error":
            raise self._failure(str(event.get("error") or event.get("message")))
        usage = event.get("usage") or {}
        if usage.get("prompt_tokens") is not None:
            self.usage = Usage(int(usage["prompt_tokens"]), int(usage.get("completion_tokens") or 0))
        self.fingerprint = str(event.get("system_fingerprint") or self.fingerprint)
        choices = event.get("choices") if streamed else list(event["choices"])
        if not choices or choices[0].get("index"):
            return ""
        self.finish_reason = choices[0].get("finish_reason") or self.finish_reason
        message = choices[0].get("delta") or choices[0].get("message") or {}
        content = message.get("content") or ""
        self.refusal += message.get("refusal") or ""
        self.reasoned |= bool(message.get("reasoning_content") or message.get("reasoning") or isinstance(content, list))
        if isinstance(content, list):
            content = "".join(part["text"] for part in content if part.get("type") == "text")
        return storable_text(content)

    def _failure(self, message: str) -> AnswerError:
        return AnswerError(f"{self.server} failed while answering: {message[:500]}")


def _events(lines: Iterable[bytes]) -> Iterator[tuple[bool, bytes]]:
    """Each event's data, after whether it is an error.

    The standard joins `data:` lines until a blank line. Some servers send none, so data also ends once it is whole.
    """
    is_error = False
    data = b""
    for line in itertools.chain(lines, [b""]):
        name, _, value = line.removeprefix(codecs.BOM_UTF8).partition(b":")
        value = value.strip()
        if name == b"error":
            yield True, value
        elif name == b"event":
            is_error = value == b"error"
        elif name == b"data":
            data = b"\n".join([data, value]).strip()

        if name == b"data" and is_error and not data:
            yield True, b"it gave no reason."
        if data and (not line or _is_whole(data)):
            yield is_error, data
            data = b""
        if not line:
            is_error = False


def _is_whole(data: bytes) -> bool:
    try:
        json.loads(data)
    except ValueError:
        return data == b"[DONE]"
    return True


def _lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    # Split as bytes: a reader of text lines also splits at U+2028, which an answer may contain.
    rest = b""
    for chunk in chunks:
        # A CR at the end waits, since it may be half of a CRLF.
        *lines, rest = re.split(rb"\r\n|\n|\r(?!\Z)", rest + chunk)
        yield from lines
    yield rest
