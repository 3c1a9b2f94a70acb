"""LlamaIndex parts that retrieve pages as images, and show them to the model."""

from colpali_rag.errors import needs_extra

with needs_extra("llamaindex"):
    from llamaindex_colpali.chat import ColPaliChatEngine
    from llamaindex_colpali.index import ColPaliIndex
    from llamaindex_colpali.reader import ColPaliReader
    from llamaindex_colpali.rerank import ColPaliRerank
    from llamaindex_colpali.retriever import ColPaliRetriever
    from llamaindex_colpali.synthesizer import ColPaliSynthesizer

__all__ = [
    "ColPaliChatEngine",
    "ColPaliIndex",
    "ColPaliReader",
    "ColPaliRerank",
    "ColPaliRetriever",
    "ColPaliSynthesizer",
]
