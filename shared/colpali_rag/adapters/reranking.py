"""Match other loaders' chunks to indexed pages, and rank those."""

import functools
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from colpali_rag.errors import InputError, NotFoundError
from colpali_rag.index import PageIndex
from colpali_rag.types import Hit, Page
from colpali_rag.util.names import split_page_id

_T = TypeVar("_T")


def rerank_by_page(
    index: PageIndex, query: str, chunks: Iterable[_T], top_n: int | None
) -> tuple[list[tuple[Hit, _T]], list[_T]]:
    """Return the best pages, each with its first chunk, and the chunks that match no page."""
    pages_of = functools.cache(functools.partial(_pages, index))
    matched: dict[str, _T] = {}
    unmatched = []
    for chunk in chunks:
        if page := _match(getattr(chunk, "metadata", {}), pages_of):
            matched.setdefault(page.id, chunk)
        else:
            unmatched.append(chunk)
    return [(hit, matched[hit.page.id]) for hit in index.rerank(query, matched, top_n)], unmatched


def _match(metadata: Mapping[str, Any], pages_of: Callable[[str], list[Page]]) -> Page | None:
    """The one page that the metadata describes. Two that fit are no match, and not a guess."""
    path = next((metadata[key] for key in ("file_path", "source", "file_name") if metadata.get(key)), None)
    if "#page=" in str(metadata.get("page_id")):
        path, number = split_page_id(metadata["page_id"])
    elif (page := _whole(metadata.get("page"))) is not None:
        number = page + 1  # LangChain's loaders count from 0.
    else:
        # LlamaIndex's PyMuPDFReader puts the number in `source`, and its PDFReader gives the label alone.
        number = _whole(metadata.get("page_number")) or _whole(metadata.get("source")) or 0
    pages = pages_of(str(path)) if path else []
    label = str(metadata.get("page_label"))
    fitting = [page for page in pages if (page.number == number if number else page.label == label)]
    return fitting[0] if len(fitting) == 1 else None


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
