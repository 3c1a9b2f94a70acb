"""Tell the user what a run does, while it does it."""

import logging
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from colpali_rag.types import Entry, OnProgress, Progress, Report

logger = logging.getLogger(__name__)

_REASONS_LISTED = 5


def note(entries: list[Entry], source: str, reason: str) -> None:
    """Log as well as report, for callers who never read the report."""
    logger.warning("%s: %s", source, reason)
    entries.append(Entry(source, reason))


def warn_if_idle(report: Report) -> None:
    """A run that found nothing to index would otherwise look like a success."""
    if report.added or report.unchanged or report.removed or report.failed:
        return
    reasons = Counter(entry.reason for entry in report.skipped).most_common()
    lines = [f"{count} {'file' if count == 1 else 'files'}: {reason}" for reason, count in reasons[:_REASONS_LISTED]]
    if len(reasons) > _REASONS_LISTED:
        lines.append("The report's `skipped` has the rest.")
    if lines:
        logger.warning("Nothing was indexed: every file was skipped. %s", " ".join(lines))
    else:
        logger.warning("Nothing was indexed: no files were found. Check the path, and that its drive is mounted.")


class Tracker:
    """A progress counter for work that several threads finish. `weight` is that of all the files together."""

    def __init__(self, callback: OnProgress | None, files: int, weight: int) -> None:
        self._callback = callback
        self._weight = max(weight, 1)
        self._now = Progress("", 0, files, 0, 0.0)
        self._lock = threading.Lock()

    def advance(self, source: str, weight: float, files: int = 0, pages: int = 0) -> None:
        if self._callback is None:
            return
        with self._lock:
            self._now = Progress(
                source,
                files_done=self._now.files_done + files,
                files_total=self._now.files_total,
                pages_done=self._now.pages_done + pages,
                fraction=min(self._now.fraction + weight / self._weight, 1.0),
            )
            self._callback(self._now)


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
            description=_described(now),
        )


def _described(now: Progress) -> str:
    if not now.files_total:
        return f"{now.pages_done} pages embedded"
    files = f"{now.files_done}/{now.files_total} files"
    return f"{files}, {now.pages_done} pages" if now.pages_done else files
