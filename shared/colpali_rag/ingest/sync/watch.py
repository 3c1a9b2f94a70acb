"""Keep an index in step with a folder. Events only say when to look: what a look finds decides whether to sync."""

import logging
import os
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from colpali_rag.errors import ColPaliRagError, InputError, NotFoundError
from colpali_rag.ingest import progress as reporting
from colpali_rag.ingest.indexer import Indexer
from colpali_rag.ingest.sync.debounce import Debouncer
from colpali_rag.ingest.sync.plan import FileOptions, file_inputs
from colpali_rag.reading.sources import File, PathLike, SkippedFile, discover, locate, source_name
from colpali_rag.store.catalog.documents import Documents
from colpali_rag.types import OnProgress, Progress, Report
from colpali_rag.util.urls import is_url

logger = logging.getLogger(__name__)

# Network drives send no events.
POLL_SECONDS: float = 10
TICK_SECONDS: float = 0.5
RETRY_SECONDS: float = 60
_LONGEST_RETRY_SECONDS = 3600


@dataclass
class _Failure:
    """A file that failed, with the backoff until it is tried again."""

    reason: str | None
    pause: float
    retry_at: float


def watchable(folder: PathLike, options: FileOptions, documents: Documents) -> str:
    """Refuse at once what no later sync could do. Returns the folder's absolute path."""
    location = locate(folder)
    if is_url(location):
        raise InputError(f"Only a folder on this machine can be watched. Mount {location}, or sync it on a schedule.")
    # This checks the metadata.
    file_inputs([], options, Report())
    top = source_name(location, options.root)
    first = next(discover(location, None, options.root), None)
    is_away = not os.path.exists(location) and documents.count_in_folder(options.root or "", top)
    if first and first.source == top and not is_away:
        reason = first.reason if isinstance(first, SkippedFile) else "It is a file, not a folder."
        raise NotFoundError(f"Cannot watch {location}: {reason}")
    return location


class Watcher:
    """The loop of one `watch`. Use it once. `indexer` gives None when the index has been closed."""

    def __init__(
        self,
        indexer: Callable[[], Indexer | None],
        folder: str,
        options: FileOptions,
        allow_empty: bool,
        stop: threading.Event,
    ) -> None:
        self._indexer = indexer
        self._folder = folder
        self._options = options
        self._allow_empty = allow_empty
        self._stop = stop
        self._debouncer = Debouncer(options.root)
        self._held: set[str] = set()
        self._failures: dict[str, _Failure] = {}
        self._error: str | None = None
        self._is_away = False
        # At this time a sync is due, though nothing has changed.
        self._retry_at: float | None = 0

    def reports(self, index_folder: Path | None, progress: bool | OnProgress | None) -> Generator[Report, None, None]:
        is_first = True
        has_events = False
        looked = 0.0
        cost = 0.0
        with closing(_ticks(self._folder, index_folder, self._stop)) as ticks:
            while not self._stop.is_set() and (indexer := self._indexer()):
                # A large folder is looked at less often.
                pause = 4 * cost if has_events or self._debouncer.unsynced() else max(POLL_SECONDS, 20 * cost)
                if not looked or time.monotonic() - looked >= pause:
                    has_events = False
                    start = time.monotonic()
                    is_due = self._is_due()
                    looked = time.monotonic()
                    cost = looked - start
                    report = self._sync(indexer, progress if is_first else None) if is_due else None
                    if report and (is_first or report.added or report.removed or report.failed):
                        is_first = False
                        yield report
                has_events |= next(ticks)

    def _is_due(self) -> bool:
        found = list(discover(self._folder, None, self._options.root))
        held = self._debouncer.look(found)
        if self._is_away:
            self._debouncer.forget_departures()
            if any(isinstance(item, File) for item in found):
                return True
        now = time.monotonic()
        if self._retry_at is not None:
            return now >= self._retry_at
        retries = {source for source, failure in self._failures.items() if now >= failure.retry_at}
        return bool((self._debouncer.unsynced() | retries) - held)

    def _hold(self, found: list[File | SkippedFile], leaving: list[str]) -> set[str]:
        changing = self._debouncer.look(found, leaving)
        changed = self._debouncer.unsynced()
        now = time.monotonic()
        resting = {source for source, failure in self._failures.items() if now < failure.retry_at}
        self._held = changing | (resting - changed)
        return self._held

    def _sync(self, indexer: Indexer, progress: bool | OnProgress | None) -> Report | None:
        try:
            with reporting.progress_callback(progress) as callback, self._without_repeats():

                def advance(now: Progress) -> None:
                    if self._stop.is_set():
                        raise InterruptedError
                    if callback:
                        callback(now)

                report = indexer.sync(self._folder, self._options, self._allow_empty, advance, False, self._hold)
        except (ColPaliRagError, OSError) as error:
            if str(error) != self._error and not self._stop.is_set() and self._indexer():
                logger.warning("%s The watch goes on.", error)
            self._error = str(error)
            self._retry_at = time.monotonic() + POLL_SECONDS
            self._is_away = isinstance(error, NotFoundError)
            return None
        if self._error:
            logger.info("%s is being followed again.", self._folder)
        self._error = None
        self._is_away = False
        self._retry_at = None
        self._debouncer.synced_but_for(self._held)
        self._keep_new_failures(report)
        return report

    def _keep_new_failures(self, report: Report) -> None:
        """Each is tried again at growing intervals, since its cause may lie outside the file."""
        earlier = self._failures
        self._failures = {source: failure for source, failure in earlier.items() if source in self._held}
        new = []
        for entry in report.failed:
            before = earlier.get(entry.source)
            pause = RETRY_SECONDS
            if before is None or before.reason != entry.reason:
                new.append(entry)
            elif entry.source in self._held:
                continue
            else:
                pause = min(2 * before.pause, _LONGEST_RETRY_SECONDS)
            self._failures[entry.source] = _Failure(entry.reason, pause, time.monotonic() + pause)
        report.failed = new

    @contextmanager
    def _without_repeats(self) -> Iterator[None]:
        known = {f"{source}: {failure.reason}" for source, failure in self._failures.items()}

        def is_news(record: logging.LogRecord) -> bool:
            return record.getMessage() not in known

        reporting.logger.addFilter(is_news)
        try:
            yield
        finally:
            reporting.logger.removeFilter(is_news)


def _ticks(folder: str, index_folder: Path | None, stop: threading.Event) -> Generator[bool, None, None]:
    """Yields after each short wait, without end: whether the folder may have changed."""
    import watchfiles

    milliseconds = round(1000 * TICK_SECONDS)
    while True:
        identity = _identity(folder)
        real = os.path.realpath(folder)
        try:
            events = watchfiles.watch(
                real,
                watch_filter=lambda _, path: not (index_folder and Path(path).is_relative_to(index_folder)),
                debounce=milliseconds,
                rust_timeout=milliseconds,
                yield_on_timeout=True,
                stop_event=stop,
                ignore_permission_denied=True,
            )
            with closing(events):
                for number, changes in enumerate(events):
                    # What changed before it began sent no event.
                    yield bool(changes) or number == 0
                    if (watchfiles.Change.deleted, real) in changes or _identity(folder) != identity:
                        break
        except (OSError, RuntimeError) as error:
            # The folder is away, or the system has run out of watches.
            logger.debug("No events from %s: %s", folder, error)
            deadline = time.monotonic() + POLL_SECONDS
            while time.monotonic() < deadline and _identity(folder) == identity:
                stop.wait(TICK_SECONDS)
                yield False
        yield True


def _identity(folder: str) -> tuple[int, int] | None:
    try:
        status = os.stat(folder)
    except OSError:
        return None
    return status.st_dev, status.st_ino
