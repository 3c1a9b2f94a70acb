"""`where` filters, and the payload fields that answer them.

Qdrant gives a field one type and a hosted collection 100 indexes, while users' keys are any text with any
mix of types. So each (key, value) is hashed into the one keyword field `tags`, for equality, and only
numbers and dates get a field of their own, for ranges.
"""

import hashlib
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, date, datetime
from typing import Any

import numpy as np

from colpali_rag.errors import InputError
from colpali_rag.store.backends.base import Filter, all_of, among, any_of, in_range, none_of
from colpali_rag.types import Where
from colpali_rag.util.metadata import MAX_DEPTH, Metadata

_RANGES = ("$gt", "$gte", "$lt", "$lte")
_OPERATORS = ", ".join(("$eq", "$ne", *_RANGES, "$in", "$nin", "$not"))
_NOTHING = among("tags", ["none"])


def filter_fields(metadata: Metadata) -> dict[str, Any]:
    """The payload that makes this metadata filterable: `tags`, and a field for each range."""
    tags: set[str] = set()
    ranges: dict[str, list[float]] = {}
    for key, value in _leaves(metadata, ""):
        tags.update((_hash(key), _tag(key, value)))
        ordered = _ordered(key, value)
        if ordered:
            field, number = ordered
            ranges.setdefault(field, []).append(number)
    return {"tags": sorted(tags), **ranges}


def translate(where: Where | None, has_field: Callable[[str], bool]) -> Filter | None:
    """Turn the user's filter into Qdrant's, or refuse it and say why."""
    return None if where is None or where == {} else _clauses(where, has_field, 0)


def _leaves(value: Any, key: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _leaves(item, f"{key}.{name}" if key else name)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, key)
    elif value is not None:
        yield key, value


def _hash(*parts: Any) -> str:
    return hashlib.blake2b(json.dumps(parts).encode(), digest_size=10).hexdigest()


def _tag(key: str, value: Any) -> str:
    return _hash(key, int(value) if isinstance(value, float) and value.is_integer() else value)


def _ordered(key: str, value: Any) -> tuple[str, float] | None:
    """The field and number by which a value is compared, if it is a number or an ISO date."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return f"number_{_hash(key)}", float(value)
    if isinstance(value, str) and re.match(r"\d{4}-\d\d-\d\d", value):
        try:
            moment = datetime.fromisoformat(value)
            return f"time_{_hash(key)}", moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        except (ValueError, OverflowError):
            return None
    return None


def _clauses(where: Any, has_field: Callable[[str], bool], depth: int) -> Filter:
    if not isinstance(where, Mapping) or not where or depth > MAX_DEPTH:
        raise InputError(
            f'A filter is a dictionary such as {{"year": {{"$gte": 2024}}}}, at most {MAX_DEPTH} deep, not {where!r}.'
        )
    parts: list[Filter] = []
    for key, value in where.items():
        if key in ("$and", "$or"):
            if not isinstance(value, list | tuple) or not value:
                raise InputError(f"{key} takes a list of one or more filters, not {value!r}.")
            inner = [_clauses(item, has_field, depth + 1) for item in value]
            parts.append(all_of(*inner) if key == "$and" else any_of(*inner))
        elif key == "$not":
            items = value if isinstance(value, list | tuple) and value else [value]
            parts.append(none_of(*(_clauses(item, has_field, depth + 1) for item in items)))
        elif not isinstance(key, str) or key.startswith("$"):
            raise InputError(f"Unknown filter operator {key!r}. Use $and, $or, $not or a metadata key.")
        elif key == "score":
            raise InputError("score is not stored, so it cannot be filtered. Check hit.score instead.")
        else:
            parts.append(_tests(key, value, has_field, depth))
    return all_of(*parts)


def _tests(key: str, tests: Any, has_field: Callable[[str], bool], depth: int) -> Filter:
    if not isinstance(tests, Mapping):
        return _one_of(key, [tests])
    if not tests or depth > MAX_DEPTH:
        raise InputError(f"The filter on {key!r} needs a value or one of {_OPERATORS}.")
    parts = []
    for operator, value in tests.items():
        if operator in ("$eq", "$ne", "$in", "$nin"):
            many = operator in ("$in", "$nin")
            if many and not isinstance(value, list | tuple | set | frozenset):
                raise InputError(f"{operator} on {key!r} takes a list, not {value!r}.")
            match = _one_of(key, list(value) if many else [value])
            parts.append(match if operator in ("$eq", "$in") else none_of(match))
        elif operator in _RANGES:
            ordered = _ordered(key, _scalar(key, value))
            if not ordered:
                raise InputError(f"{operator} on {key!r} takes a number or an ISO date, not {value!r}.")
            field, bound = ordered
            parts.append(in_range(field, **{operator[1:]: bound}) if has_field(field) else _NOTHING)
        elif operator == "$not":
            parts.append(none_of(_tests(key, value, has_field, depth + 1)))
        else:
            raise InputError(
                f"Unknown filter operator {operator!r} on {key!r}. Use one of {_OPERATORS}, and 'a.b' for a nested key."
            )
    return all_of(*parts)


def _one_of(key: str, values: list[Any]) -> Filter:
    tags = [_tag(key, _scalar(key, value)) for value in values if value is not None]
    match = among("tags", tags) if tags else _NOTHING
    if any(value is None for value in values):
        return any_of(match, none_of(among("tags", [_hash(key)])))
    return match


def _scalar(key: str, value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, str) or (isinstance(value, int) and abs(value) <= 2**63):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    raise InputError(
        f"The filter on {key!r} compares with {value!r}. Use a string, a finite 64-bit number or a "
        "boolean, or $in for a list."
    )
