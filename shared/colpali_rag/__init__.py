"""Ask questions of PDFs as page images: ColPali retrieval on Qdrant."""

from importlib.metadata import version

from colpali_rag.answer.client import ask
from colpali_rag.answer.prompt import ImagePart, TextPart, build_prompt
from colpali_rag.encoders.base import Encoder
from colpali_rag.encoders.download import download_model
from colpali_rag.encoders.loading import load_encoder
from colpali_rag.errors import (
    AnswerError,
    ColPaliRagError,
    InputError,
    ModelError,
    NotFoundError,
    ReadError,
    StoreError,
)
from colpali_rag.index import PageIndex
from colpali_rag.reading.limits import Limits
from colpali_rag.reading.reader import read_pages
from colpali_rag.types import Answer, Document, Explanation, Hit, Page, Progress, Report

__version__ = version("colpali-rag")
__all__ = [
    "Answer",
    "AnswerError",
    "ColPaliRagError",
    "Document",
    "Encoder",
    "Explanation",
    "Hit",
    "ImagePart",
    "InputError",
    "Limits",
    "ModelError",
    "NotFoundError",
    "Page",
    "PageIndex",
    "Progress",
    "ReadError",
    "Report",
    "StoreError",
    "TextPart",
    "ask",
    "build_prompt",
    "download_model",
    "load_encoder",
    "read_pages",
]
