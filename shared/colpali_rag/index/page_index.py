"""`PageIndex`: the facade over reading, encoding, storing and searching."""

import asyncio
import os
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from types import EllipsisType
from typing import Any, Self, Unpack

from numpy.typing import ArrayLike
from PIL import Image

from colpali_rag.encoders.base import BaseEncoder
from colpali_rag.encoders.options import LoadOptions
from colpali_rag.errors import InputError, ReadError, StoreError
from colpali_rag.index.identity import Model, named_model
from colpali_rag.index.options import AddOptions, PlaceOptions, place_of, refuse_unknown
from colpali_rag.index.reindex import plan_reindex
from colpali_rag.index.settings import Choices, IndexSettings
from colpali_rag.index.summary import list_documents, summary
from colpali_rag.ingest.context import IndexContext
from colpali_rag.ingest.indexer import Indexer, cancellation
from colpali_rag.ingest.page_renderer import PageRenderer
from colpali_rag.ingest.pending.background import Background
from colpali_rag.ingest.progress import progress_callback
from colpali_rag.ingest.sync.plan import FileOptions
from colpali_rag.ingest.sync.watch import Watcher, watchable
from colpali_rag.maintenance.copy import Copy
from colpali_rag.maintenance.edit import delete, delete_where, update_metadata
from colpali_rag.maintenance.export import export
from colpali_rag.maintenance.import_archive import import_archive
from colpali_rag.maintenance.repair import Repair
from colpali_rag.maintenance.verify import verify
from colpali_rag.quantization.training import Codebooks
from colpali_rag.reading.limits import Limits
from colpali_rag.reading.nodes import Node
from colpali_rag.reading.reader import Password
from colpali_rag.reading.sources import PathLike, Sources, locate
from colpali_rag.search.explain import explain
from colpali_rag.search.searcher import Searcher
from colpali_rag.store.connect import Location, ServerOptions, connect
from colpali_rag.store.store import Store
from colpali_rag.types import (
    Document,
    Explanation,
    Hits,
    Mode,
    Ocr,
    OnProgress,
    Page,
    Query,
    Report,
    Reranker,
    SearchOptions,
    UserMetadata,
    Where,
)


class PageIndex:
    """Pages of documents, searchable as images. Thread-safe.

    The index records its model and settings with its first pages, so reopening it needs no arguments, and
    arguments that conflict with them are refused.

    Args:
        location: A folder for an embedded index, a Qdrant server's URL, or a `QdrantClient`.
        collection: The index's name there. One location can hold several.
        model: A hub name, a folder, the URL of `colpali-rag serve`, or an `Encoder`. By default the index's
            own, or for a new index `Hcompany/NeoMME-260M-Retriever`. It is loaded at first use.
        resolution: The longest edge that the model sees, in pixels.
        dim: Keep the first `dim` numbers of each vector, made unit length again.
        device: "cpu", "mps", "cuda" or "cuda:N". By default the best there is.
        compression: "none", "balanced", "compact", "tiny" or "auto", the default. With "auto" an index keeps what it
            has, and a new one is "compact" for NeoMME and "none" for other models.
        image_size: The longest edge of a page's image, 1536 by default. `None` stores no images or originals.
        originals: Keep each file, and draw its pages when they are asked for. On for new indexes. With `False`,
            an image of each page is stored.
        ocr: Read the pages that have no usable text: `True` for RapidOCR, from the `ocr` extra, or any `Ocr`. The
            index keeps what was read, but not this option.
        create: Make the index if it is not there. With `False`, a missing index is an error.
        dtype: The model's precision: "float32", "bfloat16" or "float16". By default it suits the device.
        max_gpu_memory: The most that the model may take: a size such as "12GB", bytes, or a share up to 1.
        trust_remote_code: Let the model's repository run its own code.
        limits: Bounds on the files that are read.
        api_key: The Qdrant server's key.
        grpc_port: The Qdrant server's gRPC port, if it is not 6334.
        shards: How many shards a new collection on a server gets.
        replicas: How many copies of each shard it gets.
        quantize: Keep an int8 copy of a new collection's vectors in the server's memory.

    Raises:
        InputError: An argument is malformed, or conflicts with the index's settings.
        ModelError: The index was built with another model.
        NotFoundError: There is no index, and `create` is `False`.
        StoreError: The folder or server cannot be used.

    Example:
        ```python
        from colpali_rag import PageIndex

        with PageIndex("./index") as index:
            index.add("reports/")
            print(index.count())
            # 5
        ```
    """

    def __init__(
        self,
        location: Location,
        *,
        collection: str = "pages",
        model: Model = None,
        resolution: int | None = None,
        dim: int | None = None,
        device: str | None = None,
        compression: str | None = None,
        image_size: int | EllipsisType | None = ...,
        originals: bool | None = None,
        ocr: bool | Ocr | None = False,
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
        choices = Choices(image_size, resolution, compression, dim, originals)
        running = LoadOptions(
            device=device, dtype=dtype, max_gpu_memory=max_gpu_memory, trust_remote_code=trust_remote_code
        )
        server = ServerOptions(api_key, grpc_port, shards, replicas, quantize)
        store = connect(location, collection, create, server)
        cleanup = ExitStack()
        cleanup.callback(store.close)
        self._release = weakref.finalize(self, cleanup.close)
        try:
            store.upgrade()
            self._named = named_model(model)
            self._settings = IndexSettings(store, self._named, choices, running)
            self._limits = limits or Limits()
            self._loader = self._settings.loader
            self._codebooks = Codebooks(store)
            renderer = store.pages.painter = PageRenderer(store.originals, self._limits)
            self._context = IndexContext(store, self._settings, self._loader, self._codebooks, renderer)
            self._background = Background(self._context, None if ocr is False else ocr)
        except BaseException:
            self._release()
            raise

        self._open_store = store
        self._place = (place_of(location), collection)
        self._inherited = PlaceOptions(
            device=device,
            dtype=dtype,
            max_gpu_memory=max_gpu_memory,
            trust_remote_code=trust_remote_code,
            limits=limits,
        )
        self._access = PlaceOptions(api_key=api_key, grpc_port=grpc_port)
        cleanup.callback(self._codebooks.close)
        cleanup.callback(self._background.close)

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
        wait: bool = True,
    ) -> Report:
        """Index files. A changed file replaces its old pages, and an unchanged one costs nothing.

        Args:
            sources: A path, folder or URL; bytes or a file object; a `(name, data)` pair; or a list of these.
            metadata: JSON values to store with each file, or a function from a source to them. `None` keeps
                what is stored.
            password: For locked PDFs, or a function from a source to its password. It is not stored.
            root: Name the sources relative to this folder, so that the folder can move.
            name: The source's name, for bytes or a file object.
            progress: `True` draws a bar on stderr. A function is called with each `Progress`.
            wait: With `False`, return once the pages can be listed, viewed and found by their text. They are then
                embedded in the background, and with `ocr` the scans are read, while the index is open.

        Returns:
            What happened to each file. One bad file never stops the rest.

        Raises:
            InputError: An argument cannot be used.
            ModelError: The model cannot be loaded, or is not the index's.
            StoreError: The index cannot be written. Finished work is kept.

        Example:
            ```python
            from colpali_rag import PageIndex

            with PageIndex("./index") as index:
                print(index.add("reports/", root="reports/", metadata={"year": 2025}))
                # 1 added
            ```
        """
        return self._indexer.add(sources, name, self._file_options(metadata, password, root), progress, wait)

    async def aadd(self, sources: Sources, **options: Unpack[AddOptions]) -> Report:
        """`add`, off the event loop. Cancelling stops it after the batch in hand, and keeps finished work.

        Args:
            sources: As for `add`.
            **options: The keyword arguments of `add`.

        Returns:
            What happened to each file.
        """
        stop = threading.Event()
        token = cancellation.set(stop)
        try:
            return await asyncio.to_thread(self.add, sources, **options)
        finally:
            stop.set()
            cancellation.reset(token)

    def sync(
        self,
        folder: PathLike,
        *,
        metadata: UserMetadata = None,
        password: Password = None,
        root: PathLike | None = None,
        progress: bool | OnProgress | None = None,
        allow_empty: bool = False,
        wait: bool = True,
    ) -> Report:
        """`add` a folder, then remove the documents that have left it.

        Args:
            folder: A path or URL.
            metadata: As for `add`.
            password: As for `add`.
            root: As for `add`.
            progress: As for `add`.
            allow_empty: Believe a folder that has become empty, and remove all its documents.
            wait: As for `add`.

        Returns:
            What happened to each file and document.

        Raises:
            NotFoundError: The folder is missing, or suddenly empty as an unmounted drive is. Nothing is removed.

        Example:
            ```python
            from colpali_rag import PageIndex

            with PageIndex("./index") as index:
                index.sync("reports/")
                print(index.sync("reports/"))
                # 1 unchanged
            ```
        """
        return self._indexer.sync(folder, self._file_options(metadata, password, root), allow_empty, progress, wait)

    def watch(
        self,
        folder: PathLike,
        *,
        metadata: UserMetadata = None,
        password: Password = None,
        root: PathLike | None = None,
        progress: bool | OnProgress | None = None,
        allow_empty: bool = False,
        stop: threading.Event | None = None,
    ) -> Iterator[Report]:
        """`sync` a folder with `wait=False`, now and whenever it changes, for as long as the result is iterated.

        Files that are still being written are waited for. A folder that vanishes or empties removes nothing, and
        is followed again when it returns. A failure is logged once, and does not end the watch.

        Args:
            folder: A folder on this machine, or on a mounted drive.
            metadata: As for `add`.
            password: As for `add`.
            root: As for `add`.
            progress: As for `add`, during the first sync.
            allow_empty: As for `sync`.
            stop: Set it from another thread to end the watch. Closing the index ends it too.

        Returns:
            The report of the first sync, then of each that adds or removes a document, or meets a new failure.

        Raises:
            InputError: The folder is a URL, or an argument cannot be used.
            NotFoundError: It is not a folder, and no indexed document came from it.

        Example:
            ```python
            from colpali_rag import PageIndex

            with PageIndex("./index") as index:
                for report in index.watch("reports/"):
                    if index.count():
                        break
            ```
        """
        options = self._file_options(metadata, password, root)
        location = watchable(folder, options, self._store.documents)
        watcher = Watcher(
            lambda: self._indexer if self._release.alive else None,
            location,
            options,
            allow_empty,
            stop or threading.Event(),
        )
        place = self._place[0]
        return watcher.reports(place if isinstance(place, Path) else None, progress)

    def pending(self, where: Where | None = None) -> int:
        """Count the pages that have not been embedded yet, and with `ocr`, the scans that have not been read.

        Args:
            where: Only pages that pass this filter, as `search` takes it.

        Returns:
            How many pages `wait` would wait for.
        """
        return self._background.count(self._store.pages.select(where))

    def wait(self, timeout: float | None = None, *, progress: bool | OnProgress | None = None) -> bool:
        """Embed the pending pages, and with `ocr` read the scans, starting the work if no process is doing it.

        Args:
            timeout: The most seconds to wait. The work goes on afterwards. With 0, it is only started.
            progress: As for `add`.

        Returns:
            Whether every page is done. `False` if the time ran out.

        Raises:
            ModelError: The model cannot be loaded, or failed. Calling again tries again.
            ReadError: Some pages cannot be drawn or read. All the others are done.
            StoreError: The index cannot be written.

        Example:
            ```python
            from colpali_rag import PageIndex

            with PageIndex("./index") as index:
                index.add("reports/", root="reports/", wait=False)
                print(index.search("hydrogen", k=1, mode="text")[0].page.id)
                # annual.pdf#page=3
                print(index.wait(), index.pending())
                # True 0
            ```
        """
        if timeout is not None and not (isinstance(timeout, int | float) and timeout >= 0):
            raise InputError(f"timeout must be a number of seconds, 0 or more, not {timeout!r}.")
        # This refuses a closed index.
        _ = self._store
        # With a timeout, even this count must not be waited for.
        with progress_callback(progress if progress and (timeout is not None or self.pending()) else None) as callback:
            reasons = self._background.wait(timeout=timeout, callback=callback)
        if reasons:
            raise ReadError("\n".join(worker.describe(each) for worker, each in reasons.items()))
        return reasons is not None

    def add_pages(self, pages: Iterable[Page | Node], *, progress: bool | OnProgress | None = None) -> Report:
        """Index pages that have been read already.

        Pages of one file add up over several calls. Those of another file replace the document of that source,
        and the report warns of any pages that this removes.

        Args:
            pages: From `read_pages`, or the nodes or documents of an adapter's reader.
            progress: As for `add`.

        Returns:
            What happened to each document.

        Raises:
            InputError: A page has no image, or is given twice. Nothing is written.
        """
        return self._indexer.add_pages(pages, progress)

    def add_vectors(
        self,
        source: str,
        vectors: Iterable[ArrayLike],
        *,
        texts: Sequence[str | None] | None = None,
        images: Sequence[Image.Image | bytes | None] | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> Report:
        """Add one document that the index's model embedded elsewhere.

        Args:
            source: The document's name.
            vectors: One `(n, dim)` array or tensor for each page.
            texts: Each page's text, for text and hybrid search.
            images: Each page's picture, as a PIL image or the bytes of an image file.
            metadata: JSON values to store with it. `None` keeps what is stored.

        Returns:
            Whether it was added or unchanged.

        Raises:
            InputError: A page's vectors are malformed, or do not fit the index. Nothing is written.
        """
        return self._indexer.add_vectors(source, vectors, texts, images, metadata)

    def delete(self, source: PathLike, *, exact: bool = False) -> Document:
        """Remove a document and its images.

        Args:
            source: Its source. An unambiguous file name will do.
            exact: Take `source` as it is written, and never as the end of another. Use it for names that users give.

        Returns:
            The document that was removed.

        Raises:
            InputError: The name fits several documents.
            NotFoundError: It fits none.
        """
        return delete(self._store, os.fspath(source), exact)

    def delete_where(self, where: Where) -> Report:
        """Remove the documents whose pages all pass a filter. Each goes whole, or stays whole.

        Args:
            where: A filter, as `search` takes it.

        Returns:
            Those in `removed`, and in `skipped` any of which only some pages pass.

        Raises:
            InputError: The filter is empty or malformed.
        """
        return delete_where(self._store, where)

    def update_metadata(
        self, source: PathLike, metadata: Mapping[str, Any], *, merge: bool = True, exact: bool = False
    ) -> Document:
        """Change a document's metadata, with neither its file nor the model. A search sees the old or the new.

        Args:
            source: Its source. An unambiguous file name will do.
            metadata: JSON values.
            merge: Keep the keys that `metadata` lacks. With `False`, they go, and so do those of single pages.
            exact: Take `source` as it is written, and never as the end of another. Use it for names that users give.

        Returns:
            The document as it now is.

        Raises:
            InputError: The metadata cannot be stored, or the document is damaged. Nothing is changed.
            NotFoundError: There is no such document.

        Example:
            ```python
            from colpali_rag import PageIndex

            with PageIndex("./index") as index:
                index.add("reports/", metadata={"year": 2025})
                print(index.update_metadata("annual.pdf", {"team": "ops"}).metadata)
                # {'year': 2025, 'team': 'ops'}
            ```
        """
        return update_metadata(self._indexer, os.fspath(source), metadata, merge=merge, exact=exact)

    def drop(self) -> None:
        """Remove this collection with all that it holds, and close this handle. Its other handles then fail.

        Raises:
            StoreError: It cannot be removed. Open it and drop it again.
        """
        store = self._store
        self._background.close()
        try:
            store.drop()
        finally:
            self.close()

    def optimize(self) -> None:
        """Do pending upkeep now. `add` does it unasked."""
        self._indexer.optimize()

    # Searching

    def search(
        self,
        query: Query,
        k: int = 4,
        *,
        where: Where | None = None,
        mode: Mode = "visual",
        exact: bool = False,
        max_per_document: int | None = None,
        min_score: float | None = None,
        neighbours: int = 0,
        contains: str | None = None,
        reranker: Reranker | str | None = None,
        candidates: int | None = None,
    ) -> Hits:
        """Find the pages that best match a query.

        Args:
            query: Text, a PIL image, or an `(n, dim)` array from the index's model.
            k: How many pages to return.
            where: A filter on metadata, such as `{"year": {"$gte": 2024}}`. It applies before the cut to `k`.
            mode: Match the page's image ("visual"), its text layer ("text"), or both ("hybrid").
            exact: Score every page, and not only the likely ones.
            max_per_document: The most hits from any one document.
            min_score: Leave out pages with a lower score, in visual mode only. Pending pages have none, and stay.
            neighbours: After the hits, add this many pages before and after each, if they pass `where`.
            contains: Only pages whose text has this phrase, whatever its case, accents and line breaks.
            reranker: A model that puts the best pages in a better order, and gives them its scores: what
                `load_reranker` takes or returns, a sentence-transformers `CrossEncoder`, or any `Reranker`.
            candidates: How many pages the reranker reads. By default 20, or `k` if that is more.

        Returns:
            Up to `k` hits, best first. The list's `pending` is how many pages could match only by their text.

        Raises:
            InputError: The query is empty, or an argument or the filter is malformed.
            ModelError: The model cannot be loaded, or is not the index's.

        Example:
            ```python
            from colpali_rag import PageIndex

            with PageIndex("./index") as index:
                index.add("reports/", root="reports/")
                print(index.search("hydrogen", k=1, mode="text")[0].page.id)
                # annual.pdf#page=3
            ```
        """
        options = SearchOptions(
            k=k,
            where=where,
            mode=mode,
            exact=exact,
            max_per_document=max_per_document,
            min_score=min_score,
            neighbours=neighbours,
            contains=contains,
            reranker=reranker,
            candidates=candidates,
        )
        return self._searcher.search([query], options)[0]

    async def asearch(
        self,
        query: Query,
        k: int = 4,
        *,
        where: Where | None = None,
        mode: Mode = "visual",
        exact: bool = False,
        max_per_document: int | None = None,
        min_score: float | None = None,
        neighbours: int = 0,
        contains: str | None = None,
        reranker: Reranker | str | None = None,
        candidates: int | None = None,
    ) -> Hits:
        """`search`, off the event loop.

        Args:
            query: As for `search`.
            k: As for `search`.
            where: As for `search`.
            mode: As for `search`.
            exact: As for `search`.
            max_per_document: As for `search`.
            min_score: As for `search`.
            neighbours: As for `search`.
            contains: As for `search`.
            reranker: As for `search`.
            candidates: As for `search`.

        Returns:
            Up to `k` hits, best first.
        """
        return await asyncio.to_thread(
            self.search,
            query,
            k,
            where=where,
            mode=mode,
            exact=exact,
            max_per_document=max_per_document,
            min_score=min_score,
            neighbours=neighbours,
            contains=contains,
            reranker=reranker,
            candidates=candidates,
        )

    def search_many(
        self,
        queries: Iterable[Query],
        k: int = 4,
        *,
        where: Where | None = None,
        mode: Mode = "visual",
        exact: bool = False,
        max_per_document: int | None = None,
        min_score: float | None = None,
        neighbours: int = 0,
        contains: str | None = None,
        reranker: Reranker | str | None = None,
        candidates: int | None = None,
    ) -> list[Hits]:
        """`search` for each of several queries, encoding them together.

        Args:
            queries: Texts, PIL images or arrays.
            k: As for `search`.
            where: As for `search`.
            mode: As for `search`.
            exact: As for `search`.
            max_per_document: As for `search`.
            min_score: As for `search`.
            neighbours: As for `search`.
            contains: As for `search`.
            reranker: As for `search`.
            candidates: As for `search`.

        Returns:
            The hits of each query, in the order of the queries.
        """
        options = SearchOptions(
            k=k,
            where=where,
            mode=mode,
            exact=exact,
            max_per_document=max_per_document,
            min_score=min_score,
            neighbours=neighbours,
            contains=contains,
            reranker=reranker,
            candidates=candidates,
        )
        return self._searcher.search(queries, options)

    def rerank(self, query: Query, page_ids: Iterable[str], k: int | None = None) -> Hits:
        """Give exact visual scores to pages that were found some other way, from their stored vectors.

        Any that are pending are embedded first.

        Args:
            query: As for `search`.
            page_ids: Ids such as "report.pdf#page=3".
            k: How many to keep. By default all.

        Returns:
            The pages, best first.

        Raises:
            NotFoundError: A page is not in the index.
        """
        return self._searcher.rerank(query, page_ids, k, self._background.embedding.embed_now)

    def explain(self, query: str, page_id: str | Page) -> Explanation:
        """Show where on a page a query matches.

        Args:
            query: The text that was searched for.
            page_id: The page, or its id.

        Returns:
            Heat maps for the whole query and for each of its words.

        Raises:
            ModelError: The model does not say where its vectors lie.
            NotFoundError: The page is not in the index.
        """
        name = page_id.id if isinstance(page_id, Page) else page_id
        self._background.embedding.embed_now([self._store.documents.find_page(name)])
        found = self._store.documents.find_page(name)
        return explain(query, found, self._store.pages, self.encoder)

    # Looking

    def get(self, page_id: str) -> Page:
        """Look a page up.

        Args:
            page_id: Such as "report.pdf#page=3".

        Returns:
            The page. Its image is loaded when it is asked for.

        Raises:
            NotFoundError: There is no such document or page.
        """
        return self._store.documents.find_page(page_id).page

    def pages(self, source: PathLike, *, exact: bool = False, where: Where | None = None) -> list[Page]:
        """List a document's pages.

        Args:
            source: Its source. An unambiguous file name will do.
            exact: Take `source` as it is written, and never as the end of another. Use it for names that users give.
            where: Only its pages that pass this filter, as `search` takes it.

        Returns:
            The pages, in order.

        Raises:
            NotFoundError: There is no such document.
        """
        return self._store.documents.pages_of(os.fspath(source), exact, self._store.pages.select(where))

    def original(self, source: PathLike, *, exact: bool = False) -> bytes:
        """Get a document's file back.

        Args:
            source: Its source. An unambiguous file name will do.
            exact: Take `source` as it is written, and never as the end of another. Use it for names that users give.

        Returns:
            The file as it was added, with whatever its pages do not show.

        Raises:
            NotFoundError: There is no such document, or the index does not keep its file.
            StoreError: The stored file is damaged.
        """
        return self._store.original(os.fspath(source), exact)

    def documents(
        self, where: Where | None = None, *, limit: int | None = None, after: str | None = None
    ) -> list[Document]:
        """List what is indexed.

        Args:
            where: Only documents with a page that passes this filter, as `search` takes it.
            limit: The most to return.
            after: The last source of the call before, to go on from it.

        Returns:
            The documents, in order of source.

        Raises:
            InputError: An argument or the filter is malformed.
        """
        return list_documents(self._store, where, limit, after)

    def count(self, where: Where | None = None) -> int:
        """Count what is indexed.

        Args:
            where: Only pages that pass this filter, as `search` takes it.

        Returns:
            The number of pages.

        Raises:
            InputError: The filter is malformed.
        """
        return self._store.documents.count_pages(self._store.pages.select(where))

    def info(self) -> dict[str, Any]:
        """Describe the index.

        Returns:
            Its `format`, `model`, `dim`, `resolution`, `compression`, `image_size` and `originals`, and its numbers
            of `documents`, `pages` and `pending` pages. `embedding_error` says why those are not being embedded, if
            that has failed. `agreement` is the share of the exact top 5 that the default search returned when it was
            last measured. `unfinished` lists the sources whose writing or removal has not ended.
        """
        return summary(self._store, self._settings, self._background)

    @property
    def encoder(self) -> BaseEncoder:
        """The index's model, loaded and checked at first use."""
        return self._loader.encoder()

    @property
    def collection(self) -> str:
        """The index's name at its location."""
        return self._place[1]

    @property
    def work_folder(self) -> Path | None:
        """Where a front end may keep its files in an embedded index, as the service does. None on a server."""
        folder = self._store.folder
        return folder / "work" if folder else None

    # Keeping data safe

    def verify(self, *, progress: bool | OnProgress | None = None) -> Report:
        """Read everything that is stored against its checksums, and mend nothing.

        Args:
            progress: As for `add`.

        Returns:
            Each sound document in `unchanged`, and each damaged one in `failed`, with what is wrong.

        Example:
            ```python
            from colpali_rag import PageIndex

            with PageIndex("./index") as index:
                index.add("reports/")
                print(index.verify())
                # 1 unchanged
            ```
        """
        return verify(self._store, progress)

    def repair(self, *, password: Password = None, progress: bool | OnProgress | None = None) -> Report:
        """Mend what `verify` finds, from what is stored or from each document's file where that is on this disk.

        Only damaged pages are embedded again. The pages of writes that never finished are freed.

        Args:
            password: As for `add`.
            progress: As for `add`.

        Returns:
            Each mended document in `added`, and each one that is still damaged in `failed`, with the way out.
        """
        report = Repair(self._indexer.index, self._file_options(None, password, None)).run(progress)
        self._indexer.optimize()
        return report

    def export(self, path: PathLike, *, where: Where | None = None) -> Report:
        """Write all that is readable to one file that needs no Qdrant to read.

        Args:
            path: The ZIP file to make.
            where: Only the documents whose pages all pass this filter, as `search` takes it.

        Returns:
            Each document that was exported whole in `added`, and each damaged one in `failed`. One that was added,
            changed or removed meanwhile, so that the export differs from the index, is in `warnings`.

        Raises:
            InputError: The file exists, or another export is writing it. A backup is never overwritten.
            StoreError: It cannot be written.
        """
        return export(self._store, self._settings.recorded, Path(path).expanduser(), where)

    def import_archive(self, path: PathLike, *, progress: bool | OnProgress | None = None) -> Report:
        """Add what `export` wrote. Nothing is embedded again.

        Args:
            path: The ZIP file.
            progress: As for `add`.

        Returns:
            What happened to each document. A damaged one never stops the rest.

        Raises:
            InputError: The archive's settings are not this index's.
            ModelError: It was built with another model.
            ReadError: The file is not an export.
        """
        return import_archive(self._indexer, Path(path).expanduser(), progress)

    def reindex(
        self,
        location: Location,
        *,
        model: Model = None,
        resolution: int | None = None,
        compression: str | None = None,
        dim: int | None = None,
        progress: bool | OnProgress | None = None,
        **options: Unpack[PlaceOptions],
    ) -> Report:
        """Build another index from this one alone, which is not changed and can be searched meanwhile.

        What is not given stays as it is here. The model is not run if the stored vectors will do: from
        `compression="none"` to any compression or a lower `dim`, and from "compact" to "tiny". Run it again to
        finish an interrupted run, or to follow what has been added, changed and deleted since. It removes from the new
        index only what it copied there itself.

        Args:
            location: Where the new index is, as for `PageIndex`.
            model: The new index's model. Another one brings its own `resolution` and `dim`.
            resolution: As for `PageIndex`.
            compression: As for `PageIndex`.
            dim: As for `PageIndex`.
            progress: As for `add`.
            **options: The other keyword arguments of `PageIndex`, such as `collection`.

        Returns:
            What happened to each document.

        Raises:
            InputError: The new index is this one, or exists with other settings.
            ModelError: The model is needed, and cannot be loaded.

        Example:
            ```python
            from colpali_rag import PageIndex

            with PageIndex("./index") as index:
                index.add("reports/")
                print(index.reindex("./small-index", compression="compact"))
                # 1 added
            ```
        """
        refuse_unknown(options, PlaceOptions)
        place, collection = self._place
        here = place_of(location) == place
        options = self._inherited | (self._access if here else {}) | options
        if here and options.get("collection", "pages") == collection:
            raise InputError("That is this index. Give another location, or another collection.")

        choices = Choices(options.get("image_size", ...), resolution, compression, dim, options.get("originals"))
        settings, reuse = plan_reindex(self._settings.current(), model, choices)
        options |= PlaceOptions(image_size=settings.image_size, originals=settings.originals)
        with PageIndex(
            location,
            model=(self._named.encoder or self._named.name) if model is None else model,
            resolution=settings.resolution,
            compression=settings.compression,
            dim=settings.truncate_dim,
            **options,
        ) as new:
            new._settings.restore(settings)
            report = Copy(self._store, new._indexer, reuse).run(progress)
            new.optimize()
        return report

    def lend_model(self) -> AbstractContextManager[None]:
        """Let other processes that open this folder and collection use this handle's model, and load none.

        Those that name no `model`, `device` or `dtype` borrow it, and load their own once the loan ends. The model is
        still loaded at its first use. Nothing is lent for an index on a Qdrant server, or on Windows.

        Returns:
            A context manager. The loan lasts while it is held.

        Example:
            ```python
            from colpali_rag import PageIndex

            with PageIndex("./index") as index, index.lend_model():
                print(index.add("reports/"))
                # 1 added
            ```
        """
        # This refuses a closed index.
        _ = self._store
        return self._loader.lending()

    def close(self) -> None:
        """Flush the index and let go of its folder or connection. Pending pages stay in the queue."""
        self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __deepcopy__(self, _: object) -> Self:
        # Frameworks copy the objects that hold an index, which is a handle and not a value.
        return self

    @property
    def _store(self) -> Store:
        if not self._release.alive:
            raise StoreError("This index is closed. Open it again.")
        return self._open_store

    @property
    def _indexer(self) -> Indexer:
        # This refuses a closed index.
        _ = self._store
        return Indexer(self._context, self._background)

    @property
    def _searcher(self) -> Searcher:
        return Searcher(self._store, self.collection, self._codebooks, self._settings.current, self._loader.encoder)

    def _file_options(self, metadata: UserMetadata, password: Password, root: PathLike | None) -> FileOptions:
        return FileOptions(metadata, password, None if root is None else locate(root), self._limits)
