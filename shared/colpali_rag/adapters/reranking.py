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
        page = _match(getattr(chunk, "metadata", {}), pages_of)
        if page:
            matched.setdefault(page.id, chunk)
        else:
            unmatched.append(chunk)
    return [(hit, matched[hit.page.id]) for hit in index.rerank(query, matched, top_n)], unmatched


def _match(metadata: Mapping[str, Any], pages_of: Callable[[str], list[Page]]) -> Page | None:
    """The one page that the metadata describes. Two that fit are no match, and not a guess."""
    path, number = _path_and_number(metadata)
    if not path:
        return None
    if number:
        fitting = [page for page in pages_of(path) if page.number == number]
    else:  # LlamaIndex's PDFReader gives the label alone.
        fitting = [page for page in pages_of(path) if page.label == str(metadata.get("page_label"))]
    return fitting[0] if len(fitting) == 1 else None


def _path_and_number(metadata: Mapping[str, Any]) -> tuple[str, int | None]:
    if "#page=" in str(metadata.get("page_id")):
        return split_page_id(metadata["page_id"])
    path = str(metadata.get("file_path") or metadata.get("source") or metadata.get("file_name") or "")
    from_zero = _whole(metadata.get("page"))  # As LangChain's loaders count.
    if from_zero is not None:
        return path, from_zero + 1
    # LlamaIndex's PyMuPDFReader puts the number in `source`.
    return path, _whole(metadata.get("page_number")) or _whole(metadata.get("source"))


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
