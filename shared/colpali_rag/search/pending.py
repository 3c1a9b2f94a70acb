"""Rank pending pages, which have only their text, among embedded ones."""

from dataclasses import replace

from colpali_rag.store.models import RetrievedPage
from colpali_rag.text.cleanup import lacks_text

_SCAN_EVERY = 3


def merge(embedded: list[RetrievedPage], by_text: list[RetrievedPage]) -> list[RetrievedPage]:
    """A pending page keeps the place that its text earns among all pages. The embedded fill the rest, in their order.

    So neither kind gains by being the larger part of the index.
    """
    taken = {found.key for found in embedded}  # A page may have been embedded between the two rankings.
    waiting = list(embedded)
    merged: list[RetrievedPage] = []
    for found in by_text:
        # A scan earns no place by its text, so the best one left gets every third.
        if len(merged) % _SCAN_EVERY == 1 and waiting and lacks_text(waiting[0].page.text):
            merged.append(waiting.pop(0))
        if found.is_pending and found.key not in taken:
            taken.add(found.key)
            merged.append(found)
        elif waiting and not found.is_pending:
            merged.append(waiting.pop(0))
    return _on_one_scale([*merged, *waiting], embedded)


def _on_one_scale(merged: list[RetrievedPage], embedded: list[RetrievedPage]) -> list[RetrievedPage]:
    """A pending page takes the score of the next embedded one, so that scores still fall with rank."""
    if not embedded:
        return [replace(found, score=found.score / (1 + found.score)) for found in merged]
    scaled = []
    score = embedded[-1].score
    for found in reversed(merged):
        score = score if found.is_pending else found.score
        scaled.append(replace(found, score=score))
    return scaled[::-1]
