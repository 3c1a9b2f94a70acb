"""What callers get back, and the names of the values that they pass."""

from colpali_rag.types.answers import Answer, Citation, Coverage, Usage
from colpali_rag.types.explanation import Explanation, Grid
from colpali_rag.types.geometry import Box, Word
from colpali_rag.types.page import Drawing, Page, layout_of
from colpali_rag.types.reports import Document, Entry, ModelInfo, OnProgress, Progress, Report, UserMetadata
from colpali_rag.types.search import Hit, Hits, Mode, Query, Reranker, SearchOptions, Where
from colpali_rag.types.tables import Cell, Row, Table
from colpali_rag.types.transcript import Ocr, Transcript

__all__ = [
    "Answer",
    "Box",
    "Cell",
    "Citation",
    "Coverage",
    "Document",
    "Drawing",
    "Entry",
    "Explanation",
    "Grid",
    "Hit",
    "Hits",
    "Mode",
    "ModelInfo",
    "Ocr",
    "OnProgress",
    "Page",
    "Progress",
    "Query",
    "Report",
    "Reranker",
    "Row",
    "SearchOptions",
    "Table",
    "Transcript",
    "Usage",
    "UserMetadata",
    "Where",
    "Word",
    "layout_of",
]
