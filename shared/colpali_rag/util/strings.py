"""Keep users' text storable, and keep it text."""

import json
import re
import reprlib
from collections.abc import Sequence
from typing import Any

from colpali_rag.errors import InputError

MAX_QUERY_CHARS = 8192
MAX_SOURCE_CHARS = 8192


class _Brief(reprlib.Repr):
    def repr_int(self, x: int, level: int) -> str:
        # Python refuses to print the largest.
        return repr(x) if x.bit_length() <= 128 else f"a number of {x.bit_length():,} bits"


def shown(value: object) -> str:
    """A repr for a message, which is short however large or deep the value is."""
    brief = _Brief()
    brief.maxlevel = 3
    brief.maxstring = 80
    brief.maxother = 80
    text = brief.repr(value)
    return text if len(text) <= 160 else f"{text[:160]}..."


def storable_text(text: str) -> str:
    """Spell out lone surrogates, which undecodable file names and broken PDFs bring and UTF-8 refuses."""
    return text.encode("utf-8", "backslashreplace").decode()


def one_line(text: str) -> str:
    """Keep a file name from forging a line of a prompt or a terminal's control codes."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def check_source(source: str) -> str:
    if len(source) > MAX_SOURCE_CHARS:
        raise InputError(
            f"The name {shown(source)} has {len(source):,} characters; the limit is {MAX_SOURCE_CHARS:,}. Shorten it."
        )
    return storable_text(source)


def check_queries(texts: Sequence[str]) -> list[str]:
    if isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
        raise InputError("Queries are given as a list of strings.")
    for text in texts:
        if not text.strip():
            raise InputError("The query is empty. Ask something.")
        if len(text) > MAX_QUERY_CHARS:
            raise InputError(f"The query has {len(text):,} characters; the limit is {MAX_QUERY_CHARS:,}.")
    return [storable_text(text) for text in texts]


def json_object(text: str, what: str) -> dict[str, Any]:
    """A filter, metadata or the like, as a user typed it into a command or a request."""
    try:
        value = json.loads(text)
    except json.JSONDecodeError:
        value = None
    except (RecursionError, ValueError):
        raise InputError(f"{what} is nested too deep, or holds too long a number. Simplify it.") from None
    if not isinstance(value, dict):
        raise InputError(f'{what} must be a JSON object, such as {{"year": 2025}}.')
    return value


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def is_about_length(error: InputError) -> bool:
    """Whether a query was refused as too long. Only the message survives the way from a model in another process."""
    return bool(re.search(r"The query has [\d,]+ (?:tokens|characters)", str(error)))
