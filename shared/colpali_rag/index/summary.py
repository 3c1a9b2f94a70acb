"""What `info` and `documents` say about an index."""

from typing import Any

from colpali_rag.errors import InputError, require_positive
from colpali_rag.index.settings import IndexSettings
from colpali_rag.ingest.pending.background import Background
from colpali_rag.store.format import FORMAT_VERSION
from colpali_rag.store.store import Store
from colpali_rag.types import Document, Where


def summary(store: Store, kept: IndexSettings, background: Background) -> dict[str, Any]:
    settings = kept.current()
    pending = background.count()
    documents, pages = store.documents.totals()
    return {
        "format": FORMAT_VERSION,
        "model": kept.model_name(),
        "dim": settings.dim or settings.truncate_dim,
        "resolution": settings.resolution,
        "compression": settings.compression,
        "image_size": settings.image_size,
        "originals": settings.originals,
        "documents": documents,
        "pages": pages,
        "pending": pending,
        "embedding_error": background.failure() if pending else None,
        "agreement": store.codebooks.state().agreement,
        "unfinished": [record.source for record in store.documents.unfinished()],
    }


def list_documents(store: Store, where: Where | None, limit: int | None, after: str | None) -> list[Document]:
    if limit is not None:
        require_positive("limit", limit)
    if not isinstance(after, str | None):
        raise InputError(f"after must be a document's source, not a {type(after).__name__}.")
    listed = store.documents.visible_after(after or "", limit, store.pages.select(where))
    return [record.to_document() for record in listed]
