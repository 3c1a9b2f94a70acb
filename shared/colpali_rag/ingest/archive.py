"""The export format: a ZIP of JSON, .npy and JPEG files, which no version of Qdrant is needed to read."""

import io
import json
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from colpali_rag.errors import InputError, ReadError, StoreError
from colpali_rag.ingest.inputs import VectorsInput
from colpali_rag.quantization.pooling import COMPRESSIONS
from colpali_rag.store.records import FORMAT_VERSION, DocumentRecord, Settings, StoredPage, check_format
from colpali_rag.store.selection import ALL_PAGES
from colpali_rag.store.store import Store
from colpali_rag.util.metadata import check_metadata
from colpali_rag.util.vectors import as_vectors


def write_archive(store: Store, settings: Settings | None, path: Path) -> None:
    if path.exists():
        raise InputError(f"{path} already exists. Choose another name, so that no backup is overwritten.")
    draft = path.with_name(f"{path.name}.partial")
    try:
        with draft.open("wb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                count = 0
                for source in sorted(record.source for record in store.documents.all()):
                    with store.documents.writers.holding(source):
                        record = store.documents.get(source)
                        if record and record.version:
                            _write_document(archive, f"documents/{count}", store, record)
                            count += 1
                described = settings.to_json() if settings else None
                manifest = {"format": FORMAT_VERSION, "settings": described, "documents": count}
                archive.writestr("manifest.json", json.dumps(manifest))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise StoreError(f"Cannot write {path}: {error.strerror}.") from error
    finally:
        draft.unlink(missing_ok=True)


def _write_document(archive: zipfile.ZipFile, folder: str, store: Store, record: DocumentRecord) -> None:
    pages = []
    for stored in store.pages.keys(ALL_PAGES.of_versions([str(record.version)])):
        page = store.pages.load(stored.key)
        if page:
            buffer = io.BytesIO()
            np.save(buffer, page.vectors.astype("<f2"))
            archive.writestr(f"{folder}/{page.number}.npy", buffer.getvalue())
            if page.jpeg:
                archive.writestr(f"{folder}/{page.number}.jpg", page.jpeg)
            own = {key: value for key, value in page.metadata.items() if key not in record.metadata}
            pages.append(
                {
                    "number": page.number,
                    "label": page.label,
                    "text": page.text,
                    "size": page.size,
                    "metadata": own,
                    "has_image": bool(page.jpeg),
                }
            )
    if len(pages) != record.pages:
        raise StoreError(f"{record.source} changed during the export or has lost pages. Add it, and export again.")
    described = {key: getattr(record, key) for key in ("source", "content", "metadata", "root")}
    archive.writestr(f"{folder}/document.json", json.dumps({**described, "pages": pages}), zipfile.ZIP_DEFLATED)


class Archive:
    def __init__(self, path: Path) -> None:
        self._path = path
        with self._reading():
            self._zip = zipfile.ZipFile(path)
            manifest = json.loads(self._zip.read("manifest.json"))
            check_format(manifest["format"], f"The archive {path}")
            described = manifest["settings"]
            self.settings = Settings.from_json(described, f"The archive {path}") if described else None
            self.documents: int = manifest["documents"]
            if self.settings and self.settings.compression not in COMPRESSIONS:
                raise ValueError(f"it has the compression {self.settings.compression!r}")
        self.close = self._zip.close

    def inputs(self) -> Iterator[VectorsInput]:
        for folder in (f"documents/{at}" for at in range(self.documents)):
            with self._reading():
                document = json.loads(self._zip.read(f"{folder}/document.json"))
                pages = {int(page["number"]): page for page in document["pages"]}
                given = VectorsInput(
                    str(document["source"]),
                    check_metadata(document["metadata"]),
                    {number: check_metadata(page["metadata"]) for number, page in pages.items() if page["metadata"]},
                    root=document["root"],
                    content=str(document["content"]),
                    numbers=sorted(pages),
                    load=partial(self._page, folder, pages),
                )
            yield given

    def _page(self, folder: str, pages: dict[int, Any], number: int) -> StoredPage:
        with self._reading():
            page = pages[number]
            vectors = np.load(io.BytesIO(self._zip.read(f"{folder}/{number}.npy")), allow_pickle=False)
            as_vectors(vectors, f"Page {number}")  # Checked, but stored as they were, so that scores stay equal.
            jpeg = self._zip.read(f"{folder}/{number}.jpg") if page["has_image"] else None
            return StoredPage(number, vectors.astype(np.float32), page["label"], page["text"], jpeg, page["size"])

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise ReadError(f"{self._path} is missing, damaged or not made by `export` ({error}).") from None
