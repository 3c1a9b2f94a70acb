"""What a run did to each source, and how far it has come."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from colpali_rag.errors import ReadError

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Entry:
    source: str
    reason: str | None = None
    pages: int = 0


@dataclass
class Report:
    """A source is in one of the first five lists, and may have `warnings` too."""

    added: list[Entry] = field(default_factory=list)
    unchanged: list[Entry] = field(default_factory=list)
    removed: list[Entry] = field(default_factory=list)
    skipped: list[Entry] = field(default_factory=list)
    failed: list[Entry] = field(default_factory=list)
    warnings: list[Entry] = field(default_factory=list)

    def raise_for_failures(self) -> None:
        if self.failed:
            lines = "".join(f"\n  {entry.source}: {entry.reason}" for entry in self.failed)
            raise ReadError(f"{len(self.failed)} of the files could not be indexed:{lines}")

    def __str__(self) -> str:
        return ", ".join(f"{len(entries)} {name}" for name, entries in vars(self).items() if entries) or "nothing found"


def note(entries: list[Entry], source: str, reason: str) -> None:
    """Log as well as report, for callers who never read the report."""
    logger.warning("%s: %s", source, reason)
    entries.append(Entry(source, reason))


@dataclass(frozen=True)
class Progress:
    source: str
    files_done: int
    files_total: int
    pages_done: int  # Written in this run.
    fraction: float  # Of the whole run, by bytes.


OnProgress = Callable[[Progress], object]


@contextmanager
def progress_callback(progress: bool | OnProgress | None) -> Iterator[OnProgress | None]:
    """`True` draws a bar on stderr."""
    if progress is not True:
        yield progress or None
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("left"),
    )
    with bars.Progress(*columns, console=Console(stderr=True), speed_estimate_period=600, redirect_stdout=False) as bar:
        task = bar.add_task("Starting", total=1)
        yield lambda now: bar.update(
            task,
            completed=now.fraction,
            description=f"{now.files_done}/{now.files_total} files, {now.pages_done} pages",
        )
