"""Read what `export` wrote, in any format so far. The ZIP's own checksums find damage."""

import io
import json
import shutil
import tempfile
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, NoReturn

import numpy as np

from colpali_rag.errors import ReadError, StoreError
from colpali_rag.ingest.indexer import Indexer
from colpali_rag.ingest.inputs.base import DocumentInput
from colpali_rag.ingest.inputs.vectors import VectorsInput
from colpali_rag.ingest.replacement import Replacer
from colpali_rag.quantization.pooling import COMPRESSIONS
from colpali_rag.reading.render import Recipe, Renderer
from colpali_rag.store.format import check_format
from colpali_rag.store.models import OriginalRef, Settings, StoredPage
from colpali_rag.store.originals import FILE, KINDS, Original, is_hash, parts_of
from colpali_rag.types import OnProgress, Report, Transcript
from colpali_rag.util.metadata import check_metadata
from colpali_rag.util.vectors import NO_VECTORS, Vectors, as_vectors


def import_archive(indexer: Indexer, path: Path, progress: bool | OnProgress | None) -> Report:
    report = Report()
    store = indexer.index.store
    with closing(Archive(path)) as archive:
        if archive.settings:
            indexer.index.settings.restore(archive.settings)
        totals = archive.documents, archive.documents
        indexer.write(archive.inputs(), report, progress, replacer=Replacer(store, "copy"), totals=totals)
        store.documents.removed.add_hashes(archive.removed)
    return indexer.finish(report)


@dataclass(kw_only=True)
class _Archived(VectorsInput):
    """A document of an export."""

    # This is the damage that it had when it was exported.
    damage: str | None = None

    def inspect(self, renderer: Renderer) -> tuple[list[int], list[str]]:
        warnings = [f"It was exported incomplete. {self.damage} Add its file again."] if self.damage else []
        return self.numbers, warnings


@dataclass(kw_only=True)
class _Unreadable(DocumentInput):
    """A document of an export whose description is damaged. It fails in its turn."""

    error: str

    def open(self, cleanup: ExitStack) -> NoReturn:
        raise ReadError(self.error)

    def inspect(self, renderer: Renderer) -> NoReturn:
        raise ReadError(self.error)

    def read(self, number: int, renderer: Renderer, recipe: Recipe) -> NoReturn:
        raise ReadError(self.error)


class Archive:
    """An open export, whose documents are read one at a time."""

    def __init__(self, path: Path) -> None:
        self._path = path
        if path.is_dir():
            raise ReadError(
                f"{path} is a folder. Name the ZIP file that `export` wrote; an index's folder is opened as it is, "
                "with PageIndex or --index."
            )

        with ExitStack() as cleanup, self._reading("It"):
            self._zip = cleanup.enter_context(zipfile.ZipFile(path))
            manifest = json.loads(self._zip.read("manifest.json"))
            check_format(manifest["format"], f"The archive {path}")
            described = manifest["settings"]
            self.settings = Settings.from_json(described, f"The archive {path}") if described else None
            if self.settings and self.settings.compression not in COMPRESSIONS:
                raise ValueError("its settings make no sense")
            self.removed = [str(uuid.UUID(each)) for each in manifest.get("removed", [])]
            self._sources = dict(enumerate(manifest.get("sources", [])))
            # A folder with no source holds what an export had begun to write of a document that then changed.
            self._folders = [at for at in range(int(manifest["documents"])) if self._sources.get(at, "") is not None]
            self.documents = len(self._folders)
            self.close = cleanup.pop_all().close

    def inputs(self) -> Iterator[DocumentInput]:
        """A document that cannot be read fails in its turn, and the rest go on."""
        for at in self._folders:
            folder = f"documents/{at}"
            try:
                given: DocumentInput = self._document(folder)
            except ReadError as error:
                source = str(self._sources.get(at, f"{folder} of {self._path}"))
                given = _Unreadable(source, error=str(error))
            yield given

    def _document(self, folder: str) -> _Archived:
        with self._reading(f"{folder}/document.json"):
            document = json.loads(self._zip.read(f"{folder}/document.json"))
            pages = {int(page["number"]): page for page in document["pages"]}
            if not (pages and isinstance(document["source"], str) and isinstance(document["root"], str | None)):
                raise ValueError("it has no source or no pages")

            original = self._original(document["original"], document["content"]) if document.get("original") else None
            # The index that takes it in says at what size, and under which content.
            drawn = OriginalRef(document["original"]["folder"], original.kind, 0) if original else None

            def load(number: int) -> StoredPage:
                return self._page(folder, number, pages[number], drawn)

            own = {number: page["metadata"] for number, page in pages.items() if page["metadata"]}
            return _Archived(
                document["source"],
                metadata=check_metadata(document["metadata"], limited=False),
                page_metadata={number: check_metadata(metadata, limited=False) for number, metadata in own.items()},
                root=document["root"],
                file_digest=document.get("file"),
                original=original,
                content=str(document["content"]),
                numbers=sorted(pages),
                load=load,
                damage=document.get("damage"),
            )

    def _original(self, described: dict[str, str], content: object) -> Original:
        kind = described["kind"]
        if kind not in KINDS or not is_hash(content):
            raise ValueError("its original makes no sense")
        entries = {part: self._zip.getinfo(f"{described['folder']}/{part}") for part in parts_of(kind)}
        parts = {part: partial(self._extracted, entry) for part, entry in entries.items()}
        return Original(kind, parts, entries[FILE].file_size)

    @contextmanager
    def _extracted(self, entry: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
        """A copy, which has passed the ZIP's checksum before any of it is used."""
        with tempfile.TemporaryFile() as copy:
            with self._reading(entry.filename), self._zip.open(entry) as file:
                shutil.copyfileobj(file, copy)
            copy.seek(0)
            yield copy

    def _vectors(self, name: str) -> Vectors:
        vectors = np.load(io.BytesIO(self._zip.read(name)), allow_pickle=False)
        # They are checked, but stored as they were, so that scores stay equal.
        as_vectors(vectors, "It")
        if not self.settings or vectors.shape[1] != self.settings.dim:
            raise ValueError("its vectors do not fit the archive's settings")
        stored: Vectors = vectors.astype(np.float32)
        return stored

    def _page(self, folder: str, number: int, described: dict[str, Any], drawn: OriginalRef | None) -> StoredPage:
        with self._reading(f"Page {number}"):
            pending = described.get("pending")
            if not (isinstance(described["label"], str) and isinstance(described["text"], str)):
                raise ValueError("its text is not text")
            size = described["size"]
            return StoredPage(
                number,
                NO_VECTORS if pending else self._vectors(f"{folder}/{number}.npy"),
                label=described["label"],
                text=described["text"],
                jpeg=self._zip.read(f"{folder}/{number}.jpg") if described["has_image"] else None,
                size=(int(size[0]), int(size[1])) if size else None,
                pixels=described.get("pixels"),
                drawn=drawn,
                draft=self._zip.read(f"{folder}/{number}.draft") if pending and not drawn else None,
                ocr=Transcript.from_json(described["ocr"]) if described.get("ocr") else None,
            )

    @contextmanager
    def _reading(self, part: str) -> Iterator[None]:
        try:
            yield
        except StoreError:
            raise
        except Exception as error:
            # zipfile, zlib, json and numpy each have several kinds for a damaged file.
            raise ReadError(
                f"{self._path}: {part} is missing, damaged or not made by `export` ({error}). Copy the file "
                "again, or export again."
            ) from None
