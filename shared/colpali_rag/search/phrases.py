"""Narrow a search to the pages that print a phrase."""

from colpali_rag.store.pages import Pages
from colpali_rag.store.selection import Selection
from colpali_rag.text.matching import has_phrase


def printing(pages: Pages, phrase: str, selection: Selection) -> Selection:
    """The word index says which pages may, and their text says which do."""
    return selection.only(
        key for key, text in pages.texts_sharing_a_word(phrase, selection) if has_phrase(text, phrase)
    )
