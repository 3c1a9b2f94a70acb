"""Read labelled questions from CSV or JSON Lines, as people and spreadsheets really save them."""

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

from colpali_rag.errors import InputError, needs_extra

with needs_extra("eval"):
    from bs4.dammit import UnicodeDammit

logger = logging.getLogger(__name__)

_COLUMNS = {
    "question": ("question", "questions", "query"),
    "file": ("file", "filename", "source", "document"),
    "page": ("page", "pagenumber", "pageno"),
}
_JSON_START = re.compile(r'^[ \t]*(\[\s*)?\{\s*"', re.MULTILINE)
_NEXT_VALUE = re.compile(r"[^\s,\[\]\ufeff]")
# Without the lookbehind, a long run of CRs is scanned again from each one.
_LINE_END = re.compile(r"(?<!\r)\r+\n|\r")
# Not three zeros: "1.000" may be one or a thousand.
_PAGE = re.compile(r"\+?0*([1-9]\d{0,17})([.,]00?)?")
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
    rows = _json_rows(text, path) if _JSON_START.search(text) else _csv_rows(text, path)
    labels = [_label(row, f"{path}, line {line}") for line, row in rows]
    if not labels:
        raise InputError(f"{path} holds no questions.")
    return labels


def _decode(path: Path) -> str:
    data = path.read_bytes()
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path} is a workbook. Save it as CSV.")
    # It goes by the byte-order mark, then by this order. Statistical guessers misread a lone accent or euro sign.
    decoded = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
    text = decoded.unicode_markup
    if text is None or "\0" in text:
        raise InputError(f"{path} is not text in a known encoding. Save it as UTF-8.")
    encoding = str(decoded.original_encoding)
    if decoded.contains_replacement_characters or not encoding.startswith("utf"):
        logger.warning(
            "%s is not UTF-8, so it was read as %s. If that is wrong, save it as UTF-8.", path, encoding.title()
        )
    return unicodedata.normalize("NFC", _LINE_END.sub("\n", text)).rstrip("\x1a")


def _columns(names: list[str], where: str) -> dict[str, int]:
    """Where each of our columns is among these names."""
    plain = [re.sub(r"[\W_]", "", name).lower() for name in names]
    found = {}
    for column, aliases in _COLUMNS.items():
        for alias in aliases:
            if plain.count(alias) > 1:
                raise InputError(f"{where} has two columns named {alias}. Remove one.")
            if alias in plain:
                found[column] = plain.index(alias)
                break
    return found


def _csv_rows(text: str, path: Path) -> Iterator[_Row]:
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
        header: list[str] = []
        try:
            for cells in reader:
                if not header:  # Titles and notes may stand above it.
                    columns = _columns(cells, str(path))
                    if len(columns) == len(_COLUMNS):
                        header = cells
                elif any(cell.strip() for cell in cells) and cells != header:
                    if any(cell.strip() for cell in cells[len(header) :]):
                        raise InputError(
                            f"{path}, line {reader.line_num} has more cells than the header. Put quotes around "
                            f"a question that contains {delimiter!r}."
                        )
                    yield reader.line_num, {name: cells[at] for name, at in columns.items() if at < len(cells)}
        except csv.Error as error:
            if header:
                raise InputError(f"{path}, line {reader.line_num} has a stray quote ({error}).") from None
        if header:
            return
    raise InputError(f"{path} has no header row with the columns question, file and page. Add one.")


def _json_rows(text: str, path: Path) -> Iterator[_Row]:
    """Objects one after another, on one line each or several, or in an array."""
    decoder = json.JSONDecoder()
    line = 1
    counted = 0
    end = 0
    while found := _NEXT_VALUE.search(text, end):
        start = found.start()
        line += text.count("\n", counted, start)
        counted = start
        try:
            item, end = decoder.raw_decode(text, start)
            names = list(item.keys())
        except (ValueError, AttributeError, RecursionError) as error:
            raise InputError(f"{path}, line {line} is not a JSON object ({error}).") from None
        yield line, {name: item[names[at]] for name, at in _columns(names, f"{path}, line {line}").items()}


def _label(row: dict[str, Any], where: str) -> Label:
    values = {name: "" if row.get(name) is None else str(row[name]).strip() for name in _COLUMNS}
    missing = [name for name, value in values.items() if not value]
    if missing:
        raise InputError(f"{where} has no {' or '.join(missing)}. Fill it in, or remove the row.")
    page = _PAGE.fullmatch(values["page"])
    if not page:
        raise InputError(f"{where} has the page {values['page']!r}. Give one whole number, counted from 1.")
    return Label(" ".join(values["question"].split()), values["file"], int(page[1]))
