"""Turn one document into one row."""

import logging
import threading
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from colpali_rag.answer.checking.evidence import Evidence
from colpali_rag.answer.extraction.cells import checked_cell, is_empty
from colpali_rag.answer.extraction.fields import Fields
from colpali_rag.answer.extraction.journal import Journal
from colpali_rag.answer.llm_client import LlmClient
from colpali_rag.answer.prompt import PromptLayout, TextPart
from colpali_rag.answer.requests import schema_note, user_message
from colpali_rag.answer.truncation import reply_warnings
from colpali_rag.errors import InputError, NotFoundError
from colpali_rag.index import PageIndex
from colpali_rag.types import Cell, Page, Row, SearchOptions

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class DocumentReader:
    """All that a run's documents share. `request` is the body of each request, but for its messages."""

    index: PageIndex
    fields: Fields
    options: SearchOptions
    reads_all: bool
    layout: PromptLayout
    server: LlmClient
    request: dict[str, Any]
    journal: Journal

    def row(self, source: str, cancel: threading.Event) -> Row:
        pages = self._pages(source)
        parts = [*self.layout.parts(self.fields.question(), pages), TextPart(schema_note(self.fields.reply_schema()))]
        request = {**self.request, "messages": [user_message(parts)]}
        if (recalled := self.journal.recall(request)) is not None:
            return self._checked(source, recalled, pages, [])

        reply = self.server.complete(request, None, cancel)
        warnings = reply_warnings(reply, parts)
        for warning in warnings:
            logger.warning("%s: %s", source, warning)
        row = self._checked(source, reply.text, pages, warnings)
        # Only now, so that a reply which cannot be used is asked for again.
        self.journal.keep(request, reply.text)
        return row

    def _checked(self, source: str, reply: str, pages: list[Page], warnings: list[str]) -> Row:
        shown = [Evidence(page) for page in pages]
        readings = self.fields.read(reply, warnings)
        values = self.fields.typed({name: each.value for name, each in readings.items() if not is_empty(each, shown)})
        cells = {name: checked_cell(readings[name], value, shown) for name, value in values.items()}
        return Row(source, {name: cells.get(name, Cell()) for name in readings})

    def _pages(self, source: str) -> list[Page]:
        """Its best pages for the fields, in reading order. A short document needs no search, and so no model."""
        pages = self.index.pages(source, exact=True, where=self.options.where)
        k = self.options.k
        if not pages:
            raise NotFoundError("It has left the scope since the run began.")
        if len(pages) <= k:
            return pages
        if self.reads_all:
            raise InputError(f'It has {len(pages)} pages, and k="all" shows at most max_images, which is {k}.')

        within = {"source": source}
        options = replace(self.options, where={"$and": [self.options.where, within]} if self.options.where else within)
        votes: Counter[int] = Counter()
        for hits in self.index.search_many(self.fields.queries(), **options.keywords()):
            for rank, hit in enumerate(hits):
                # Each field's best page comes before any field's second best.
                votes[hit.page.number] += (len(self.fields.descriptions) + 1) ** (k - rank)
        best = sorted(pages, key=lambda page: -votes[page.number])[:k]
        return sorted(best, key=lambda page: page.number)
