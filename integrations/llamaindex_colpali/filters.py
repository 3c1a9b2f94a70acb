"""`MetadataFilters` as a `where` filter."""

from collections.abc import Mapping
from typing import Any

from llama_index.core.vector_stores import MetadataFilter, MetadataFilters

from colpali_rag import InputError
from colpali_rag.adapters import MAX_DEPTH, shown

_OPERATORS = {
    "==": "$eq",
    "!=": "$ne",
    ">": "$gt",
    ">=": "$gte",
    "<": "$lt",
    "<=": "$lte",
    "in": "$in",
    "nin": "$nin",
    "any": "$in",  # Any test on a list is a test on its items.
    "contains": "$eq",
}


def to_where(
    filters: MetadataFilters | MetadataFilter | Mapping[str, Any] | None, depth: int = 0
) -> Mapping[str, Any] | None:
    if filters is None or isinstance(filters, Mapping):
        return filters
    if isinstance(filters, MetadataFilters):
        if depth > MAX_DEPTH:
            raise InputError(f"The filters are nested more than {MAX_DEPTH} deep. Put conditions side by side.")
        converted = [to_where(each, depth + 1) for each in filters.filters]
        parts = [part for part in converted if part]
        condition = filters.condition.value if filters.condition else "and"
        return {f"${condition}": parts} if parts else None
    if not isinstance(filters, MetadataFilter):
        raise InputError(f"filters must be MetadataFilters or a dictionary, not {type(filters).__name__}.")
    key = filters.key
    operator = filters.operator.value
    value = filters.value
    values = value if isinstance(value, list) else [value]
    if operator == "is_empty":
        return {key: {"$in": [None, ""]}}
    if operator == "all":
        return {"$and": [{key: each} for each in values]} if values else None
    if operator not in _OPERATORS:
        raise InputError(
            f"The filter operator {operator!r} on {shown(key)} is not supported: metadata is matched whole. Use == "
            "or in, or mode='hybrid' to match words on the page."
        )
    return {key: {_OPERATORS[operator]: values if operator == "any" else value}}
