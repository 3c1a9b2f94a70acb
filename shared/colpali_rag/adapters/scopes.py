"""A scope is a filter that can only be narrowed."""

import copy
from collections.abc import Mapping

from colpali_rag.errors import InputError, NotFoundError
from colpali_rag.index import PageIndex
from colpali_rag.types import Page, Where
from colpali_rag.util.names import split_page_id
from colpali_rag.util.strings import shown


def fixed_scope(scope: Where | None) -> Where | None:
    """A copy, so that the caller's dictionary can be used again."""
    if scope is not None and not (isinstance(scope, Mapping) and scope):
        raise InputError(f"scope must be a filter such as {{'tenant': 'acme'}}, not {shown(scope)}. Omit it for none.")
    return copy.deepcopy(scope)


def within(*filters: Where | None) -> Where | None:
    """The pages that pass them all."""
    given = [each for each in filters if each is not None and each != {}]
    return {"$and": given} if len(given) > 1 else next(iter(given), None)


def page_within(index: PageIndex, name: str, number: int, scope: Where | None) -> Page:
    """By source or file name. A page outside the scope is no different from one that does not exist."""
    named = {"$or": [{"source": name}, {"file_name": name}], "page_number": number}
    sources = [document.source for document in index.documents(within(scope, named))]
    if name not in sources and len(sources) > 1:
        raise InputError(f"{shown(name)} is ambiguous. Give one of: {', '.join(sources[:10])}")
    if not sources:
        raise NotFoundError(f"There is no page {number} of {shown(name)}.")

    # A document that has just gone must not leave its name to a namesake outside the scope.
    source = name if name in sources else sources[0]
    page = index.get(f"{source}#page={number}")
    if page.source != source or not index.count(within(scope, {"page_id": page.id})):
        raise NotFoundError(f"There is no page {number} of {shown(name)}.")
    return page


def page_of_id(index: PageIndex, page_id: str, scope: Where | None) -> Page:
    return index.get(page_id) if scope is None else page_within(index, *split_page_id(page_id), scope)
