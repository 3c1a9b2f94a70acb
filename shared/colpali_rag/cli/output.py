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
    if as_json:
        print_json(asdict(report))
    else:
        replaced = sum((entry.reason or "").startswith("Replaced") for entry in report.added)
        pages = f"{sum(entry.pages for entry in report.added)} new pages"
        print(f"{report} ({pages}; {replaced} replaced an earlier document)" if replaced else f"{report} ({pages})")
    sys.stdout.flush()  # Hours of embedding may follow.


def exit_on_failure(report: Report) -> None:
    if report.failed:
        raise typer.Exit(1)
