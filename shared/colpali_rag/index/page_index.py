"""`PageIndex`: the facade over reading, encoding, storing and searching."""

import asyncio
import os
import threading
import weakref
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from contextvars import ContextVar
from pathlib import Path
from types import EllipsisType
from typing import Any, Self

from PIL import Image

from colpali_rag.encoders.base import BaseEncoder
from colpali_rag.errors import InputError, StoreError, require_positive
from colpali_rag.index.model import Binding, Model
from colpali_rag.ingest.archive import Archive, write_archive
from colpali_rag.ingest.feeds import Feed, spool_pages, vectors_feed
from colpali_rag.ingest.folders import departed, file_feeds
from colpali_rag.ingest.pipeline import Pipeline
from colpali_rag.ingest.progress import progress_callback
from colpali_rag.quantization.pooling import COMPRESSIONS, Compression
from colpali_rag.quantization.upkeep import Codebooks
from colpali_rag.reading.limits import Limits
from colpali_rag.reading.reader import Password
from colpali_rag.reading.render import DEFAULT_IMAGE_SIZE
from colpali_rag.reading.sources import File, Passed, PathLike, Sources, discover, locate
from colpali_rag.search.explain import explain
from colpali_rag.search.searcher import Query, Searcher, candidates_for
from colpali_rag.store.backends.base import FORMAT_VERSION, ServerOptions
from colpali_rag.store.catalog import Catalog
from colpali_rag.store.connect import connect
from colpali_rag.types import Document, Entry, Explanation, Hit, Mode, OnProgress, Page, Report, UserMetadata, Where
from colpali_rag.util.metadata import check_metadata
from colpali_rag.util.text import check_queries
from colpali_rag.util.vectors import Vectors, as_vectors

QueryLike = Any  # Text, a PIL image or an (n, dim) array.

_cancelled: ContextVar[threading.Event | None] = ContextVar("cancelled", default=None)


class PageIndex:
    """Pages of documents, searchable as images. Thread-safe.

    `location` is a folder for an embedded index, or a Qdrant server's URL, or a `QdrantClient`. The index
    records its model and settings with its first pages, so reopening it needs no arguments.
    """

    def __init__(
        self,
        location: Any,
        *,
        collection: str = "pages",
        model: Model = None,
        resolution: int | None = None,
        device: str | None = None,
        compression: str | None = None,
        image_size: int | EllipsisType | None = ...,
        create: bool = True,
        dtype: str | None = None,
        max_gpu_memory: float | str | None = None,
        trust_remote_code: bool = False,
        limits: Limits | None = None,
        api_key: str | None = None,
        grpc_port: int | None = None,
        shards: int | None = None,
        replicas: int | None = None,
        quantize: bool = False,
    ) -> None:
        chosen: dict[str, Any] = {} if image_size is ... else {"image_size": image_size}
        if resolution is not None:
            chosen["resolution"] = resolution
        for name, value in chosen.items():
            if value is not None:
                require_positive(name, value)
        if compression is not None:
            if compression not in COMPRESSIONS:
                raise InputError(f"compression must be one of {', '.join(COMPRESSIONS)}, not {compression!r}.")
            chosen["compression"] = compression
        loading = {"device": device, "dtype": dtype, "max_gpu_memory": max_gpu_memory}
        server = ServerOptions(api_key, grpc_port, shards, replicas, quantize)
        self._store, release = connect(location, collection, create, server)
        self._release = weakref.finalize(self, release)
        try:
            self._binding = Binding(self._store, model, chosen, {**loading, "trust_remote_code": trust_remote_code})
        except BaseException:
            self._release()
            raise
        self._limits = limits or Limits()
        self._codebooks = Codebooks(self._store)

    # Adding and removing

    def add(
        self,
        sources: Sources,
        *,
        metadata: UserMetadata = None,
        password: Password = None,
        root: PathLike | None = None,
        name: str | None = None,
        progress: bool | OnProgress | None = None,
    ) -> Report:
        """Index files, folders, URLs, or bytes with a `name`. A changed file replaces its old pages.

        One bad file never stops the rest: see the report. `metadata=None` keeps what is stored.
        """
        base = None if root is None else locate(root)
        report = self._add_files(list(discover(sources, name, base)), metadata, password, base, progress)
        return self._after(report)

    def sync(
        self,
        folder: PathLike,
        *,
        metadata: UserMetadata = None,
        password: Password = None,
        root: PathLike | None = None,
        progress: bool | OnProgress | None = None,
        allow_empty: bool = False,
    ) -> Report:
        """`add` a folder, then remove the documents that have left it."""
        base = None if root is None else locate(root)
        records = list(self._catalog.records.all_documents())
        found = list(discover(folder, None, base))
        gone = departed(locate(folder), base, found, records, allow_empty)
        report = self._add_files(found, metadata, password, base, progress)
        self._catalog.flush(force=bool(gone))
        for record in gone:
            self._catalog.remove(record.source)
            report.removed += [Entry(record.source, pages=record.pages)] * bool(record.version)
        return self._after(report)

    def add_pages(self, pages: Iterable[Any]) -> Report:
        """Index pages from `read_pages` or an adapter's reader. Those of one source replace that document."""
        with ExitStack() as cleanup:
            return self._after(self._run(spool_pages(pages, cleanup), Report()))

    def add_vectors(
        self,
        source: str,
        vectors: Iterable[Any],
        *,
        texts: Sequence[str | None] | None = None,
        images: Sequence[Image.Image | bytes | None] | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> Report:
        """Add one document that the index's model embedded elsewhere: one `(n, dim)` array a page."""
        size = self._binding.setting("image_size", DEFAULT_IMAGE_SIZE)
        feed = vectors_feed(source, vectors, texts, images, self._compression.pooling, size)
        feed.metadata = None if metadata is None else check_metadata(metadata)
        self._binding.check_dim(feed.load(1).vectors.shape[1], "These vectors have")
        return self._after(self._run([feed], Report()))

    def delete(self, source: PathLike) -> Document:
        """Remove a document and its images. An unambiguous file name will do."""
        record = self._catalog.resolve(os.fspath(source), unfinished=True)
        self._catalog.remove(record.source)
        self._catalog.flush()
        self._catalog.backend.optimize()
        return Document(record.source, record.pages, record.metadata, record.version or "")

    def optimize(self) -> None:
        """Do pending upkeep now. `add` does it unasked."""
        catalog = self._catalog
        for record in catalog.records.unsettled() if catalog.backend.exclusive else ():
            if catalog.acquire(record.source, wait=False):
                try:
                    catalog.clean(record.source)
                finally:
                    catalog.release(record.source)
        self._codebooks.maintain(self._compression.codes, wait=True)
        catalog.backend.optimize()
        catalog.flush(force=True)

    # Searching

    def search(
        self,
        query: QueryLike,
        k: int = 4,
        *,
        where: Where | None = None,
        mode: Mode = "visual",
        exact: bool = False,
        max_per_document: int | None = None,
    ) -> list[Hit]:
        """The best `k` pages for text, a PIL image or an `(n, dim)` array."""
        return self.search_many([query], k, where=where, mode=mode, exact=exact, max_per_document=max_per_document)[0]

    def search_many(
        self,
        queries: Iterable[QueryLike],
        k: int = 4,
        *,
        where: Where | None = None,
        mode: Mode = "visual",
        exact: bool = False,
        max_per_document: int | None = None,
    ) -> list[list[Hit]]:
        """`search` for each query, encoding them together."""
        require_positive("k", k)
        if max_per_document is not None:
            require_positive("max_per_document", max_per_document)
        if mode not in ("visual", "text", "hybrid"):
            raise InputError(f"mode must be visual, text or hybrid, not {mode!r}.")
        if isinstance(queries, str):
            raise InputError("search_many takes a list of queries. For one, use search.")
        queries = list(queries)
        texts = check_queries([query for query in queries if isinstance(query, str)])
        if mode != "visual" and len(texts) < len(queries):
            raise InputError(f"mode={mode!r} needs a text query. Images and arrays use mode='visual'.")
        condition = self._catalog.filter(where)
        if not (pages := self._catalog.stored_pages()):
            return [[] for _ in queries]
        candidates = None if exact else candidates_for(self._compression.candidates, pages)
        encoded = [None] * len(queries) if mode == "text" else self._encode(queries)
        searcher = Searcher(self._catalog, self._codebooks)
        return [
            searcher.search(
                Query(vectors, None if mode == "visual" else texts[at], min(k, 2**20), condition, candidates),
                max_per_document,
            )
            for at, vectors in enumerate(encoded)
        ]

    def rerank(self, query: QueryLike, page_ids: Iterable[str], k: int | None = None) -> list[Hit]:
        """Exact visual scores for these pages, best first, from their stored vectors."""
        if k is not None:
            require_positive("k", k)
        if isinstance(page_ids, str):
            raise InputError("page_ids is a list of page ids.")
        if not (ids := list(page_ids)):
            return []
        return Searcher(self._catalog, self._codebooks).rerank(self._encode([query])[0], ids, k)

    def explain(self, query: str, page_id: str | Page) -> Explanation:
        """Heat maps over a page, for the whole query and for each of its words."""
        point = self._catalog.find(page_id.id if isinstance(page_id, Page) else page_id, vectors=True)
        page, vectors = self._catalog.page(point.payload), point.vectors
        encoded = self.encoder.encode_queries([query])[0]
        assert vectors is not None
        score = min(float((encoded @ vectors.T).max(axis=1).mean()), 1.0)
        width, height = point.payload["size"] or page.image().size
        cells, total = self.encoder.locate((width, height))
        if total != len(vectors):  # Pooled vectors have no place on the page, so it is encoded again.
            image = page.image()
            cells, vectors = self.encoder.locate(image.size)[0], self.encoder.encode_pages([image])[0]
        return explain(page, score, encoded, self.encoder.words(query), vectors, cells)

    async def asearch(self, query: QueryLike, k: int = 4, **options: Any) -> list[Hit]:
        """`search`, off the event loop."""
        return await asyncio.to_thread(self.search, query, k, **options)

    async def aadd(self, sources: Sources, **options: Any) -> Report:
        """`add`, off the event loop. Cancelling stops it after the batch in hand, and keeps finished work."""
        stop = threading.Event()
        token = _cancelled.set(stop)
        try:
            return await asyncio.to_thread(self.add, sources, **options)
        finally:
            stop.set()
            _cancelled.reset(token)

    # Looking

    def get(self, page_id: str) -> Page:
        return self._catalog.page(self._catalog.find(page_id).payload)

    def pages(self, source: PathLike) -> list[Page]:
        """A document's pages, in order."""
        return self._catalog.pages_of(os.fspath(source))

    def documents(self) -> list[Document]:
        records = sorted(self._catalog.records.all_documents(), key=lambda record: record.source)
        return [Document(r.source, r.pages, r.metadata, r.version) for r in records if r.version]

    def count(self) -> int:
        """The number of pages."""
        return self._catalog.count()

    def info(self) -> dict[str, Any]:
        """The index's settings and size."""
        documents, setting = self.documents(), self._binding.setting
        return {
            "format": FORMAT_VERSION,
            "model": self._binding.model_name(),
            "dim": setting("dim", None),
            "resolution": setting("resolution", None),
            "compression": setting("compression", "none"),
            "image_size": setting("image_size", DEFAULT_IMAGE_SIZE),
            "documents": len(documents),
            "pages": sum(document.pages for document in documents),
        }

    @property
    def encoder(self) -> BaseEncoder:
        """The index's model, loaded and checked at first use."""
        return self._binding.encoder()

    # Moving and closing

    def export(self, path: PathLike) -> None:
        """Write the whole index to one file that needs no Qdrant to read."""
        write_archive(self._catalog, self._binding.recorded(), Path(path).expanduser())

    def import_archive(self, path: PathLike, *, progress: bool | OnProgress | None = None) -> Report:
        """Add what `export` wrote. Nothing is embedded again."""
        report = Report()
        with closing(Archive(Path(path).expanduser())) as archive, progress_callback(progress) as callback:
            if archive.settings:
                self._binding.restore(archive.settings, archive.eight_bit)
            self._pipeline(report, callback).run(archive.feeds(), archive.documents, archive.documents)
        return self._after(report)

    def close(self) -> None:
        self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __deepcopy__(self, _: object) -> Self:
        return self  # Frameworks copy the objects that hold an index, which is a handle and not a value.

    @property
    def _catalog(self) -> Catalog:
        if not self._release.alive:
            raise StoreError("This index is closed. Open it again.")
        return self._store

    @property
    def _compression(self) -> Compression:
        return COMPRESSIONS[self._binding.setting("compression", "none")]

    def _encode(self, queries: list[QueryLike]) -> list[Vectors]:
        texts = [query for query in queries if isinstance(query, str)]
        images = [query for query in queries if isinstance(query, Image.Image)]
        of_texts = iter(self.encoder.encode_queries(texts) if texts else ())
        of_images = iter(self.encoder.encode_pages(images) if images else ())
        encoded = []
        for query in queries:
            made = of_texts if isinstance(query, str) else of_images if isinstance(query, Image.Image) else None
            encoded.append(next(made) if made else as_vectors(query, "A query that is not text or an image"))
            self._binding.check_dim(encoded[-1].shape[1], "The query has")
        return encoded

    def _add_files(
        self,
        found: list[File | Passed],
        metadata: UserMetadata,
        password: Password,
        root: str | None,
        progress: bool | OnProgress | None,
    ) -> Report:
        report = Report()
        return self._run(file_feeds(found, metadata, password, root, self._limits, report), report, progress)

    def _run(self, feeds: Sequence[Feed], report: Report, progress: bool | OnProgress | None = None) -> Report:
        with progress_callback(progress) as callback:
            self._pipeline(report, callback).run(feeds, len(feeds), sum(feed.weight for feed in feeds))
        return report

    def _pipeline(self, report: Report, progress: OnProgress | None) -> Pipeline:
        return Pipeline(self._catalog, self._binding, self._codebooks, report, progress, _cancelled.get())

    def _after(self, report: Report) -> Report:
        self._codebooks.maintain(self._compression.codes, wait=False)
        if report.added or report.removed:
            self._catalog.backend.optimize()
        return report
