"""Tell the user what a run does, while it does it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from colpali_rag.types import Entry, OnProgress

logger = logging.getLogger(__name__)


def note(entries: list[Entry], source: str, reason: str) -> None:
    """Log as well as report, for callers who never read the report."""
    logger.warning("%s: %s", source, reason)
    entries.append(Entry(source, reason))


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
