"""Match other loaders' chunks to indexed pages, and rank those."""

import functools
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from colpali_rag.errors import InputError, NotFoundError
from colpali_rag.index import PageIndex
from colpali_rag.reading.nodes import text_of
from colpali_rag.text.tokenize import page_terms
from colpali_rag.types import Hit, Page
from colpali_rag.util.names import split_page_id

_T = TypeVar("_T")

# Shares of a chunk's words that are on a page. A few words, such as a heading that was added, refute nothing.
_CONFIRMED = 0.5
_REFUTED = 0.3
_ENOUGH_WORDS = 6


def rerank_by_page(
    index: PageIndex, query: str, chunks: Iterable[_T], top_n: int | None
) -> tuple[list[tuple[Hit, _T]], list[_T]]:
    """Return the best pages, each with its first chunk, and the chunks that match no page."""
    pages_of = functools.cache(functools.partial(_pages, index))
    matched: dict[str, _T] = {}
    unmatched = []
    for chunk in chunks:
        page = _match(getattr(chunk, "metadata", {}), text_of(chunk), pages_of)
        if page:
            matched.setdefault(page.id, chunk)
        else:
            unmatched.append(chunk)
    return [(hit, matched[hit.page.id]) for hit in index.rerank(query, matched, top_n)], unmatched


def _match(metadata: Mapping[str, Any], text: str, pages_of: Callable[[str], list[Page]]) -> Page | None:
    """Of the pages that the metadata may mean, the one that has the chunk's words."""
    if "#page=" in str(metadata.get("page_id")):  # One of ours.
        path, number = split_page_id(metadata["page_id"])
        return next((page for page in pages_of(path) if page.number == number), None)
    path = _path(metadata)
    pages = pages_of(path) if path else []
    numbers = _numbers(metadata)
    if numbers:
        fitting = [page for number in numbers for page in pages if page.number == number]
        likely = next((page for page in fitting if page.number == numbers[0]), None)
    else:  # LlamaIndex's PDFReader gives the label alone, which two pages may share.
        fitting = [page for page in pages if page.label == str(metadata.get("page_label"))]
        likely = fitting[0] if len(fitting) == 1 else None
    words = _words(text)
    shares = {page: len(words & _words(page.text)) / max(len(words), 1) for page in fitting}
    best = max(shares.values(), default=0.0)
    leaders = [page for page in fitting if shares[page] == best]
    if best >= _CONFIRMED:
        if likely in leaders:
            return likely
        return leaders[0] if len(leaders) == 1 else None
    is_refuted = likely and likely.text and len(words) >= _ENOUGH_WORDS and shares[likely] < _REFUTED
    return None if is_refuted else likely


def _path(metadata: Mapping[str, Any]) -> str:
    origin = _docling(metadata).get("origin") or {}
    names = (metadata.get("file_path"), metadata.get("source"), metadata.get("file_name"), origin.get("filename"))
    return str(next(filter(None, names), ""))


def _numbers(metadata: Mapping[str, Any]) -> list[int]:
    """The likeliest first."""
    places = [place for item in _docling(metadata).get("doc_items") or () for place in item.get("prov") or ()]
    if places:
        return list(dict.fromkeys(filter(None, (_whole(place.get("page_no")) for place in places))))
    page = _whole(metadata.get("page"))
    if page is not None:
        # LangChain's loaders count from 0. PyMuPDF4LLM counts from 1, and passes on its own names for the PDF's fields.
        from_one = "page_count" in metadata or ("encryption" in metadata and "source" not in metadata)
        return [page, page + 1] if from_one else [page + 1, page]
    # LlamaIndex's PyMuPDFReader puts the number in `source`.
    number = _whole(metadata.get("page_number")) or _whole(metadata.get("source"))
    return [number] if number else []


def _docling(metadata: Mapping[str, Any]) -> Mapping[str, Any]:
    """Its LangChain loader nests what its LlamaIndex parser does not."""
    nested = metadata.get("dl_meta")
    if isinstance(nested, Mapping):
        return nested
    return metadata if "doc_items" in metadata else {}


def _words(text: str) -> set[str]:
    return {term for kind in page_terms(text) for term in kind}


def _pages(index: PageIndex, path: str) -> list[Page]:
    """Try the path, then its tails, which an index built with `root=` has as sources."""
    parts = os.path.abspath(path).replace(os.sep, "/").split("/")
    for name in (path, *("/".join(parts[at:]) for at in range(1, len(parts)))):
        try:
            pages = index.pages(name)
        except (NotFoundError, InputError):
            continue
        # A tail that only ends another path names another folder's file.
        if pages and (name == path or pages[0].source == name):
            return pages
    return []


def _whole(value: object) -> int | None:
    return int(float(str(value))) if str(value).removesuffix(".0").isdecimal() else None
