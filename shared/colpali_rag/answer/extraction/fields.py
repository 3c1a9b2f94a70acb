"""The fields that are asked for: how the model is told of them, and how its reply is read."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from pydantic import BaseModel, PydanticUserError, ValidationError, create_model

from colpali_rag.answer.requests import parse
from colpali_rag.errors import AnswerError, InputError

FieldsArgument: TypeAlias = type[BaseModel] | Mapping[str, str]

# Text comes first, so that a model which copies a value keeps its leading zeros.
_ANY_VALUE = {"type": ["string", "number", "null"]}
_PAGE = {"type": ["integer", "null"]}


class Reading(NamedTuple):
    """What the model said of one field. `label` is the n of the page's [n]."""

    value: Any = None
    label: int | None = None


class Fields:
    """A Pydantic class, or names with descriptions, in one shape."""

    def __init__(self, given: FieldsArgument) -> None:
        self._class: type[BaseModel] | None = None
        self._definitions: dict[str, Any] = {}
        if isinstance(given, type) and issubclass(given, BaseModel):
            self._from_class(given)
        elif isinstance(given, Mapping) and all(isinstance(each, str) for item in given.items() for each in item):
            self.descriptions = dict(given)
            self._values: dict[str, Any] = dict.fromkeys(given, _ANY_VALUE)
        else:
            raise InputError(
                'fields is a Pydantic class, or names with descriptions, as in {"total": "The amount due"}.'
            )
        if not self.descriptions or not all(name.strip() for name in self.descriptions):
            raise InputError("Give at least one field, and give each a name.")

    def _from_class(self, given: type[BaseModel]) -> None:
        try:
            schema = given.model_json_schema(by_alias=False)
        except PydanticUserError as error:
            raise InputError(f"{given.__name__} has a field that a model cannot write as JSON: {error}") from None
        self._definitions = {"$defs": schema["$defs"]} if "$defs" in schema else {}
        self.descriptions = {name: field.description or "" for name, field in given.model_fields.items()}
        properties = (schema if "properties" in schema else schema["$defs"][given.__name__])["properties"]
        # A default would be a guess.
        self._values = {
            name: {
                "anyOf": [
                    {key: its[key] for key in its if key not in ("default", "title", "description")},
                    {"type": "null"},
                ]
            }
            for name, its in properties.items()
        }

        # Any field may be absent. Those that are there must pass the class's own checks.
        optional: dict[str, Any] = {
            name: (field.rebuild_annotation(), None) for name, field in given.model_fields.items()
        }
        self._class = create_model(given.__name__, __base__=given, **optional)

    def queries(self) -> list[str]:
        return [f"{name.replace('_', ' ')} {text}".strip() for name, text in self.descriptions.items()]

    def question(self) -> str:
        lines = [f"- {name}: {text}" if text else f"- {name}" for name, text in self.descriptions.items()]
        return "\n".join(["What does this document give for each of these fields?", *lines])

    def reply_schema(self) -> dict[str, Any]:
        cells = {name: _object({"value": value, "page": _PAGE}) for name, value in self._values.items()}
        return {**_object(cells), **self._definitions}

    def read(self, text: str, warnings: list[str]) -> dict[str, Reading]:
        reply, _ = parse(text, {}, warnings)
        if not isinstance(reply, dict) or (reply and not reply.keys() & self.descriptions.keys()):
            raise AnswerError(f"The reply has none of the fields. It was: {text[:500]!r}")
        return {name: _reading(reply.get(name)) for name in self.descriptions}

    def typed(self, values: dict[str, Any]) -> dict[str, Any]:
        """With a Pydantic class, each value as its field's type."""
        if self._class is None:
            return values
        try:
            made = self._class.model_validate_json(json.dumps(values), by_alias=False, by_name=True)
        except ValidationError as error:
            problems = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
            raise AnswerError(f"The reply does not fit {self._class.__name__} ({problems}). It was: {values}") from None
        return {name: getattr(made, name) for name in values}


def _object(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _reading(given: object) -> Reading:
    if not (isinstance(given, dict) and given.keys() & {"value", "page"}):
        return Reading(given)
    label = re.fullmatch(r"\[?(-?\d{1,9})(?:\.0)?\]?", str(given.get("page")).strip())
    return Reading(given.get("value"), int(label[1]) if label else None)
