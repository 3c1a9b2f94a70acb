"""What the service does behind its requests: load the model, embed pending pages, and follow a folder."""

import logging
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

from colpali_rag import ColPaliRagError, PageIndex, ReadError
from colpali_rag.service.config import ServiceConfig
from colpali_rag.types import Entry
from colpali_rag.util.names import as_cased_on_disk

logger = logging.getLogger(__name__)

POLL_SECONDS: float = 2
RETRY_SECONDS: float = 30
_LONGEST_RETRY_SECONDS = 3600
_CLOSING_SECONDS = 10


class BackgroundWork:
    """The service's background threads, with the errors that `/info` shows."""

    def __init__(self, index: PageIndex, config: ServiceConfig) -> None:
        self.model_error: str | None = None
        self.watch_error: str | None = None
        # This many syncs of the watched folder have changed the index, or had a file fail.
        self.watch_syncs = 0
        self._failed: dict[str, Entry] = {}
        self._index = index
        self._config = config
        self._lock = threading.Lock()
        self._stop = threading.Event()
        self._threads: list[threading.Thread] = []
        if config.watch is not None:  # Refuses a bad folder now. Nothing runs until it is iterated.
            index.watch(config.watch, root=config.watch_root, metadata=config.watch_metadata)

    def start(self) -> None:
        with self._lock:
            if not self._threads:
                self._stop.clear()
                self._threads.append(_started(self._embed))
                if self._config.watch is not None:
                    self._threads.append(_started(self._follow))

    def is_watched(self, source: str) -> bool:
        """Whether the watched folder has a file that is indexed under this source."""
        if self._config.watch is None:
            return False
        path = Path(_absolute(self._config.watch_root or ""), source)
        named_so = self._config.watch_root is not None or os.path.isabs(source)
        return named_so and _absolute(path).is_relative_to(_absolute(self._config.watch)) and os.path.isfile(path)

    def watch_failed(self) -> list[Entry]:
        return [entry for entry in list(self._failed.values()) if self.is_watched(entry.source)]

    def load_model(self) -> None:
        """Returns at once. The load cannot be interrupted, so `close` does not wait for it."""
        _started(self._load)

    def close(self) -> None:
        with self._lock:
            self._stop.set()
            while self._threads:
                self._threads.pop().join(_CLOSING_SECONDS)

    def _load(self) -> None:
        pause = RETRY_SECONDS
        while True:
            try:
                self._index.encoder.probe  # noqa: B018 (loads and warms the model)
            except Exception as error:  # Nobody awaits this thread, so /info carries the news.
                if str(error) != self.model_error and not self._stop.is_set():
                    logger.error("The model cannot be loaded, so only text search works. %s", error)
                self.model_error = str(error)
            else:
                self.model_error = None
                return
            if self._stop.wait(pause):
                return
            pause = min(2 * pause, _LONGEST_RETRY_SECONDS)

    def _embed(self) -> None:
        """The index logs a failure, and shows it in `info`."""
        pause = RETRY_SECONDS
        retry_at = 0.0
        stuck: int | None = None  # How many pages cannot be drawn. They must not hold up new ones.
        while True:
            pending = None
            try:
                pending = self._index.pending()
                if not pending:
                    pause = RETRY_SECONDS
                    retry_at = 0
                elif time.monotonic() >= retry_at or stuck not in (None, pending):
                    self._index.wait(0)
            except ColPaliRagError as error:
                if pending:
                    stuck = pending if isinstance(error, ReadError) else None
                    retry_at = time.monotonic() + pause
                    pause = min(2 * pause, _LONGEST_RETRY_SECONDS)
            if self._stop.wait(POLL_SECONDS):
                return

    def _follow(self) -> None:
        config = self._config
        try:
            for report in self._index.watch(
                config.watch or "",
                root=config.watch_root,
                metadata=config.watch_metadata,
                password=config.watch_password,
                stop=self._stop,
            ):
                mended = {entry.source for entry in report.added + report.unchanged}
                failed = {entry.source: entry for entry in self.watch_failed() + report.failed}
                self._failed = {source: entry for source, entry in failed.items() if source not in mended}
                self.watch_syncs += 1
                if report.added or report.removed or report.unchanged:
                    logger.info("%s: %s; %d pages pending.", config.watch, report, self._index.pending())
        except Exception as error:
            logger.error("The watch has stopped: %s", error, exc_info=not isinstance(error, ColPaliRagError))
            self.watch_error = "The folder is no longer followed. See the service's log, and restart it."


def _absolute(path: str | os.PathLike[str]) -> Path:
    return Path(as_cased_on_disk(os.path.abspath(os.path.expanduser(path))))


def _started(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, name="colpali-rag-background", daemon=True)
    thread.start()
    return thread
