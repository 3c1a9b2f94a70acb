"""One pass over the queue: draw pending pages, encode them and write their vectors, all at the same time."""

import threading
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from colpali_rag.encoders.base import BaseEncoder
from colpali_rag.errors import NotFoundError, ReadError, StoreError
from colpali_rag.ingest.context import IndexContext
from colpali_rag.ingest.writer import Writer, render_workers
from colpali_rag.reading.render import Recipe, Rendered, Renderer, finish
from colpali_rag.store.models import PageKey, StoredPage
from colpali_rag.store.selection import ALL_PAGES, Selection
from colpali_rag.util.images import from_bytes
from colpali_rag.util.spans import span

# After these, the rest of their document is left, as each may cost a timeout.
_MOST_FAILED_PAGES = 3


@dataclass
class Failures:
    """The pages that a pass could not embed. They stay pending, and the next pass tries again."""

    # Each source has its first reason.
    reasons: dict[str, str] = field(default_factory=dict)
    # Each version has the keys of its failed pages.
    keys: dict[str, list[str]] = field(default_factory=dict)

    def note(self, page: PageKey, reason: str) -> None:
        self.reasons.setdefault(page.source, reason)
        self.keys.setdefault(page.version, []).append(page.key)

    def rest(self, selection: Selection) -> Selection:
        """The pages that are still to be tried."""
        failed = dict(self.keys)
        given_up = [version for version, keys in failed.items() if len(keys) >= _MOST_FAILED_PAGES]
        return selection.without_versions(given_up).without(key for keys in failed.values() for key in keys)


@dataclass
class _Task:
    """One page to embed, for every document that has its content."""

    key: PageKey
    # These keys must not be taken from the queue meanwhile.
    held: list[str]
    rendered: Rendered | None = None
    # This page has the vectors.
    done: StoredPage | None = None
    error: str | None = None


class PendingEmbedder:
    """One pass over the queue of pending pages. Use it once, and only while holding the queue's turn."""

    def __init__(
        self,
        index: IndexContext,
        stop: threading.Event,
        failures: Failures,
    ) -> None:
        self._store = index.store
        self._index = index
        self._stop = stop
        self._failures = failures
        self._writing = Writer(index, stop)
        self._renderer = Renderer()
        # The key is a content and a page number.
        self._under_way: dict[tuple[str, int], _Task] = {}
        self._current: str | None = None
        self.has_model = False
        self.written = 0

    def run(self) -> None:
        encoder = self._index.model.page_encoder()
        self.has_model = True
        recipe = Recipe(max(self._writing.settings.image_size or 0, encoder.page_edge), None, encoder.prepare)
        self._index.codebooks.refresh()
        writes: deque[tuple[list[_Task], Future[None]]] = deque()
        try:
            with (
                ThreadPoolExecutor(render_workers(), "colpali-rag-render") as readers,
                ThreadPoolExecutor(1, "colpali-rag-write") as writer,
            ):
                drawing: list[Future[_Task]] = []
                while not self._stop.is_set():
                    if not drawing:
                        drawing = [readers.submit(self._read, task, recipe) for task in self._take(encoder)]
                    if not drawing and not writes:
                        break
                    tasks = [future.result() for future in drawing]
                    # A page at a time is a CPU's pace, where drawing ahead would only delay the wanted ones.
                    ahead = self._take(encoder) if encoder.batch_size > 1 else []
                    drawing = [readers.submit(self._read, task, recipe) for task in ahead]
                    if tasks:
                        self._encode(encoder, tasks)
                        writes.append((tasks, writer.submit(self._write, tasks)))
                    while writes and (len(writes) > 1 or not tasks):
                        self._await_write(*writes.popleft())
            while writes:
                self._await_write(*writes.popleft())
        finally:
            self._renderer.close()

    def abort(self) -> None:
        self._renderer.abort()

    def _take(self, encoder: BaseEncoder) -> list[_Task]:
        held = [key for task in self._under_way.values() for key in task.held]
        among = self._failures.rest(ALL_PAGES).without(held)
        tasks = []
        for page in self._store.queue.next(among, encoder.batch_size, self._current):
            twin = self._under_way.get((page.content, page.number))
            if twin:
                twin.held.append(page.key)
            else:
                self._under_way[page.content, page.number] = task = _Task(page, [page.key])
                self._current = page.version
                tasks.append(task)
        return tasks

    def _await_write(self, tasks: list[_Task], write: Future[None]) -> None:
        write.result()
        for task in tasks:
            if task.error and not self._stop.is_set() and self._is_visible(task.key):
                self._failures.note(task.key, task.error)
            del self._under_way[task.key.content, task.key.number]

    def _read(self, task: _Task, recipe: Recipe) -> _Task:
        key = task.key
        for twin in self._twins(key):
            copy = None if twin.is_pending else self._store.pages.load(twin.key)
            if copy:
                task.done = self._writing.finish(copy, fresh=False)
                return task

        page = self._store.pages.load(key.key)
        try:
            if page and page.drawn:
                task.rendered = self._index.page_renderer.draw(
                    self._renderer, page.drawn, key.number, key.source, recipe
                )
            elif page and page.draft:
                task.rendered = finish(from_bytes(page.draft), "", "", [], recipe)
            else:
                task.error = _damaged(key)
        except (NotFoundError, ReadError, StoreError) as error:
            task.error = f"Page {key.number}: {error}"
        return task

    def _encode(self, encoder: BaseEncoder, tasks: list[_Task]) -> None:
        waiting = [(task, task.rendered) for task in tasks if task.rendered]
        if waiting and not self._stop.is_set():
            with span("index", None, {"colpali_rag.pending_pages": len(waiting)}):
                results = self._writing.encode(encoder, [rendered.picture for _, rendered in waiting])
            for (task, rendered), vectors in zip(waiting, results, strict=True):
                task.done = StoredPage(task.key.number, vectors, size=rendered.size)

    def _write(self, tasks: list[_Task]) -> None:
        by_source: dict[str, list[tuple[PageKey, _Task, StoredPage]]] = {}
        for task in tasks:
            if task.done is None:
                continue
            try:
                done = self._writing.finish(task.done, fresh=True) if task.rendered else task.done
            except ReadError as error:
                task.error = str(error)
                continue
            for key in [task.key, *(twin for twin in self._twins(task.key) if twin.is_pending)]:
                by_source.setdefault(key.source, []).append((key, task, done))

        for source, pages in by_source.items():
            with self._store.documents.writers.holding(source):
                self._write_document(source, pages)
        self._writing.keep_up()

    def _write_document(self, source: str, embedded: list[tuple[PageKey, _Task, StoredPage]]) -> None:
        store = self._store
        record = store.documents.get_held(source)
        if record is None or record.version is None:
            return

        pages = []
        for key, task, done in embedded:
            page = store.pages.load(key.key) if key.version == record.version else None
            if page:
                page = replace(page, vectors=done.vectors, codes=done.codes, generation=done.generation)
                pages.append(replace(page, size=done.size, draft=None))
            elif key is task.key:
                task.error = _damaged(key)

        if not pages:
            return
        self._writing.before(pages)
        self._writing.after(store.pages.put_points([(record, page) for page in pages]), pages)
        if not self.written:
            store.queue.note_failure(None)

        self.written += len(pages)
        now = store.documents.get(source)
        if now is None or record.version not in now.versions:
            # Another client of the server has just removed it.
            store.pages.delete([record.version])
        elif not pages[0].drawn and not store.pages.count(ALL_PAGES.of_versions([record.version]).pending()):
            store.flush(force=True)
            store.originals.drop_drafts(record.version)

    def _twins(self, page: PageKey) -> list[PageKey]:
        """The same page of other documents, or of other versions of this one."""
        others = ALL_PAGES.with_content(page.content).without_versions([page.version])
        return list(self._store.pages.keys(others.numbered(page.number)))

    def _is_visible(self, page: PageKey) -> bool:
        record = self._store.documents.get(page.source)
        return record is not None and record.version == page.version


def _damaged(page: PageKey) -> str:
    return f"Page {page.number} is damaged. Run `colpali-rag repair`."
