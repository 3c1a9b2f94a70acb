"""BM25 term weights for the text layer. Qdrant supplies the IDF when it searches."""

import functools
import unicodedata

import qdrant_edge as edge

from colpali_rag.store.records import Sparse


@functools.cache
def _model() -> edge.Bm25:
    # Stored weights depend on these settings: changing them changes the index format.
    return edge.Bm25(edge.Bm25Config(k=1.2, b=0.75, avg_len=256, tokenizer=edge.TokenizerType.Multilingual))


def page_words(text: str) -> Sparse:
    vector = _model().embed_document(unicodedata.normalize("NFKC", text))
    return Sparse(vector.indices, vector.values)


def query_words(text: str) -> Sparse:
    vector = _model().embed_query(unicodedata.normalize("NFKC", text))
    return Sparse(vector.indices, vector.values)
