"""Print users' text as text: no markup, and no control codes."""

import json
import sys
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from colpali_rag import Report


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() or letter in "\n\t" else " " for letter in text)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def print_result(as_json: bool, value: Any, *lines: object) -> None:
    """Print the value as JSON, or else the lines for people, of which an empty one is left out."""
    if as_json:
        print_json(value)
    elif any(lines):
        print(printable("\n".join(str(line) for line in lines if line)))


def print_table(columns: list[str], rows: Iterable[Iterable[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_header=any(columns), show_edge=False)
    for column in columns:
        table.add_column(column, overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    console = Console()
    if not console.is_terminal:  # A folded path cannot be piped to grep.
        console.width = 1000
    console.print(table)


def finish(report: Report, as_json: bool) -> None:
    print_report(report, as_json)
    exit_on_failure(report)


def print_report(report: Report, as_json: bool) -> None:
    """Failures and warnings have been logged as they happened."""
    replaced = sum((entry.reason or "").startswith("Replaced") for entry in report.added)
    pages = f"{sum(entry.pages for entry in report.added)} new pages"
    details = f"{pages}; {replaced} replaced an earlier document" if replaced else pages
    print_result(as_json, asdict(report), f"{report} ({details})")
    # Hours of embedding may follow.
    sys.stdout.flush()


def list_failed(heading: str, report: Report) -> str:
    return f"{heading}: {', '.join(entry.source for entry in report.failed)}" if report.failed else ""


def exit_on_failure(report: Report) -> None:
    if report.failed:
        raise typer.Exit(1)
