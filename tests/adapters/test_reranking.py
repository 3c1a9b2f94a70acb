"""Which page a chunk of another loader is taken for."""

import pytest
from langchain_core.documents import Document
from llama_index.core.schema import NodeWithScore, TextNode

import langchain_colpali as lc
import llamaindex_colpali as li


def docling(number):
    return {"doc_items": [{"prov": [{"page_no": number}]}], "origin": {"filename": "old.pdf"}}


@pytest.mark.parametrize(
    ("text", "metadata", "number"),
    [
        ("sheet w12", {"source": "old.pdf", "page": 1}, 2),  # LangChain's loaders count from 0.
        ("sheet w12", {"file_path": "old.pdf", "page": 2, "encryption": None}, 2),  # PyMuPDF4LLM counts from 1.
        ("sheet w12", {"source": "old.pdf", "page": 2}, 2),  # Only the text shows how this one counts.
        ("sheet w28", {"source": "old.pdf", "page": 4}, 4),
        ("", {"source": "old.pdf", "page": 2}, 3),
        ("", {"file_path": "old.pdf", "page": 2, "page_count": 4}, 2),
        ("sheet w20", {"source": "old.pdf", "dl_meta": docling(3)}, 3),
        ("sheet w20", docling(3), 3),
        ("seven words from quite another edition of it", {"source": "old.pdf", "page": 1}, None),
    ],
)
def test_a_chunk_gets_its_own_page(library, text, metadata, number):
    (document,) = lc.ColPaliRerank(index=library).compress_documents([Document(text, metadata=metadata)], "12")
    nodes = [NodeWithScore(node=TextNode(text=text, metadata=metadata))]
    (node,) = li.ColPaliRerank(index=library).postprocess_nodes(nodes, query_str="12")
    assert document.metadata.get("page_number") == node.metadata.get("page_number") == number
