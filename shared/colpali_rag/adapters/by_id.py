"""Add, find and delete items by their ids, as both frameworks' stores do."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from colpali_rag.adapters.items import EDITION_KEY, IDS_KEY, Item, as_given, ids_of, is_text
from colpali_rag.adapters.searching import search_for
from colpali_rag.index import PageIndex
from colpali_rag.maintenance.revise import revise_pages
from colpali_rag.types import Hit, Page, Query, Report, SearchOptions, Where
from colpali_rag.util.metadata import Metadata

_IDS_AT_ONCE = 1000
# A shorter overlap of two chunks may be chance.
_LEAST_OVERLAP = 8


class ItemStore:
    """An index as a store of items. Several may share a page, which goes with the last of them."""

    def __init__(self, index: PageIndex) -> None:
        self._index = index

    def put(self, items: Sequence[Item], progress: bool | None = None) -> Report:
        """An id that is in use moves to its new item, once that has been written."""
        chunks: dict[str, list[tuple[str, Page]]] = defaultdict(list)
        for item in self._latest(items):
            for page in item.pages:
                chunks[page.id].append((item.id, page))
        stored = {page.id: page for page in self._pages("page_id", list(chunks))}

        pages = [_joined(own, stored.get(page_id)) for page_id, own in chunks.items()]
        report = self._index.add_pages(pages, progress=progress) if pages else Report()
        report.raise_for_failures()

        self._release({item.id for item in items}, staying={page.id: ids_of(page) for page in pages})
        return report

    def delete(self, ids: Collection[str]) -> bool:
        """Whether any of them was in use."""
        return self._release(set(ids), staying={})

    def get(self, ids: Sequence[str]) -> list[Item]:
        """Those that exist, in the order asked."""
        held: dict[str, list[Page]] = defaultdict(list)
        for page in self._holders(ids):
            for item_id in ids_of(page):
                held[item_id].append(page)
        return [Item(item_id, held[item_id]) for item_id in dict.fromkeys(ids) if item_id in held]

    def ids_with(self, key: str, values: Sequence[str]) -> list[str]:
        """The ids of the items on the pages that have one of these values."""
        return [each for page in self._pages(key, values) for each in ids_of(page)]

    def search(self, query: Query, options: SearchOptions) -> list[tuple[Item, float]]:
        """A text of several pages is found once and whole, with its best page's score."""
        depth = options.k
        while True:
            deeper = replace(options, k=depth, candidates=options.candidates and max(options.candidates, depth))
            hits = search_for(self._index, query, deeper)
            best: dict[str, Hit] = {}
            for hit in hits:
                best.setdefault(hit.page.source if is_text(hit.page) else hit.page.id, hit)
            if len(best) >= options.k or len(hits) < depth:
                break
            depth *= 2

        found = list(best.values())[: None if options.neighbours else options.k]
        return [(self._item_at(hit.page), hit.score) for hit in found]

    def _item_at(self, page: Page) -> Item:
        return Item(ids_of(page)[0], self._index.pages(page.source, exact=True) if is_text(page) else [page])

    @staticmethod
    def _latest(items: Sequence[Item]) -> list[Item]:
        """Of items with one id the last counts, but the chunks of a page may share its id."""
        last = {item.id: item for item in items}
        return [
            item
            for item in items
            if item is last[item.id] or (not is_text(item.pages[0]) and item.pages[0].id == last[item.id].pages[0].id)
        ]

    def _release(self, ids: set[str], staying: dict[str, list[str]]) -> bool:
        """Take these ids from the pages that have them, but for those in `staying`."""

        def left_to(page: Page) -> list[str]:
            return [each for each in ids_of(page) if each not in ids or each in staying.get(page.id, ())]

        def revision(page: Page) -> Metadata | None:
            left = left_to(page)
            if left == ids_of(page):
                return page.metadata
            return {**page.metadata, IDS_KEY: left} if left else None

        sources = {page.source for page in self._holders(list(ids)) if left_to(page) != ids_of(page)}
        for source in sorted(sources):
            revise_pages(self._index._indexer, source, revision)
        return bool(sources)

    def _holders(self, ids: Sequence[str]) -> list[Page]:
        wanted = set(ids)
        pages = {page.id: page for key in (IDS_KEY, "page_id") for page in self._pages(key, ids)}
        return [page for page in pages.values() if wanted.intersection(ids_of(page))]

    def _pages(self, key: str, values: Sequence[str]) -> Iterator[Page]:
        for start in range(0, len(values), _IDS_AT_ONCE):
            where: Where = {key: {"$in": list(values[start : start + _IDS_AT_ONCE])}}
            for document in self._index.documents(where):
                yield from self._index.pages(document.source, exact=True, where=where)


def text_and_metadata(item: Item) -> tuple[str, Metadata]:
    """Those of a text, as it was given."""
    return "".join(page.text for page in item.pages), as_given(item.pages[0]).metadata


def _joined(chunks: list[tuple[str, Page]], stored: Page | None) -> Page:
    """One page from its chunks. Those that an earlier call brought stay, unless they are given again."""
    page = chunks[0][1]
    ids = list(dict.fromkeys(item_id for item_id, _ in chunks))
    texts = [each.text for _, each in chunks]
    earlier = [] if stored is None else [each for each in stored.metadata.get(IDS_KEY, ()) if each not in ids]
    if (
        stored
        and earlier
        and ids != [page.id]
        and stored.metadata.get(EDITION_KEY) == page.file_digest
        and not is_text(page)
    ):
        ids = [*ids, *earlier]
        texts = [stored.text, *texts]

    metadata = {key: value for key, value in page.metadata.items() if key not in (IDS_KEY, EDITION_KEY)}
    if ids != [page.id]:
        metadata |= {IDS_KEY: ids, EDITION_KEY: page.file_digest}
    return replace(page, text=_without_overlaps(texts), metadata=metadata)


def _without_overlaps(texts: Iterable[str]) -> str:
    whole = ""
    for text in texts:
        if whole in text:
            whole = text
        elif text not in whole:
            sizes = range(min(len(whole), len(text)), _LEAST_OVERLAP - 1, -1)
            overlap = next((size for size in sizes if whole.endswith(text[:size])), 0)
            whole += text[overlap:] if overlap else f"\n{text}"
    return whole
