"""Read labelled questions from CSV or JSON Lines, as people and spreadsheets really save them."""

import codecs
import csv
import io
import json
import logging
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from colpali_rag.errors import InputError

logger = logging.getLogger(__name__)

_COLUMNS = {
    "question": ("question", "questions", "query"),
    "file": ("file", "filename", "source", "document"),
    "page": ("page", "pagenumber", "pageno"),
}
_Row = tuple[int, dict[str, Any]]


@dataclass(frozen=True)
class Label:
    """One page that answers a question. A question may have several."""

    question: str
    file: str
    page: int
    relevance: int = 1


def read_questions(path: Path) -> list[Label]:
    text = _decode(path)
    is_json = re.search(r'^[ \t]*(\[\s*)?\{\s*"', text, re.MULTILINE)
    rows = _json_rows(text, path) if is_json else _csv_rows(text, path)
    labels = [_label(row, f"{path}, line {line}") for line, row in rows]
    if not labels:
        raise InputError(f"{path} holds no questions.")
    return labels


def _decode(path: Path) -> str:
    data = path.read_bytes()
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path} is a workbook. Save it as CSV.")
    try:
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError:
        logger.warning("%s is not UTF-8, so it was read as Windows-1252. If that is wrong, save it as UTF-8.", path)
        text = data.decode("cp1252", errors="replace")
    if "\0" in text:
        raise InputError(f"{path} is not text in a known encoding. Save it as UTF-8.")
    return unicodedata.normalize("NFC", re.sub(r"\r+\n|\r", "\n", text)).rstrip("\x1a")


def _columns(names: list[str], where: str) -> dict[str, int]:
    """Where each of our columns is among these names."""
    plain = [re.sub(r"[\W_]", "", name).lower() for name in names]
    found = {}
    for column, aliases in _COLUMNS.items():
        if alias := next((alias for alias in aliases if alias in plain), None):
            if plain.count(alias) > 1:
                raise InputError(f"{where} has two columns named {alias}. Remove one.")
            found[column] = plain.index(alias)
    return found


def _csv_rows(text: str, path: Path) -> Iterator[_Row]:
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
        header: list[str] = []
        try:
            for cells in reader:
                if not header:  # Titles and notes may stand above it.
                    if len(columns := _columns(cells, str(path))) == len(_COLUMNS):
                        header = cells
                elif any(cell.strip() for cell in cells) and cells != header:
                    if any(cell.strip() for cell in cells[len(header) :]):
                        raise InputError(
                            f"{path}, line {reader.line_num} has more cells than the header. Put quotes around "
                            f"a question that contains {delimiter!r}."
                        )
                    yield (
                        reader.line_num,
                        {name: cells[at] for name, at in columns.items() if at < len(cells)},
                    )
        except csv.Error as error:
            if header:
                raise InputError(f"{path}, line {reader.line_num} has a stray quote ({error}).") from None
        if header:
            return
    raise InputError(f"{path} has no header row with the columns question, file and page. Add one.")


def _json_rows(text: str, path: Path) -> Iterator[_Row]:
    """Objects one after another, on one line each or several, or in an array."""
    decoder, between, at = json.JSONDecoder(), re.compile(r"[\s,\[\]\ufeff]*"), 0
    while (gap := between.match(text, at)) and (start := gap.end()) < len(text):
        line = text.count("\n", 0, start) + 1
        try:
            item, at = decoder.raw_decode(text, start)
            names = list(item.keys())
        except (ValueError, AttributeError) as error:
            raise InputError(f"{path}, line {line} is not a JSON object ({error}).") from None
        yield line, {name: item[names[at]] for name, at in _columns(names, f"{path}, line {line}").items()}


def _label(row: dict[str, Any], where: str) -> Label:
    values = {name: "" if row.get(name) is None else str(row[name]).strip() for name in _COLUMNS}
    if missing := [name for name, value in values.items() if not value]:
        raise InputError(f"{where} has no {' or '.join(missing)}. Fill it in, or remove the row.")
    # Not three zeros: "1.000" may be one or a thousand.
    if not (page := re.fullmatch(r"\+?0*([1-9]\d*)([.,]00?)?", values["page"])):
        raise InputError(f"{where} has the page {values['page']!r}. Give one whole number, counted from 1.")
    return Label(" ".join(values["question"].split()), values["file"], int(page[1]))
