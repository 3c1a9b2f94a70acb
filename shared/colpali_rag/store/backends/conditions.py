"""Conditions on stored points, which each back end turns into its database's own filters.

A field may hold a list, and then passes if any of its items does. A point that lacks the field does not pass.
"""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class HasId:
    """The point is one of these."""

    ids: Sequence[str]


@dataclass(frozen=True)
class Among:
    """A keyword field has one of these values."""

    field: str
    values: Sequence[str]


@dataclass(frozen=True)
class InRange:
    """A number field lies within each of the bounds that are given."""

    field: str
    gt: float | None = None
    gte: float | None = None
    lt: float | None = None
    lte: float | None = None


@dataclass(frozen=True)
class AllOf:
    """Every part holds."""

    parts: Sequence["Condition"]


@dataclass(frozen=True)
class AnyOf:
    """One or more of the parts hold."""

    parts: Sequence["Condition"]


@dataclass(frozen=True)
class NoneOf:
    """No part holds."""

    parts: Sequence["Condition"]


Condition = HasId | Among | InRange | AllOf | AnyOf | NoneOf


def all_of(*parts: Condition | None) -> Condition:
    """Join conditions, of which any may be absent."""
    return AllOf([part for part in parts if part])
