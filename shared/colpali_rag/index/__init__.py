"""`PageIndex`, and the tie between an index and its model."""

from colpali_rag.index.page_index import PageIndex

__all__ = ["PageIndex"]
