"""What `info` says about an index."""

from typing import Any

from colpali_rag.index.model import IndexModel
from colpali_rag.store.records import FORMAT_VERSION
from colpali_rag.store.store import Store


def summary(store: Store, model: IndexModel) -> dict[str, Any]:
    settings = model.settings()
    documents = store.documents.visible()
    return {
        "format": FORMAT_VERSION,
        "model": model.name(),
        "dim": settings.dim,
        "resolution": settings.resolution,
        "compression": settings.compression,
        "image_size": settings.image_size,
        "documents": len(documents),
        "pages": sum(document.pages for document in documents),
        "unfinished": store.documents.unfinished(),
    }
