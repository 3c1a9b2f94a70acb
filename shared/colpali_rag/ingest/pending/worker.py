"""The thread that works through a queue of pages for one handle, and waiting for it."""

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Protocol, TypeVar

from colpali_rag.errors import ColPaliRagError, ModelError, ReadError, StoreError
from colpali_rag.ingest.context import IndexContext
from colpali_rag.ingest.pending.embedder import Failures, PendingEmbedder
from colpali_rag.ipc.forks import watch_forks
from colpali_rag.ipc.threads import in_thread
from colpali_rag.store.catalog.queue import Queue
from colpali_rag.store.models import RetrievedPage
from colpali_rag.store.selection import ALL_PAGES, Selection
from colpali_rag.types import OnProgress, Progress

logger = logging.getLogger(__name__)

_T = TypeVar("_T")

_POLL_SECONDS = 0.25
_GRACE_SECONDS = 1.5
# Closing waits this long for the pages in hand, and not at all for a model that is still loading.
_CLOSING_SECONDS = 10
_LISTED = 5


class Pass(Protocol):
    """One pass over a queue. It is used once, while the queue's turn is held."""

    has_model: bool
    written: int

    def run(self) -> None: ...
    def abort(self) -> None: ...


class _Run:
    """The state of one background thread, from its start to its end."""

    def __init__(self) -> None:
        self.failures = Failures()
        self.error: Exception | None = None
        self.in_hand: Pass | None = None
        self.ended = threading.Event()
        self.is_reported = False


class QueueWorker(ABC):
    """A background worker on one queue. It starts when that has pages, and ends after."""

    # These complete the messages: the job's name, what a page cannot be, and what follows from that.
    job: str
    verb: str
    consequence: str
    thread_name: str

    def __init__(self, index: IndexContext, queue: Queue) -> None:
        self.queue = queue
        self._store = index.store
        self._index = index
        self._lock = threading.Lock()
        self._stop = threading.Event()
        self._awaited = threading.Event()
        self._run: _Run | None = None
        self._has_news = False
        self._told: str | None = None
        watch_forks(self)

    @abstractmethod
    def _new_pass(self, failures: Failures) -> Pass: ...

    def _keep_up(self) -> None:
        """This follows a pass that wrote something."""
        self._store.compact()
        self._store.flush(force=True)

    def forked(self) -> None:
        """The parent's thread is not in this process."""
        self._lock = threading.Lock()
        self._awaited = threading.Event()
        self._run = None

    def start(self) -> _Run:
        """Returns the run that will see what is pending now."""
        with self._lock:
            self._has_news = True
            if self._run is None or self._run.ended.is_set():
                self._run = _Run()
                threading.Thread(target=self._work, args=(self._run,), name=self.thread_name, daemon=True).start()
            return self._run

    def wait(
        self,
        selection: Selection = ALL_PAGES,
        timeout: float | None = None,
        callback: OnProgress | None = None,
        cancel: threading.Event | None = None,
    ) -> dict[str, str] | None:
        """Returns why some documents could not be done, by source, or None if the time ran out."""
        deadline = None if timeout is None else time.monotonic() + timeout
        try:
            return self._wait(selection, deadline, callback, cancel)
        except TimeoutError:
            # The store has not answered in time. The work is to start once it does.
            self.start()
            return None

    def _wait(
        self, selection: Selection, deadline: float | None, callback: OnProgress | None, cancel: threading.Event | None
    ) -> dict[str, str] | None:
        queue = self.queue
        count = partial(_within_time, deadline, queue.count)
        total = left = count(selection)
        earlier = run = self._run
        if left:
            self._awaited.set()
            run = self.start()

        while run and left:
            ended = run.ended.is_set()
            if self._stop.is_set():
                raise StoreError("The index was closed while pages were pending. Open it again, and wait.")
            if cancel and cancel.is_set():
                raise InterruptedError("Indexing was cancelled.")
            if ended and run.error:
                return _outcome(run)
            if run.failures.reasons and not count(run.failures.rest(selection)):
                return _outcome(run) if count(selection) else {}
            if ended:
                # Another process has added more.
                run = self.start()
            if deadline is not None and time.monotonic() >= deadline:
                # Or a caller who only ever polls would never hear of a failure.
                unheard = (
                    earlier and earlier is not run and not earlier.is_reported and _within_time(deadline, queue.failure)
                )
                return (_outcome(earlier) or None) if earlier and unheard else None
            run.ended.wait(_POLL_SECONDS if deadline is None else min(_POLL_SECONDS, deadline - time.monotonic()))
            now = count(selection)
            total += max(now - left, 0)
            if callback and now != left:
                callback(Progress("", 0, 0, total - now, 1 - now / total))
            left = now

        # Wait for the run's upkeep too, which a `close` would cut short.
        if run and selection is ALL_PAGES:
            run.ended.wait(None if deadline is None else deadline - time.monotonic())
        return {}

    def close(self) -> None:
        self._stop.set()
        self._awaited.set()
        run = self._run
        if run and threading.current_thread().name != self.thread_name:
            if run.in_hand:
                run.in_hand.abort()
            if run.in_hand is None or run.in_hand.has_model:
                run.ended.wait(_CLOSING_SECONDS)

    def _work(self, run: _Run) -> None:
        try:
            # A program that is about to close need not load the model.
            self._awaited.wait(2 * _POLL_SECONDS)
            while self._goes_on(run):
                with self.queue.turn() as ours:
                    if ours:
                        self._pass(run)
                if not ours:
                    self._stop.wait(_POLL_SECONDS)
        except Exception as error:
            # Nobody awaits this thread, so the index carries the news.
            if not self._stop.is_set() and threading.main_thread().is_alive():
                run.error = error if isinstance(error, ColPaliRagError) else _unexpected(self.job, error)
                self._tell(str(run.error))
        finally:
            run.in_hand = None
            run.ended.set()

    def _goes_on(self, run: _Run) -> bool:
        while not self._stop.is_set():
            with self._lock:
                self._has_news = False
            if self.queue.count(run.failures.rest(ALL_PAGES)):
                return True
            with self._lock:
                if not self._has_news:
                    run.ended.set()
                    break
        return False

    def _pass(self, run: _Run) -> None:
        run.in_hand = self._new_pass(run.failures)
        run.in_hand.run()
        if self._stop.is_set():
            return
        if run.failures.reasons:
            self._tell(self.describe(run.failures.reasons))
        if run.in_hand.written:
            self._keep_up()

    def describe(self, reasons: dict[str, str]) -> str:
        lines = "".join(f"\n  {source}: {reason}" for source, reason in sorted(reasons.items())[:_LISTED])
        return f"Pages of {len(reasons)} of the documents cannot be {self.verb}. Replace or delete them:{lines}"

    def _tell(self, reason: str) -> None:
        if reason != self._told:
            logger.error("%s %s", self.consequence, reason)
        self._told = reason
        with suppress(StoreError):
            self.queue.note_failure(reason)


class EmbeddingWorker(QueueWorker):
    """The worker that gives pending pages their vectors."""

    job = "embedding"
    verb = "embedded"
    consequence = "Embedding has stopped, and its pages can be found only by their text."
    thread_name = "colpali-rag-embed"

    def embed_now(self, pages: list[RetrievedPage]) -> None:
        """For a caller that needs these pages' vectors."""
        keys = [found.key for found in pages if found.is_pending]
        if keys:
            self.queue.want(keys=keys)
            reasons = self.wait(ALL_PAGES.only(keys))
            # The run may have failed on other documents too, which are none of this caller's business.
            own = {found.page.source for found in pages} & (reasons or {}).keys()
            if reasons and own:
                raise ReadError(self.describe({source: reasons[source] for source in own}))

    def _new_pass(self, failures: Failures) -> Pass:
        return PendingEmbedder(self._index, self._stop, failures)

    def _keep_up(self) -> None:
        self._index.codebooks.maintain(self._index.compression(), wait=False, stop=self._stop)
        super()._keep_up()


def _within_time(deadline: float | None, call: Callable[..., _T], *args: object) -> _T:
    """Raise `TimeoutError` if the store, which may be stopped, has not answered shortly after the deadline."""
    if deadline is None:
        return call(*args)
    return in_thread(call, *args).result(max(deadline - time.monotonic(), 0) + _GRACE_SECONDS)


def _outcome(run: _Run) -> dict[str, str]:
    run.is_reported = True
    if run.error:
        raise run.error
    return dict(run.failures.reasons)


def _unexpected(job: str, error: Exception) -> ModelError:
    wrapped = ModelError(f"The {job} failed ({type(error).__name__}: {error}). Wait again to go on.")
    wrapped.__cause__ = error
    return wrapped
