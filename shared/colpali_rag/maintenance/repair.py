"""`repair`: mend damaged pages in place, by the cheapest means that gives them back as they were.

A page is rewritten under its own key, and no sound page is touched, so a repair that is killed loses nothing.
"""

import os
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial

from colpali_rag.errors import InputError, ModelError, ReadError
from colpali_rag.ingest.context import IndexContext
from colpali_rag.ingest.image_policy import ImagePolicy
from colpali_rag.ingest.inputs.base import DocumentInput
from colpali_rag.ingest.inputs.file import FileInput
from colpali_rag.ingest.progress import note
from colpali_rag.ingest.sync.plan import FileOptions, file_inputs
from colpali_rag.maintenance.verify import WHOLE_INDEX, Health, each_document, examine, list_pages, was_replaced
from colpali_rag.quantization.pooling import pool
from colpali_rag.reading.render import Recipe, Rendered, Renderer
from colpali_rag.reading.sources import File, discover
from colpali_rag.store.integrity.inspection import Fault
from colpali_rag.store.models import DocumentRecord, StoredPage
from colpali_rag.store.originals import FILE, is_hash
from colpali_rag.store.selection import ALL_PAGES
from colpali_rag.types import Entry, OnProgress, Report
from colpali_rag.util.images import from_bytes
from colpali_rag.util.vectors import NO_VECTORS, Vectors

_WAY_OUT = "Put its file back and repair again, or delete the document and add it again."


class Repair:
    """One run of `repair`. Use it once."""

    def __init__(self, index: IndexContext, options: FileOptions) -> None:
        self._store = index.store
        self._index = index
        self._options = options
        self._report = Report()

    def run(self, progress: bool | OnProgress | None) -> Report:
        restored = self._mend_records()
        with closing(each_document(self._store, self._store.documents.visible(), progress)) as records:
            for record in records:
                health = examine(self._store, record)
                if not health.is_sound and not was_replaced(self._store, record):
                    self._mend(health)
                elif record.source in restored:
                    self._report.added.append(Entry(record.source, "Its record was made again.", record.pages))
                else:
                    self._report.unchanged.append(Entry(record.source, pages=record.pages))
        self._free_unfinished()
        return self._report

    def _mend_records(self) -> set[str]:
        store = self._store
        damaged = store.audit.damaged_records()
        if damaged:
            store.audit.discard_records(damaged)

        strays = store.audit.strays()
        for record in strays.lost:
            with store.documents.writers.holding(record.source):
                if store.documents.get(record.source) is None:
                    store.documents.put(replace(record, root="" if os.path.isabs(record.source) else None))

        if strays.stale:
            store.pages.delete(strays.stale)
        if strays.nameless:
            store.audit.discard_pages(strays.nameless)
            note(self._report.warnings, WHOLE_INDEX, "Damaged pages that belonged to no document were removed.")
        return {record.source for record in strays.lost}

    def _free_unfinished(self) -> None:
        documents = self._store.documents
        documents.clean_idle()
        for source in [record.source for record in documents.unfinished()]:
            with documents.writers.holding_if_idle(source) as is_idle:
                if is_idle:
                    documents.abandon(source)
                    note(self._report.warnings, source, "The pages of an unfinished write were freed. Add it again.")
            if not documents.writers.cover_all_writers:
                note(self._report.warnings, source, "Its writing has not finished, and may go on in another process.")

    def _mend(self, health: Health) -> None:
        record = health.record
        unreadable = [key for key, (_, faults) in health.faults.items() if Fault.UNREADABLE in faults]
        if unreadable:
            self._store.audit.discard_pages(unreadable)
            health = examine(self._store, record)

        obstacle = ""
        try:
            self._from_stored(health)
            self._from_file(examine(self._store, record))
        except (ModelError, ReadError) as error:
            obstacle = f" {error}"

        try:
            self._from_images(examine(self._store, record))
        except ModelError as error:
            obstacle = f" {error}"

        left = examine(self._store, record)
        if left.is_sound:
            self._report.added.append(Entry(record.source, f"Mended. {health}", record.pages))
        else:
            note(self._report.failed, record.source, f"{left}{obstacle} {_WAY_OUT}")

    def _from_stored(self, health: Health) -> None:
        """From the page itself, where only what follows from it is damaged, or from a copy of its document."""
        record = health.record
        damaged = _damaged_pages(health)
        done = set()
        for stored in list(self._store.pages.keys(ALL_PAGES.with_content(str(record.content)))):
            if stored.number in done or (stored.number in health.numbers and stored.number not in damaged):
                continue
            page = self._store.pages.load(stored.key)
            if page:
                own = self._store.audit.what_is_left(record, page.number).page
                self._write(record, replace(page, metadata=own.metadata if own else {}))
                done.add(stored.number)

    def _from_file(self, health: Health) -> None:
        if health.is_sound:
            return
        record = health.record
        damaged = _damaged_pages(health)
        lost_original = any(Fault.ORIGINAL in faults for _, faults in health.faults.values())
        with ExitStack() as cleanup, closing(Renderer()) as renderer:
            given = (None if lost_original else self._original_of(record)) or self._file_of(record)
            given.prepare(self._store)
            if given.open(cleanup) != record.content:
                raise ReadError("Its file has changed since it was indexed.")
            numbers, _ = given.inspect(renderer)
            image_policy = ImagePolicy(self._index, given, str(record.content), self._index.settings.current())
            for number in numbers:
                if number in damaged or number not in health.numbers:
                    page = self._read_again(record, number, given, image_policy, renderer)
                    if page:
                        self._write(record, page)
            image_policy.keep(self._store.originals, again=lost_original)

    def _original_of(self, record: DocumentRecord) -> DocumentInput | None:
        originals = self._store.originals
        content = str(record.content)
        if not (is_hash(content) and originals.is_sound(content, FILE)):
            return None
        file = File(record.source, 0, partial(originals.open, content, FILE, record.source))
        return FileInput(record.source, file=file, limits=self._options.limits, password=None)

    def _file_of(self, record: DocumentRecord) -> DocumentInput:
        """Local files only: an index may come from anyone, and must not decide which servers are called."""
        path = os.path.join(record.root or "", record.source)
        if record.root is not None and os.path.isabs(path):
            with suppress(InputError):
                found = list(discover(path, None, record.root or None)) if os.path.isfile(path) else []
                for given in file_inputs(found, self._options, Report()):
                    return given
        raise ReadError("Its file is not on this machine's disk.")

    def _read_again(
        self, record: DocumentRecord, number: int, given: DocumentInput, image_policy: ImagePolicy, renderer: Renderer
    ) -> StoredPage | None:
        left = self._store.audit.what_is_left(record, number)
        settings = self._index.settings.current()
        if left.page and Fault.VECTORS not in left.faults:
            # Only the image is needed, and so no model.
            edge = max(*left.page.size or (0,), settings.image_size or 0)
            rendered = given.read(number, renderer, Recipe(edge, settings.image_size))
            return replace(left.page, jpeg=rendered.jpeg) if isinstance(rendered, Rendered) else None

        # Where no page has been embedded yet, this one can wait with the rest.
        encoder = self._index.model.page_encoder() if settings.dim else None
        rendered = given.read(number, renderer, image_policy.for_model(encoder) if encoder else image_policy.for_text())
        if not isinstance(rendered, Rendered):
            return None
        vectors = self._pooled(encoder.encode_prepared([rendered.picture])[0]) if encoder else NO_VECTORS
        return replace(image_policy.page(number, rendered, vectors), ocr=left.page.ocr if left.page else None)

    def _from_images(self, health: Health) -> None:
        """The last resort, since the model then sees a JPEG and not the page as it was first drawn."""
        record = health.record
        embedded = []
        for number, faults in health.faults.values():
            page = self._store.audit.what_is_left(record, number).page if number else None
            if page and page.jpeg and Fault.VECTORS in faults:
                image = from_bytes(page.jpeg)
                vectors = self._pooled(self._index.model.page_encoder().encode_pages([image])[0])
                self._write(record, replace(page, vectors=vectors, size=image.size))
                embedded.append(number)

        if embedded:
            reason = f"The stored image was embedded for {list_pages(embedded)}, so scores may differ a little."
            note(self._report.warnings, record.source, reason)

    def _pooled(self, vectors: Vectors) -> Vectors:
        return pool(vectors, self._index.compression().pooling)

    def _write(self, record: DocumentRecord, page: StoredPage) -> None:
        self._index.settings.record(None if page.is_pending else page.vectors.shape[1], self._index.settings.current())
        self._store.pages.write([(record, page)])


def _damaged_pages(health: Health) -> set[int | None]:
    """Those that must be written again, which a damaged original alone does not call for."""
    return {number for number, faults in health.faults.values() if faults != {Fault.ORIGINAL}}
