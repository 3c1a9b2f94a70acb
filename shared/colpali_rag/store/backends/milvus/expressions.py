"""Our conditions as Milvus's filter expressions, and the two fields of a row that those read.

`keys` has each value of each keyword field. `bounds` has the least and the greatest value of each number field, which
is exact for a field with one value, or for a condition with one bound. Only the ranges of names have neither, and those
may let too many through.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from colpali_rag.store.backends.base import is_range_field
from colpali_rag.store.backends.conditions import AllOf, Among, AnyOf, Condition, HasId, InRange, NoneOf

EVERY_ROW = 'id != ""'
_NO_ROW = 'id == ""'
_PLAIN = re.compile(r"[\w-]{1,64}", re.ASCII)


def filter_fields(payload: Mapping[str, Any], indexed: Mapping[str, str]) -> dict[str, Any]:
    keys = []
    bounds: dict[str, float] = {}
    for field, stored in payload.items():
        values = stored if isinstance(stored, list) else [stored]
        if indexed.get(field) == "keyword":
            keys += [_key(field, value) for value in values if isinstance(value, str)]
        elif field in indexed or is_range_field(field):
            numbers = [float(value) for value in values if isinstance(value, int | float)]
            if numbers:
                bounds |= {f"least_{field}": min(numbers), f"most_{field}": max(numbers)}
    return {"keys": keys, "bounds": bounds}


def expression(condition: Condition | None) -> str:
    match condition:
        case None:
            return EVERY_ROW
        case HasId(ids):
            return among("id", ids)
        case Among(field, values):
            return (
                f"array_contains_any(keys, {json.dumps([_key(field, each) for each in values])})" if values else _NO_ROW
            )
        case InRange(field, gt, gte, lt, lte):
            least, most = (f"bounds[{json.dumps(f'{end}_{field}')}]" for end in ("least", "most"))
            tests = ((most, ">", gt), (most, ">=", gte), (least, "<", lt), (least, "<=", lte))
            # Without `exists`, a `not` around this would leave out the rows that lack the field.
            clauses = [f"exists {most}", *(f"{end} {sign} {float(at)!r}" for end, sign, at in tests if at is not None)]
            return _joined("and", clauses)
        case AllOf(parts):
            return _joined("and", map(expression, parts)) or EVERY_ROW
        case AnyOf(parts):
            return _joined("or", map(expression, parts)) or _NO_ROW
        case NoneOf(parts):
            return f"not ({expression(AnyOf(parts))})"


def among(field: str, values: Iterable[str]) -> str:
    listed = list(values)
    return f"{field} in {json.dumps(listed)}" if listed else _NO_ROW


def _joined(operator: str, parts: Iterable[str]) -> str:
    """As a balanced tree, since parsers recurse once for each level."""
    listed = list(parts)
    if len(listed) < 2:
        return "".join(listed)
    half = len(listed) // 2
    return f"({_joined(operator, listed[:half])}) {operator} ({_joined(operator, listed[half:])})"


def _key(field: str, value: str) -> str:
    """A user's text never reaches an expression, unless it is plain letters."""
    if _PLAIN.fullmatch(value):
        return f"{field}:{value}"
    return f"{field}#{hashlib.sha256(value.encode(errors='surrogatepass')).hexdigest()[:32]}"
