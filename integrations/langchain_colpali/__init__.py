"""LangChain parts that retrieve pages as images, and show them to the model."""

from colpali_rag.errors import needs_extra

with needs_extra("langchain"):
    from langchain_colpali.agent import ColPaliMiddleware
    from langchain_colpali.chains import create_multimodal_documents_chain, create_multimodal_rag_chain
    from langchain_colpali.documents import documents_to_content
    from langchain_colpali.loader import ColPaliLoader
    from langchain_colpali.rerank import ColPaliRerank
    from langchain_colpali.retriever import ColPaliRetriever
    from langchain_colpali.tools import ColPaliPageTool, ColPaliSearchTool
    from langchain_colpali.vectorstore import ColPaliVectorStore

__all__ = [
    "ColPaliLoader",
    "ColPaliMiddleware",
    "ColPaliPageTool",
    "ColPaliRerank",
    "ColPaliRetriever",
    "ColPaliSearchTool",
    "ColPaliVectorStore",
    "create_multimodal_documents_chain",
    "create_multimodal_rag_chain",
    "documents_to_content",
]
