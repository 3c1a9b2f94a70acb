"""How much of its scope an answer reads, and how the model is told that it sees a sample."""

from collections.abc import Sequence

from colpali_rag.index import PageIndex
from colpali_rag.types import Coverage, Hit, Where
from colpali_rag.util.strings import counted


def coverage_of(index: PageIndex, hits: Sequence[Hit], where: Where | None) -> Coverage:
    in_scope = len(index.documents(where)) if where else int(index.info()["documents"])
    read = len({hit.page.source for hit in hits})
    # A document may have been deleted since the search.
    return Coverage(len(hits), read, max(in_scope, read))


def sample_note(coverage: Coverage, pages_in_scope: int) -> str | None:
    if coverage.pages_read >= pages_in_scope:
        return None
    return (
        f"These pages are a sample that a search picked: {coverage.pages_read:,} of {counted(pages_in_scope, 'page')}, "
        f"from {coverage.documents_read:,} of {counted(coverage.documents_in_scope, 'document')}. If the question "
        "needs them all, as a total, a count or a full list across them does, say that you have seen only a part. "
        "Do not give a result from the sample as if it were the whole."
    )
