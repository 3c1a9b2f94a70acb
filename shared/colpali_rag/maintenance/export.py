"""Write an index as a ZIP of JSON, .npy, images and originals, which no version of Qdrant is needed to read."""

import io
import json
import shutil
import zipfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from colpali_rag.errors import InputError, StoreError
from colpali_rag.ingest.inputs.base import digest
from colpali_rag.ingest.progress import note
from colpali_rag.maintenance.verify import Health, each_document, was_replaced
from colpali_rag.store.format import FORMAT_VERSION
from colpali_rag.store.integrity.inspection import Fault
from colpali_rag.store.models import DocumentRecord, OriginalRef, Settings, StoredPage
from colpali_rag.store.originals import parts_of
from colpali_rag.store.store import Store
from colpali_rag.types import Entry, Report
from colpali_rag.util.atomic import atomic_write

_CHUNK = 4 << 20


def export(store: Store, settings: Settings | None, path: Path) -> Report:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a new file, such as {path / 'backup.zip'}.")
    if path.exists():
        raise InputError(f"{path} already exists. Choose another name, so that no backup is overwritten.")

    try:
        with atomic_write(path, suffix=".partial") as file, zipfile.ZipFile(file, "w") as archive:
            return _Writer(store, archive).write(settings)
    except OSError as error:
        raise StoreError(f"Cannot write {path}: {error.strerror}. Check its folder, and the free space.") from error


class _Writer:
    """The writer of one export's entries."""

    def __init__(self, store: Store, archive: zipfile.ZipFile) -> None:
        self._store = store
        self._archive = archive
        self._report = Report()
        self._sources: list[str] = []
        self._originals: set[str] = set()

    def write(self, settings: Settings | None) -> Report:
        with closing(each_document(self._store)) as records:
            for record in records:
                if not self._document(record) and was_replaced(self._store, record):
                    raise StoreError(f"Another writer changed {record.source} during the export. Export again.")

        for record in self._store.audit.strays().lost:
            self._document(record)
            note(self._report.warnings, record.source, "Its record is lost, so it was exported from its pages alone.")
        manifest = {
            "format": FORMAT_VERSION,
            "settings": settings.to_json() if settings else None,
            "documents": len(self._sources),
            # These name a document whose own description is damaged.
            "sources": self._sources,
            "removed": self._store.documents.removed.hashes(),
        }
        self._archive.writestr("manifest.json", json.dumps(manifest), zipfile.ZIP_DEFLATED)
        return self._report

    def _document(self, record: DocumentRecord) -> bool:
        """Write all that is sound of it. Returns whether that is the whole."""
        folder = f"documents/{len(self._sources)}"
        health = Health(record)
        pages = []
        drawn = None
        for number, found in self._store.audit.inspect(record):
            # What follows from the rest is not exported, so damage to it costs nothing here.
            health.note(number, replace(found, faults=found.faults - {Fault.LOOKUP}))
            page = found.page
            if page and Fault.ORIGINAL in found.faults:
                page = None if page.is_pending else replace(page, drawn=None)
            if page and Fault.VECTORS not in found.faults:
                pages.append(self._page(folder, record, page))
                drawn = drawn or page.drawn

        if health.is_sound:
            self._report.added.append(Entry(record.source, pages=record.pages))
        else:
            rest = f"The {len(pages)} pages that can be read were exported." if pages else "It was not exported."
            note(self._report.failed, record.source, f"{health} {rest} Run `colpali-rag repair`, and export again.")

        if pages:
            described = {
                "source": record.source,
                # A part must not pass for the whole file, or adding that file would be thought needless.
                "content": record.content if health.is_sound else digest([record.content, str(health)]),
                "file": record.file,
                "metadata": record.metadata,
                "root": record.root,
                "damage": None if health.is_sound else str(health),
                "original": self._original(drawn, record.source) if drawn else None,
                "pages": pages,
            }
            self._archive.writestr(f"{folder}/document.json", json.dumps(described), zipfile.ZIP_DEFLATED)
            self._sources.append(record.source)
        return health.is_sound

    def _page(self, folder: str, record: DocumentRecord, page: StoredPage) -> dict[str, object]:
        if not page.is_pending:
            buffer = io.BytesIO()
            np.save(buffer, page.vectors.astype("<f2"))
            self._archive.writestr(f"{folder}/{page.number}.npy", buffer.getvalue())
        if page.draft:
            self._archive.writestr(f"{folder}/{page.number}.draft", page.draft)
        if page.jpeg:
            self._archive.writestr(f"{folder}/{page.number}.jpg", page.jpeg)

        return {
            "number": page.number,
            "label": page.label,
            "text": page.text,
            "size": page.size,
            "pixels": page.pixels,
            "metadata": {key: value for key, value in page.metadata.items() if key not in record.metadata},
            "has_image": bool(page.jpeg),
            "pending": page.is_pending,
        }

    def _original(self, drawn: OriginalRef, source: str) -> dict[str, str]:
        folder = f"originals/{drawn.content}"
        if folder not in self._originals:
            for part in parts_of(drawn.kind):
                with (
                    self._store.originals.open(drawn.content, part, source) as file,
                    self._archive.open(f"{folder}/{part}", "w", force_zip64=True) as copy,
                ):
                    shutil.copyfileobj(file, copy, _CHUNK)
            self._originals.add(folder)
        return {"kind": drawn.kind, "folder": folder}
