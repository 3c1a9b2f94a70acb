"""The text RAG baseline: embed chunks of each page's text layer, and rank a page by its best chunk."""

import logging
import statistics
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from colpali_rag import PageIndex
from colpali_rag.encoders.local.installation import check_torch
from colpali_rag.util.vectors import Vectors

if TYPE_CHECKING:
    from colpali_rag.encoders.local.text_model import TextModel

logger = logging.getLogger(__name__)

_BLOCK_CHUNKS = 256
_REPORT_SECONDS = 5


@dataclass(frozen=True)
class Block:
    """Some pages' chunks, embedded."""

    ids: list[str]
    starts: list[int]  # Each page's first row.
    vectors: Vectors


@dataclass(frozen=True)
class DenseReport:
    model: str
    query_prompt: str
    document_prompt: str
    chunk_tokens: int
    chunks: int
    pages: int
    pages_without_text: int
    embedding_s: float
    query_encoding_ms: float


class BestPages:
    """One question's best `k` pages of the blocks so far. Of equals, the earlier page wins."""

    def __init__(self, question: Vectors, k: int) -> None:
        self.ids: list[str] = []
        self.seconds = 0.0
        self._question = question
        self._k = k
        self._scores = np.empty(0, dtype=np.float32)

    def consider(self, block: Block) -> None:
        start = time.perf_counter()
        scores = np.concatenate([self._scores, np.maximum.reduceat(block.vectors @ self._question, block.starts)])
        ids = self.ids + block.ids
        best = np.argsort(-scores, kind="stable")[: self._k]
        self.ids = [ids[at] for at in best]
        self._scores = scores[best]
        self.seconds += time.perf_counter() - start


def load_text_model(name: str, device: str | None = None, trust_remote_code: bool = False) -> "TextModel":
    check_torch()
    from colpali_rag.encoders.local.text_model import TextModel

    return TextModel(name, device, trust_remote_code)


def embed(model: "TextModel", pages: Iterable[tuple[str, str]], total: int) -> Iterator[Block]:
    """Takes ids with their texts. A page without text is in no block."""
    ids: list[str] = []
    starts: list[int] = []
    chunks: list[str] = []
    logger.info("Embedding the text of %d pages with %s.", total, model.name)
    reported = time.monotonic()
    for done, (page_id, text) in enumerate(pages, 1):
        if pieces := model.chunks(text):
            ids.append(page_id)
            starts.append(len(chunks))
            chunks += pieces
        if len(chunks) >= _BLOCK_CHUNKS:
            yield Block(ids, starts, model.encode_chunks(chunks))
            ids = []
            starts = []
            chunks = []
            if time.monotonic() - reported >= _REPORT_SECONDS:
                logger.info("%d of %d pages embedded.", done, total)
                reported = time.monotonic()
    if chunks:
        yield Block(ids, starts, model.encode_chunks(chunks))


def search(
    index: PageIndex, model: "TextModel", questions: Sequence[str], k: int
) -> tuple[list[BestPages], DenseReport]:
    """One pass over the index for all the questions, so that no block's vectors need be kept."""
    rankings = []
    encoding = []
    for question in questions:
        start = time.perf_counter()
        rankings.append(BestPages(model.encode_question(question), k))
        encoding.append(time.perf_counter() - start)
    pages = 0

    def texts() -> Iterator[tuple[str, str]]:
        nonlocal pages
        for document in index.documents():
            for page in index.pages(document.source):
                pages += 1
                yield page.id, page.text

    with_text = 0
    chunks = 0
    start = time.perf_counter()
    for block in embed(model, texts(), index.count()):
        with_text += len(block.ids)
        chunks += len(block.vectors)
        for ranking in rankings:
            ranking.consider(block)
    return rankings, DenseReport(
        model=model.name,
        query_prompt=model.query_prompt,
        document_prompt=model.document_prompt,
        chunk_tokens=model.chunk_tokens,
        chunks=chunks,
        pages=pages,
        pages_without_text=pages - with_text,
        embedding_s=time.perf_counter() - start - sum(ranking.seconds for ranking in rankings),
        query_encoding_ms=1000 * statistics.median(encoding),
    )
