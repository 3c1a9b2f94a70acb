"""Ask questions of PDFs as page images: ColPali retrieval on Qdrant."""

from importlib import import_module
from typing import TYPE_CHECKING

from colpali_rag.errors import (
    AnswerError,
    ColPaliRagError,
    InputError,
    ModelError,
    NotFoundError,
    ReadError,
    StoreError,
)

# Names load on first use, since each child process imports this package for the sake of one module.
_HOMES = {
    "ask": "answer.ask",
    "extract": "answer.extraction.extract",
    "ImagePart": "answer.prompt",
    "TextPart": "answer.prompt",
    "build_prompt": "answer.prompt",
    "Encoder": "encoders.base",
    "download_model": "encoders.download",
    "load_encoder": "encoders.loading",
    "load_reranker": "encoders.rerankers.loading",
    "PageIndex": "index",
    "list_collections": "index.collections",
    "Limits": "reading.limits",
    "read_pages": "reading.reader",
    "Answer": "types",
    "Box": "types",
    "Word": "types",
    "Citation": "types",
    "Usage": "types",
    "check_citations": "answer.checking.citations",
    "Document": "types",
    "Explanation": "types",
    "Hit": "types",
    "Hits": "types",
    "Page": "types",
    "Progress": "types",
    "Report": "types",
    "Coverage": "types",
    "Reranker": "types",
    "Ocr": "types",
    "Cell": "types",
    "Row": "types",
    "Table": "types",
}

if TYPE_CHECKING:
    from colpali_rag.answer.ask import ask
    from colpali_rag.answer.checking.citations import check_citations
    from colpali_rag.answer.extraction.extract import extract
    from colpali_rag.answer.prompt import ImagePart, TextPart, build_prompt
    from colpali_rag.encoders.base import Encoder
    from colpali_rag.encoders.download import download_model
    from colpali_rag.encoders.loading import load_encoder
    from colpali_rag.encoders.rerankers.loading import load_reranker
    from colpali_rag.index import PageIndex
    from colpali_rag.index.collections import list_collections
    from colpali_rag.reading.limits import Limits
    from colpali_rag.reading.reader import read_pages
    from colpali_rag.types import (
        Answer,
        Box,
        Cell,
        Citation,
        Coverage,
        Document,
        Explanation,
        Hit,
        Hits,
        Ocr,
        Page,
        Progress,
        Report,
        Reranker,
        Row,
        Table,
        Usage,
        Word,
    )

    __version__: str
else:

    def __getattr__(name: str) -> object:
        if name == "__version__":
            value = import_module("importlib.metadata").version(import_module(f"{__name__}.errors").distribution_name())
        elif name in _HOMES:
            value = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        else:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = value
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__, "__version__"})


__all__ = [
    "Answer",
    "AnswerError",
    "Box",
    "Cell",
    "Citation",
    "ColPaliRagError",
    "Coverage",
    "Document",
    "Encoder",
    "Explanation",
    "Hit",
    "Hits",
    "ImagePart",
    "InputError",
    "Limits",
    "ModelError",
    "NotFoundError",
    "Ocr",
    "Page",
    "PageIndex",
    "Progress",
    "ReadError",
    "Report",
    "Reranker",
    "Row",
    "StoreError",
    "Table",
    "TextPart",
    "Usage",
    "Word",
    "ask",
    "build_prompt",
    "check_citations",
    "download_model",
    "extract",
    "list_collections",
    "load_encoder",
    "load_reranker",
    "read_pages",
]
