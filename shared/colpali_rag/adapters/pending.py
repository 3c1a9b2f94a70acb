"""Say that a search could not use every page's image."""

import logging

from colpali_rag.types import Hits

logger = logging.getLogger(__name__)


def log_pending(hits: Hits) -> None:
    if hits.pending:
        pages = "1 page is" if hits.pending == 1 else f"{hits.pending} pages are"
        logger.warning("%s pending: searchable by text, but not yet embedded.", pages)
