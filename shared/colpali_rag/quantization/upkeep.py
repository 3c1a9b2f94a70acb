"""Keep the codebook fit for the corpus, from stored vectors alone.

The store lists the live codebooks, newest first. A search asks each of them, and scores exactly any page
whose codes belong to none. So it is right at every step here, after a kill and with racing writers.
"""

import itertools
import logging
import time
import uuid
from collections.abc import Iterator
from typing import Any

from colpali_rag.quantization.codebook import Codebook
from colpali_rag.store.backends.base import Filter
from colpali_rag.store.catalog import Catalog
from colpali_rag.store.records import scan
from colpali_rag.util.vectors import Vectors

logger = logging.getLogger(__name__)

TRAIN_AT = 256  # Exact search is quick below this many pages.
GROWTH = 4
COMPACT_EVERY = 400_000  # Vectors written between compactions: about a segment's worth, so that none takes long.
_SAMPLE_PAGES, _TYPICAL_PAGES = 1024, 256
_LEASE_SECONDS = 600
_BATCH = 16


def not_coded_by(generations: list[int]) -> Filter:
    """As ranges, which an index answers at once; a negation would visit every page."""
    bounds = [-1, *sorted(generations), 2**31]
    gaps = itertools.pairwise(bounds)
    return {"should": [{"key": "generation", "range": {"gt": low, "lt": high}} for low, high in gaps]}


class Codebooks:
    """One handle's view of the live codebooks."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.live: list[Codebook] = []

    def refresh(self) -> list[Codebook]:
        known = {book.generation: book for book in self.live}
        entries = self._state()["live"]
        books = (known.get(e["generation"]) or Codebook.load(self._catalog.records, e) for e in entries)
        self.live = [book for book in books if book]
        return self.live

    def maintain(self, codes_per_page: int, wait: bool) -> None:
        """Train if that is due, and give every page the newest codes."""
        if not self._catalog.upkeep_lock.acquire(blocking=wait):
            return
        try:
            pages = self._catalog.backend.count("pages", None)
            due = pages >= max(TRAIN_AT, GROWTH * self._state()["trained_on"])
            books = self.refresh()
            behind = books and self._catalog.backend.count("pages", not_coded_by([books[0].generation]))
            if (due or behind or len(books) > 1) and self._take_lease(wait):
                try:
                    if due:
                        self._train(pages)
                    self._recode(codes_per_page)
                finally:
                    self._catalog.records.drop(["lease"])
        finally:
            self._catalog.upkeep_lock.release()

    def _state(self) -> dict[str, Any]:
        return self._catalog.records.get("codebooks") or {"live": [], "trained_on": 0}

    def _take_lease(self, force: bool) -> bool:
        """Spare several writers the same work. Results do not depend on it."""
        records, token = self._catalog.records, uuid.uuid4().hex
        held = records.get("lease")
        if held and held["until"] > time.time() and not force and not self._catalog.backend.exclusive:
            return False
        records.put("lease", {"token": token, "until": time.time() + _LEASE_SECONDS})
        return force or (records.get("lease") or {}).get("token") == token

    def _train(self, pages: int) -> None:
        logger.info("Training the search codebook for %d pages.", pages)
        # Point ids are hashes, so the first ones are a fair sample.
        sample = itertools.islice(scan(self._catalog.backend, "pages", None, False), _SAMPLE_PAGES)
        ids = [point.id for point in sample]
        if not (typical := [vectors for _, vectors in self._vectors(ids[:_TYPICAL_PAGES])]):
            return
        rest = (vectors for _, vectors in self._vectors(ids[_TYPICAL_PAGES:]))
        entry = Codebook.train(itertools.chain(typical, rest), typical).save(self._catalog.records)
        self._catalog.records.put("codebooks", {"live": [entry, *self._state()["live"]], "trained_on": pages})

    def _recode(self, codes_per_page: int) -> None:
        backend = self._catalog.backend
        if not self.refresh():
            return
        book = self.live[0]
        # Qdrant moves a page to update it. In the order of ids, every compaction would rewrite every segment.
        behind = scan(backend, "pages", not_coded_by([book.generation]), ["written"])
        ids = [each for _, each in sorted((point.payload["written"], point.id) for point in behind)]
        moved = 0
        for start in range(0, len(ids), _BATCH):
            pages = dict(self._vectors(ids[start : start + _BATCH]))
            backend.set_codes({each: book.page_codes(v, codes_per_page) for each, v in pages.items()}, book.generation)
            moved += sum(map(len, pages.values()))
            if moved >= COMPACT_EVERY:
                moved = 0
                self._take_lease(force=True)
                backend.optimize()
        state = self._state()
        if len(state["live"]) > 1 and state["live"][0]["generation"] == book.generation:
            self._catalog.records.put("codebooks", {**state, "live": state["live"][:1]})
            self._catalog.records.drop([part for entry in state["live"][1:] for part in entry["parts"]])

    def _vectors(self, ids: list[str]) -> Iterator[tuple[str, Vectors]]:
        for start in range(0, len(ids), 4):  # Few at a time, so that searches get their turn.
            for point in self._catalog.backend.retrieve("pages", ids[start : start + 4], False, True):
                if point.vectors is not None:
                    yield point.id, point.vectors
