"""What `info` says about an index."""

from typing import Any

from colpali_rag.index.model import IndexModel
from colpali_rag.store.records import FORMAT_VERSION
from colpali_rag.store.store import Store


def summary(store: Store, model: IndexModel) -> dict[str, Any]:
    settings = model.settings()
    pending = store.queue.count()
    documents, pages = store.documents.totals()
    return {
        "format": FORMAT_VERSION,
        "model": model.name(),
        "dim": settings.dim or settings.cut,
        "resolution": settings.resolution,
        "compression": settings.compression,
        "image_size": settings.image_size,
        "originals": settings.originals,
        "documents": documents,
        "pages": pages,
        "pending": pending,
        "embedding_error": store.queue.failure() if pending else None,
        "agreement": store.codebooks.state().agreement,
        "unfinished": store.documents.unfinished(),
    }
