"""A table of values that were read from documents, each checked on its page."""

import csv
import io
import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic_core import to_jsonable_python

from colpali_rag.types.geometry import Box
from colpali_rag.types.page import Page
from colpali_rag.types.reports import Entry
from colpali_rag.util.atomic import atomic_write

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NEGATIVE = re.compile(r"-[$\u20ac\u00a3]?(?:\d[\d.,' ]*|\.\d+)(?:e[+-]?\d+|[%\u20ac])?")


@dataclass(frozen=True)
class Cell:
    """One field of one document.

    Args:
        value: What the model read. `None` if it found nothing.
        page: The page that the model named for it. `None` if it named none that it was shown.
        boxes: Where on that page the value is printed.
        status: "found" if the value is printed on that page, and "missing" if it is not. "unchecked" if the page has
            no text, or the value is a yes or no. "invalid" if there is no such page, and "empty" if there is no value.
    """

    value: object = None
    page: Page | None = None
    boxes: list[Box] = field(default_factory=list)
    status: Literal["found", "missing", "unchecked", "invalid", "empty"] = "empty"


@dataclass(frozen=True)
class Row:
    """One document's values.

    Args:
        source: The document's name in the index.
        cells: One for each field, by its name.
    """

    source: str
    cells: dict[str, Cell]

    def to_dict(self) -> dict[str, Any]:
        """Give the row as plain values.

        Returns:
            `source` and `cells`, for JSON. A cell has `value`, `status`, `page` (a number), `page_id` and `boxes`.
        """
        cells = {
            name: {
                "value": to_jsonable_python(cell.value),
                "status": cell.status,
                "page": cell.page.number if cell.page else None,
                "page_id": cell.page.id if cell.page else None,
                "boxes": [list(box) for box in cell.boxes],
            }
            for name, cell in self.cells.items()
        }
        return {"source": self.source, "cells": cells}


@dataclass(frozen=True)
class Table:
    """What `extract` returns. Each document in scope is in `rows` or in `failed`.

    Args:
        fields: The fields' names, in order.
        rows: In order of source.
        failed: The documents that gave no row, each with the reason.
    """

    fields: list[str]
    rows: list[Row] = field(default_factory=list)
    failed: list[Entry] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """Give the table as plain values.

        Returns:
            `fields`, `rows` and `failed`, ready for JSON.
        """
        return {
            "fields": list(self.fields),
            "rows": [row.to_dict() for row in self.rows],
            "failed": [{"source": entry.source, "reason": entry.reason} for entry in self.failed],
        }

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write the table for a spreadsheet.

        Each field has the columns `NAME`, `NAME_page` and `NAME_status`. A document that failed has a line too, with
        its reason under `error`. Text that a spreadsheet would run as a formula gets an apostrophe before it.

        Args:
            path: The file. One that exists is replaced.
        """
        with atomic_write(Path(path).expanduser()) as file:
            file.write(csv_bytes(self))


def csv_bytes(table: Table) -> bytes:
    def own(name: str) -> str:
        """The user's fields keep their names, so it is our column that gives way."""
        return own(f"_{name}") if name in table.fields else name

    names = [each for name in table.fields for each in (name, own(f"{name}_page"), own(f"{name}_status"))]
    lines: list[list[object]] = [[own("source"), *names, own("error")]]
    for row in table.to_dict()["rows"]:
        cells = (row["cells"][name] for name in table.fields)
        lines.append([row["source"], *(cell[key] for cell in cells for key in ("value", "page", "status")), None])
    lines += [[entry.source, *[None, None, "failed"] * len(table.fields), entry.reason] for entry in table.failed]

    text = io.StringIO()
    csv.writer(text).writerows(map(_as_text, line) for line in lines)
    # Excel reads a file as UTF-8 only if it begins with the byte order mark.
    return text.getvalue().encode("ascii" if text.getvalue().isascii() else "utf-8-sig", "backslashreplace")


def _as_text(value: object) -> str:
    if value is None:
        return ""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return f"'{text}" if _FORMULA.match(text) and not _NEGATIVE.fullmatch(text) else text
