"""`where` filters, and the payload fields that answer them.

Qdrant gives a field one type and a hosted collection 100 indexes, while users' keys are any text with any
mix of types. So each (key, value) is hashed into the one keyword field `tags`, for equality, and only
numbers and dates get a field of their own, for ranges.
"""

import hashlib
import json
import math
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from datetime import UTC, date, datetime
from typing import Any

import numpy as np

from colpali_rag.errors import InputError
from colpali_rag.store.backends.conditions import Among, AnyOf, Condition, InRange, NoneOf, all_of
from colpali_rag.types import Where
from colpali_rag.util.metadata import MAX_DEPTH, Metadata, plain_scalar
from colpali_rag.util.strings import shown

MAX_CONDITIONS = 10_000
MAX_VALUES = 250_000
_RANGES = ("$gt", "$gte", "$lt", "$lte")
_OPERATORS = ", ".join(("$eq", "$ne", *_RANGES, "$in", "$nin", "$not"))
_NOTHING = Among("tags", ["none"])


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


def translate(where: Where | None, has_field: Callable[[str], bool]) -> Condition | None:
    """Turn the user's filter into a condition, or refuse it and say why."""
    if where is None or (isinstance(where, Mapping) and not where):
        return None
    return _Translation(has_field).clauses(where, 0)


def equal_to_any(key: str, values: Iterable[str | int]) -> Condition:
    return Among("tags", [_tag(key, value) for value in values])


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
    # An accent is one code point when typed, and two in a file name from macOS.
    composed = [unicodedata.normalize("NFC", part) if isinstance(part, str) else part for part in parts]
    return hashlib.blake2b(json.dumps(composed).encode(), digest_size=10).hexdigest()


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


class _Translation:
    """The translation of one `where` filter. It counts as it goes, so it stops at a limit however much lies beyond."""

    def __init__(self, has_field: Callable[[str], bool]) -> None:
        self._has_field = has_field
        self._conditions = 0
        self._values = 0

    def clauses(self, where: Any, depth: int) -> Condition:
        _check_depth(depth)
        if not isinstance(where, Mapping) or not where:
            raise InputError(f'A filter is a dictionary such as {{"year": {{"$gte": 2024}}}}, not {shown(where)}.')
        parts: list[Condition] = []
        for key, value in where.items():
            if key in ("$and", "$or"):
                if not isinstance(value, list | tuple) or not value:
                    raise InputError(f"{key} takes a list of one or more filters, not {shown(value)}.")
                inner = [self.clauses(item, depth + 1) for item in value]
                parts.append(all_of(*inner) if key == "$and" else AnyOf(inner))
            elif key == "$not":
                items = value if isinstance(value, list | tuple) and value else [value]
                parts.append(NoneOf([self.clauses(item, depth + 1) for item in items]))
            elif not isinstance(key, str) or key.startswith("$"):
                raise InputError(f"Unknown filter operator {shown(key)}. Use $and, $or, $not or a metadata key.")
            elif key == "score":
                raise InputError("score is not stored, so it cannot be filtered. Check hit.score instead.")
            else:
                parts.append(self._tests(key, value, depth))
        return all_of(*parts)

    def _tests(self, key: str, tests: Any, depth: int) -> Condition:
        _check_depth(depth)
        if not isinstance(tests, Mapping):
            return self._one_of(key, [tests])
        if not tests:
            raise InputError(f"The filter on {shown(key)} needs a value or one of {_OPERATORS}.")

        parts = []
        for operator, value in tests.items():
            if operator in ("$eq", "$ne", "$in", "$nin"):
                many = operator in ("$in", "$nin")
                if many and not isinstance(value, list | tuple | set | frozenset):
                    raise InputError(f"{operator} on {shown(key)} takes a list, not {shown(value)}.")
                match = self._one_of(key, value if many else [value])
                parts.append(match if operator in ("$eq", "$in") else NoneOf([match]))
            elif operator in _RANGES:
                parts.append(self._range(key, operator, value))
            elif operator == "$not":
                parts.append(NoneOf([self._tests(key, value, depth + 1)]))
            else:
                raise InputError(
                    f"Unknown filter operator {shown(operator)} on {shown(key)}. Use one of {_OPERATORS}, and 'a.b' "
                    "for a nested key."
                )
        return all_of(*parts)

    def _range(self, key: str, operator: str, value: Any) -> Condition:
        self._count_condition(1)
        ordered = _ordered(key, _scalar(key, value))
        if not ordered:
            raise InputError(f"{operator} on {shown(key)} takes a number or an ISO date, not {shown(value)}.")
        field, bound = ordered
        return InRange(field, **{operator[1:]: bound}) if self._has_field(field) else _NOTHING

    def _one_of(self, key: str, values: Collection[Any]) -> Condition:
        self._count_condition(len(values))
        tags = [_tag(key, _scalar(key, value)) for value in values if value is not None]
        match = Among("tags", tags) if tags else _NOTHING
        if any(value is None for value in values):
            return AnyOf([match, NoneOf([Among("tags", [_hash(key)])])])
        return match

    def _count_condition(self, values: int) -> None:
        self._conditions += 1
        self._values += values
        if self._conditions > MAX_CONDITIONS:
            raise InputError(
                f"The filter is over the limit of {MAX_CONDITIONS:,} conditions. Use $in for many values of one key."
            )
        if self._values > MAX_VALUES:
            raise InputError(
                f"The filter is over the limit of {MAX_VALUES:,} values. Give those documents a value in common, "
                "such as a group, and filter by that."
            )


def _check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise InputError(f"The filter is nested more than {MAX_DEPTH} deep. Put conditions side by side in one list.")


def _scalar(key: str, given: Any) -> Any:
    value = plain_scalar(given)
    if isinstance(value, np.datetime64):
        # Python has no nanoseconds. What else it cannot hold, such as NaT, is refused below.
        moment = (value.astype("datetime64[us]") if value.dtype == "datetime64[ns]" else value).item()
        value = moment if isinstance(moment, date) else value

    if isinstance(value, date) and value == value:
        # pandas' NaT is a date that equals nothing.
        return value.isoformat()
    if isinstance(value, str) or (isinstance(value, int) and abs(value) <= 2**63):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value

    raise InputError(
        f"The filter on {shown(key)} compares with {shown(given)}. Use a string, a finite 64-bit number, a boolean "
        "or a date, or $in for a list."
    )
