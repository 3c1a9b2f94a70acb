"""The parts of a request beyond its pages: the conversation so far, a schema, and the caller's own fields."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from colpali_rag.answer.prompt import ImagePart, Part
from colpali_rag.errors import AnswerError, InputError
from colpali_rag.types import Answer
from colpali_rag.util.strings import storable_text

if TYPE_CHECKING:
    from pydantic import BaseModel

Message = dict[str, Any]
Turn = Mapping[str, str] | Sequence[str | Answer]
Schema: TypeAlias = type["BaseModel"] | Mapping[str, Any]

_ROLES = {"system": "system", "user": "user", "human": "user", "assistant": "assistant", "ai": "assistant"}
_OURS = ("model", "messages", "stream")
_FENCED = re.compile(r"\s*```(?:json)?(.*)```\s*", re.DOTALL)


def earlier_messages(history: Iterable[Turn] | None) -> list[Message]:
    messages = []
    for turn in history or ():
        for role, content in _spoken(turn):
            if role not in _ROLES or not isinstance(content, str | Answer):
                raise _bad_history()
            messages.append({"role": _ROLES[role], "content": storable_text(str(content))})
    return messages


def _spoken(turn: Turn) -> list[tuple[Any, Any]]:
    if isinstance(turn, Mapping):
        return [(turn.get("role"), turn.get("content"))]
    if not isinstance(turn, tuple | list) or len(turn) != 2 or not isinstance(turn[0], str):
        raise _bad_history()
    first, second = turn
    return [(first, second)] if first in _ROLES else [("user", first), ("assistant", second)]


def _bad_history() -> InputError:
    return InputError(
        'history is a list of (question, answer) pairs, or of messages such as {"role": "user", "content": "..."}.'
    )


def user_message(parts: list[Part]) -> Message:
    content = [
        {"type": "image_url", "image_url": {"url": part.data_url}}
        if isinstance(part, ImagePart)
        else {"type": "text", "text": storable_text(part.text)}
        for part in parts
    ]
    return {"role": "user", "content": content}


def require_model(model: str) -> None:
    if not model:
        raise InputError("Name the answer server and its model, such as http://localhost:8000/v1 for vLLM.")


def request_fields(
    max_tokens: int | None, schema: Schema | None, extra_body: Mapping[str, Any] | None
) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    if max_tokens:
        fields["max_tokens"] = max_tokens
    if schema is not None:
        fields["response_format"] = {
            "type": "json_schema",
            "json_schema": {"name": "answer", "schema": json_schema(schema)},
        }
    try:
        extra = json.loads(json.dumps(dict(extra_body or {}), allow_nan=False))
    except (TypeError, ValueError) as error:
        raise InputError(f"extra_body must be a dictionary of JSON values: {error}") from None
    clashing = [name for name in (*_OURS, *fields) if name in extra]
    if clashing:
        raise InputError(f"extra_body cannot set {', '.join(clashing)}, which the other arguments decide.")
    return {"stream_options": {"include_usage": True}, **fields, **extra}


def json_schema(schema: Schema) -> dict[str, Any]:
    if isinstance(schema, Mapping):
        return dict(schema)
    if not hasattr(schema, "model_json_schema"):
        raise InputError("schema is a Pydantic model's class, or a JSON Schema as a dictionary.")
    return dict(schema.model_json_schema())


def schema_note(schema: Schema) -> str:
    """Most servers only constrain the output by a schema, and never show it to the model."""
    return f"Reply with JSON alone, which follows this schema: {json.dumps(json_schema(schema))}"


def parse(text: str, schema: Schema, warnings: list[str]) -> tuple[Any, str]:
    """The answer as the schema's type, and the text in it, where its citations are."""
    fenced = _FENCED.fullmatch(text)
    data = fenced[1] if fenced else text
    try:
        value = json.loads(data)
        parsed = value if isinstance(schema, Mapping) else schema.model_validate_json(data)
    except (ValueError, RecursionError) as error:
        why = " ".join(warnings) or "Use a server and a model that support structured output."
        raise AnswerError(
            f"The answer does not fit the schema ({str(error)[:500]}). {why} It was: {text[:500]!r}"
        ) from error
    return parsed, checked_text(value)


def checked_text(value: object) -> str:
    """A JSON answer's strings and numbers, each as a paragraph, so that a mark in one does not answer for another."""
    return "\n\n".join(str(each) for each in leaves(value) if not isinstance(each, bool))


def leaves(value: object) -> Iterator[str | float]:
    if isinstance(value, str | int | float):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from leaves(each)
