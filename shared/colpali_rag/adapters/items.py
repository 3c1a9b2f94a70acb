"""An item is what a framework calls a document or a node: a page, a chunk of one, or a text, under an id of its own."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from colpali_rag.errors import InputError
from colpali_rag.reading.nodes import Node, has_picture, text_of, to_page
from colpali_rag.reading.typesetting import typeset
from colpali_rag.types import Page, Where
from colpali_rag.util.metadata import IMAGE_KEYS, RESERVED_KEYS, Metadata
from colpali_rag.util.names import file_name_of
from colpali_rag.util.strings import shown, storable_text

# A page that lacks this key has its own id, and no other.
IDS_KEY = "colpali_rag_ids"
# The digest of the file that the page was from when it got them. Another edition's ids do not stay.
EDITION_KEY = "colpali_rag_edition"
# The pages that were drawn from a text have this.
TEXT_KEY = "colpali_rag_text"
# A text may have metadata under the keys that name a page. Those are stored with this before them.
_OWN = "colpali_rag_own_"
_TAKEN = (*RESERVED_KEYS, *IMAGE_KEYS)
_MOST_NAME_CHARS = 200


class Item(NamedTuple):
    """The pages that are to be stored under an id."""

    id: str
    pages: list[Page]


def item_of(item_id: str, node: Page | Node) -> Item:
    if not isinstance(item_id, str) or not item_id:
        raise InputError(f"An id is a string that is not empty, not {shown(item_id)}.")
    if has_picture(node):
        return Item(item_id, [to_page(node)])
    return text_item(item_id, text_of(node), node.metadata)


def text_item(item_id: str, text: str, metadata: Mapping[str, Any]) -> Item:
    """Its source ends in its file's name, if it says that, since prompts label a page so."""
    named = metadata.get("file_name") or metadata.get("source")
    name = file_name_of(named)[:_MOST_NAME_CHARS] if isinstance(named, str) else ""
    source = f"text-{hashlib.sha256(storable_text(item_id).encode()).hexdigest()[:24]}/{name or 'text'}"
    return Item(item_id, typeset(source, storable_text(text), {**escaped(metadata), TEXT_KEY: True}))


def escaped(metadata: Mapping[str, Any]) -> Metadata:
    return {_OWN + key if key in _TAKEN else key: value for key, value in metadata.items()}


def ids_of(page: Page) -> list[str]:
    return list(page.metadata.get(IDS_KEY) or [page.id])


def is_text(page: Page) -> bool:
    return TEXT_KEY in page.metadata


def as_given(page: Page) -> Page:
    """With the metadata that it came with."""
    kept = {key: value for key, value in page.metadata.items() if key not in (IDS_KEY, EDITION_KEY, TEXT_KEY)}
    return replace(page, metadata={key.removeprefix(_OWN): value for key, value in kept.items()})


def where_as_given(where: Any) -> Where | None:
    """A filter on the metadata that items came with. What makes no sense is left for the index to refuse."""
    if not isinstance(where, Mapping):
        return where  # type: ignore[no-any-return]

    clauses: list[Where] = []
    for key, test in where.items():
        if key == "score":
            # No page stores one.
            clauses.append({_OWN + key: test})
        elif key in _TAKEN:
            of_texts = {TEXT_KEY: True, _OWN + key: test}
            clauses.append({"$or": [of_texts, {TEXT_KEY: {"$ne": True}, key: test}]})
        elif key in ("$and", "$or") and isinstance(test, list | tuple):
            clauses.append({key: [where_as_given(part) for part in test]})
        else:
            clauses.append({key: where_as_given(test) if key == "$not" else test})
    return {"$and": clauses} if len(clauses) > 1 else next(iter(clauses), {})
