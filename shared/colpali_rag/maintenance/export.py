"""Write an index as a ZIP of JSON, .npy, images and originals, which no version of Qdrant is needed to read."""

import io
import json
import shutil
import zipfile
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from colpali_rag.errors import InputError, NotFoundError, StoreError
from colpali_rag.ingest.inputs.base import digest
from colpali_rag.ingest.progress import note
from colpali_rag.maintenance.edit import passes_whole
from colpali_rag.maintenance.verify import Health, each_document, was_replaced
from colpali_rag.store.format import FORMAT_VERSION
from colpali_rag.store.integrity.inspection import Fault
from colpali_rag.store.models import DocumentRecord, OriginalRef, Settings, StoredPage
from colpali_rag.store.originals import parts_of
from colpali_rag.store.selection import ALL_PAGES, Selection
from colpali_rag.store.store import Store
from colpali_rag.types import Entry, Report, Where
from colpali_rag.util.atomic import atomic_write, sole_writer

_CHUNK = 4 << 20
_PASSES = 4


def export(store: Store, settings: Callable[[], Settings | None], path: Path, where: Where | None) -> Report:
    selection = store.pages.select(where)

    def unused_path() -> Path:
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name a new file, such as {path / 'backup.zip'}.")
        if path.exists():
            raise InputError(f"{path} already exists. Choose another name, so that no backup is overwritten.")
        return path

    try:
        # A lock would make a folder that is missing, as that of an unmounted drive is.
        path.parent.stat()
        with (
            sole_writer(unused_path()),
            atomic_write(unused_path(), suffix=".partial", final_path=unused_path) as file,
            zipfile.ZipFile(file, "w") as archive,
        ):
            return _Writer(store, archive, selection).write(settings)
    except OSError as error:
        raise StoreError(f"Cannot write {path}: {error.strerror}. Check its folder, and the free space.") from error


class _Writer:
    """The writer of one export's entries."""

    def __init__(self, store: Store, archive: zipfile.ZipFile, selection: Selection) -> None:
        self._store = store
        self._archive = archive
        self._selection = selection
        self._report = Report()
        # Each folder of the archive has its source here, or None if it was abandoned.
        self._sources: list[str | None] = []
        self._originals: set[str] = set()
        # Each source that has been dealt with has the version that it had then.
        self._versions: dict[str, str | None] = {}

    def write(self, settings: Callable[[], Settings | None]) -> Report:
        documents = self._store.documents
        listed = documents.visible(self._selection)
        seen = set()
        # A document may be added or renamed meanwhile, so the listing is taken again until it brings nothing new.
        for _ in range(_PASSES):
            seen |= {record.source for record in listed}
            self._write_all([record for record in listed if record.source not in self._versions])
            listed = documents.visible(self._selection)
            if all(record.source in self._versions for record in listed):
                break
        self._name_changes(seen, {record.source: record.shown_version for record in listed})

        for record in self._store.audit.strays().lost:
            if record.source not in seen and self._passes(record) and self._document(record, is_lost=True):
                note(
                    self._report.warnings, record.source, "Its record is lost, so it was exported from its pages alone."
                )

        # They are read last, since the first pages may have got their vectors meanwhile.
        recorded = settings()
        manifest = {
            "format": FORMAT_VERSION,
            "settings": recorded.to_json() if recorded else None,
            "documents": len(self._sources),
            # These name a document whose own description is damaged.
            "sources": self._sources,
            # A tombstone does not say whose it is, so a part of an index has none.
            "removed": documents.removed.hashes() if self._selection == ALL_PAGES else [],
        }
        self._archive.writestr("manifest.json", json.dumps(manifest), zipfile.ZIP_DEFLATED)
        return self._report

    def _write_all(self, listed: list[DocumentRecord]) -> None:
        with closing(each_document(self._store, listed)) as records:
            for record in records:
                skipped = len(self._report.skipped)
                is_done = self._document(record) if self._passes(record) else len(self._report.skipped) > skipped
                if is_done:
                    self._versions[record.source] = record.shown_version

    def _passes(self, record: DocumentRecord) -> bool:
        return self._selection == ALL_PAGES or passes_whole(self._store, record, self._selection, self._report)

    def _name_changes(self, seen: set[str], now: dict[str, str | None]) -> None:
        """Warn of each document that the export has otherwise than the index does at its end."""
        for source in sorted(seen | now.keys()):
            if source not in self._versions:
                what = "was added or changed" if source in now else "was removed, renamed or relabelled"
                note(self._report.warnings, source, f"It {what} during the export, and is not in it.")
            elif self._versions[source] != now.get(source):
                what = "was changed" if source in now else "was removed, renamed or relabelled"
                note(self._report.warnings, source, f"It {what} during the export, which has it as it was before.")

    def _document(self, record: DocumentRecord, is_lost: bool = False) -> bool:
        """Write all that is sound of it. Returns False if another client of a server changed it meanwhile."""
        folder = f"documents/{len(self._sources)}"
        self._sources.append(None)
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

        try:
            original = self._original(drawn, record.source) if drawn else None
        except (NotFoundError, StoreError):
            if not was_replaced(self._store, record):
                raise
            return False
        if not is_lost and was_replaced(self._store, record):
            return False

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
                "original": original,
                "pages": pages,
            }
            self._archive.writestr(f"{folder}/document.json", json.dumps(described), zipfile.ZIP_DEFLATED)
            self._sources[-1] = record.source
        return True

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
            "ocr": page.ocr.to_json() if page.ocr else None,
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
