"""A retriever's search. It returns a framework's bare list, so what it has to say besides is logged."""

import logging

from colpali_rag.answer.retrieval import search_to_fit
from colpali_rag.index import PageIndex
from colpali_rag.types import Hits, Query, SearchOptions

logger = logging.getLogger(__name__)


def search_for(index: PageIndex, query: Query, options: SearchOptions) -> Hits:
    hits = search_to_fit(index, query, options, logger.warning)
    if hits.pending:
        pages = "1 page is" if hits.pending == 1 else f"{hits.pending} pages are"
        logger.warning("%s pending: searchable by text, but not yet embedded.", pages)
    return hits
