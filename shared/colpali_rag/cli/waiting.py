"""Wait for pending pages, and say how it is going."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import typer

from colpali_rag import PageIndex, Progress
from colpali_rag.types import OnProgress

GO_ON = "Run `colpali-rag wait` or `colpali-rag serve` on this index to embed them."
OCR_GOES_ON = "Scans have no text yet. Run `colpali-rag wait --ocr` or `colpali-rag serve --ocr` on this index."
_LINE_SECONDS = 30


def say_pending(pending: int, what_next: str = GO_ON) -> None:
    if pending:
        pages = "1 page is" if pending == 1 else f"{pending:,} pages are"
        typer.echo(f"{pages} pending: searchable by text, but not yet embedded. {what_next}".strip(), err=True)


@contextmanager
def resumable(index: PageIndex) -> Iterator[None]:
    """Ctrl-C loses nothing, and says so."""
    try:
        yield
    except KeyboardInterrupt:
        say_pending(index.pending())
        raise


def embed_pending(index: PageIndex, timeout: float | None = None) -> bool:
    say_pending(index.pending(), "Embedding now; Ctrl-C loses nothing.")
    with resumable(index):
        return index.wait(timeout, progress=sys.stderr.isatty() or _lines())


def _lines() -> OnProgress:
    """A log cannot show a bar. The rate counts from the first page, to leave out the model's loading."""
    first: tuple[float, float] | None = None
    said = 0.0

    def say(now: Progress) -> None:
        nonlocal first, said
        moment = time.monotonic()
        first = first or (moment, now.fraction)
        began, fraction = first
        if now.fraction > fraction and (not said or moment - said >= _LINE_SECONDS):
            left = timedelta(seconds=round((1 - now.fraction) * (moment - began) / (now.fraction - fraction)))
            typer.echo(f"{now.pages_done:,} pages embedded ({now.fraction:.0%}), {left} left", err=True)
            said = moment

    return say
