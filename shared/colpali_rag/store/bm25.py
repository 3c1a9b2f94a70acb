"""BM25 term weights for the text layer. Qdrant supplies the IDF when it searches."""

import functools

import qdrant_edge as edge

from colpali_rag.text.tokenize import page_terms, query_terms
from colpali_rag.util.vectors import Sparse

# A date or an amount is several terms, which together must not drown the words of a question.
_FIGURE_WEIGHT = 0.5
_GUESS_WEIGHT = 0.25


@functools.cache
def _model() -> edge.Bm25:
    """It drops English stop words, stems the other terms and hashes them."""
    # Stored weights depend on these settings: changing them changes the index format.
    return edge.Bm25(edge.Bm25Config(k=1.5, b=0.75, avg_len=160, tokenizer=edge.TokenizerType.Whitespace))


def page_words(text: str) -> Sparse:
    # Each kind has its own length, so that a table's numbers do not weaken its headings.
    return _merged([(_model().embed_document(" ".join(kind)), 1.0) for kind in page_terms(text)])


def query_words(text: str) -> Sparse:
    vectors = [_model().embed_query(" ".join(kind)) for kind in query_terms(text)]
    return _merged(list(zip(vectors, (1.0, _FIGURE_WEIGHT, _GUESS_WEIGHT), strict=True)))


def _merged(parts: list[tuple[edge.SparseVector, float]]) -> Sparse:
    """A term that is in several parts keeps its weight in the first."""
    weights: dict[int, float] = {}
    for vector, scale in reversed(parts):
        weights.update(zip(vector.indices, [scale * value for value in vector.values], strict=True))
    indices = sorted(weights)
    return Sparse(indices, [weights[index] for index in indices])
