import hashlib

import fsspec
import pytest
from llama_index.core import SimpleDirectoryReader, SummaryIndex
from llama_index.core.ingestion import IngestionPipeline
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.retrievers import QueryFusionRetriever
from llama_index.core.schema import ImageNode, MetadataMode, NodeWithScore, QueryBundle, TextNode
from llama_index.core.storage.docstore import SimpleDocumentStore
from llama_index.core.vector_stores import FilterOperator, MetadataFilter, MetadataFilters
from PIL import Image

from colpali_rag import InputError, ReadError
from llamaindex_colpali import ColPaliReader, ColPaliRerank, ColPaliRetriever, ColPaliSynthesizer
from tests.support import INPUTS
from tests.support.colours import ColourEncoder, contents, pdf, picture, write
from tests.support.llm import same_picture

SCANS = {"scan-a.png", "scan-b.png"}
OPERATORS = {
    "==": ("year", 2023, {"old.pdf"}),
    "!=": ("year", 2023, {"new.pdf", *SCANS}),
    ">": ("year", 2023, {"new.pdf"}),
    ">=": ("year", 2023, {"old.pdf", "new.pdf"}),
    "<": ("year", 2025, {"old.pdf"}),
    "<=": ("year", 2025, {"old.pdf", "new.pdf"}),
    "in": ("file_name", ["new.pdf", "absent"], {"new.pdf"}),
    "nin": ("year", [2023, 2025], SCANS),
    "any": ("tags", ["x", "z"], {"old.pdf"}),
    "all": ("tags", ["x", "y"], {"old.pdf"}),
    "contains": ("tags", "y", {"old.pdf", "new.pdf"}),
    "is_empty": ("tags", None, SCANS),
}


def files(library, filters):
    return {node.metadata["file_name"] for node in ColPaliRetriever(library, 20, filters=filters).retrieve("4")}


def test_nodes(library):
    found = ColPaliRetriever(library, similarity_top_k=2).retrieve("12")
    assert len(found) == 2 and isinstance(found[0].node, ImageNode) and found[0].score == pytest.approx(1, abs=1e-3)
    assert found[0].metadata == {**library.get("old.pdf#page=2").all_metadata(), "score": found[0].score}
    assert ImageNode.from_json(found[0].node.to_json()).image == found[0].node.image


@pytest.mark.parametrize("operator", FilterOperator)
def test_every_operator_works_or_is_refused(library, operator):
    key, value, expected = OPERATORS.get(operator.value, ("file_name", "old", None))
    filters = MetadataFilters(filters=[MetadataFilter(key=key, value=value, operator=operator)])
    if expected:
        assert files(library, filters) == expected
    else:
        with pytest.raises(InputError, match=f"'{operator.value}' .* not supported"):
            files(library, filters)


def test_nested_conditions_reach_the_model(library, client, llm):
    either = [MetadataFilter(key="year", value=2025), MetadataFilter(key="file_name", value="scan-a.png")]
    assert files(library, MetadataFilters(filters=either, condition="not")) == {"old.pdf", "scan-b.png"}
    first = MetadataFilter(key="page_number", value=1)
    filters = MetadataFilters(filters=[MetadataFilters(filters=either, condition="or"), first])
    ColPaliRetriever(library, filters=filters).as_query_engine(client).query("260")
    llm.assert_saw([library.get("scan-a.png#page=1"), library.get("new.pdf#page=1")])


async def test_an_image_as_the_query(library, client, llm):
    retriever, path = ColPaliRetriever(library, similarity_top_k=1), library.docs / "scan-b.png"
    for found in (retriever.image_to_image_retrieve(picture(268)), await retriever.aimage_to_image_retrieve(path)):
        assert found[0].metadata["file_name"] == "scan-b.png"
    retriever.as_query_engine(client).query(QueryBundle("What is this?", image_path=str(path)))
    (label, page), (_, question) = llm.images()
    assert "scan-b.png" in label and same_picture(page, picture(268)) and same_picture(question, picture(268))


@pytest.mark.parametrize("asynchronous", [False, True])
async def test_reranking_a_text_pipeline(library, client, llm, asynchronous):
    chunks = SimpleDirectoryReader(input_files=[library.docs / "old.pdf"]).load_data()
    text = SummaryIndex([*chunks, *chunks[:1], TextNode(text="From the wiki.")]).as_retriever()
    embedded = len(library.encoder._inner.embedded)
    engine = RetrieverQueryEngine(text, ColPaliSynthesizer(client), [ColPaliRerank(index=library, top_n=2)])
    await engine.aquery("20") if asynchronous else engine.query("20")
    llm.assert_saw([hit.page for hit in library.search("20", 2, where={"file_name": "old.pdf"})])
    assert "[3] Passage:\nFrom the wiki." in llm.text() and len(library.encoder._inner.embedded) == embedded


def test_the_reranker_reads_printed_labels(index):
    index.add(INPUTS / "page_labels.pdf")
    chunks = SimpleDirectoryReader(input_files=[INPUTS / "page_labels.pdf"]).load_data()
    (found,) = ColPaliRerank(index=index).postprocess_nodes([NodeWithScore(node=chunks[2])], query_str="1")
    assert (found.metadata["page_label"], found.metadata["page_number"]) == ("A-7", 3) and found.node.image


@pytest.mark.parametrize("mode", ["reciprocal_rerank", "relative_score", "simple"])
@pytest.mark.parametrize("asynchronous", [False, True])
async def test_fusion_keeps_each_page_once_with_its_image(library, client, llm, mode, asynchronous):
    retrievers = [ColPaliRetriever(library, 9), ColPaliRetriever(library, 9, mode="hybrid")]
    fusion = QueryFusionRetriever(retrievers, client, mode=mode, similarity_top_k=20, num_queries=1, use_async=False)
    engine = RetrieverQueryEngine(fusion, ColPaliSynthesizer(client, max_images=9))
    response = await engine.aquery("w12") if asynchronous else engine.query("w12")
    assert len(response.source_nodes) == 9
    llm.assert_saw([library.get(node.node_id) for node in response.source_nodes])


@pytest.mark.slow
def test_a_directory_readers_output_can_be_indexed(library, index, client, llm):
    nodes = SimpleDirectoryReader(library.docs, required_exts=[".pdf"], file_extractor={".pdf": ColPaliReader()})
    assert str(index.add_pages(nodes.load_data())) == "2 added"
    assert sorted(contents(index).values()) == [[4, 12, 20, 28], [132, 140, 148]]
    ColPaliRetriever(index, 1).as_query_engine(client).query("140")
    llm.assert_saw([index.get("new.pdf#page=2")])


def test_the_reader_on_another_file_system(tmp_path):
    memory = fsspec.filesystem("memory")
    memory.pipe(f"/{tmp_path.name}/a.pdf", pdf(1, 2))
    reader = SimpleDirectoryReader(f"/{tmp_path.name}", fs=memory, file_extractor={".pdf": ColPaliReader()})
    assert [node.text for node in reader.load_data()] == ["sheet w1", "sheet w2"]


def test_from_files(library):
    retriever = ColPaliRetriever.from_files(library.docs / "new.pdf", model=ColourEncoder(), similarity_top_k=1)
    assert [node.metadata["page_number"] for node in retriever.retrieve("148")] == [3]
    with pytest.raises(ReadError, match="empty"):
        ColPaliRetriever.from_files(INPUTS / "empty.pdf", index=retriever.index)


@pytest.mark.filterwarnings("ignore:docstore_strategy")
@pytest.mark.slow
def test_an_ingestion_pipeline_with_a_docstore_loses_no_page(index, encoder, tmp_path):
    pipeline = IngestionPipeline(transformations=[], docstore=SimpleDocumentStore())

    def ingest(*keys, first=None):
        nodes = ColPaliReader(root=tmp_path).load_data(write(tmp_path / "a.pdf", *keys))[:first]
        return index.add_pages(ImageNode.from_json(node.to_json()) for node in pipeline.run(nodes=nodes))

    ingest(4, 12, 20, first=2)
    assert str(ingest(4, 12, 20)) == "1 added" and contents(index) == {"a.pdf": [4, 12, 20]}
    assert str(ingest(4, 28, 20)) == "1 added" and contents(index) == {"a.pdf": [4, 28, 20]}
    assert "Page 3 was removed" in ingest(4, 28).warnings[0].reason
    assert encoder.embedded == [4, 12, 20, 28] and index.get("a.pdf#page=1").metadata == {}


def test_no_model_reads_the_files_digest(library):
    path = library.docs / "new.pdf"
    node = ColPaliReader().load_data(path)[0]
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    assert digest in node.metadata.values()
    assert digest not in node.get_content(MetadataMode.LLM) + node.get_content(MetadataMode.EMBED)


def test_filters_and_images_past_the_limits(library, tmp_path):
    filters = MetadataFilter(key="year", value=2025)
    for _ in range(3000):
        filters = MetadataFilters(filters=[filters])
    with pytest.raises(InputError, match="16 deep"):
        ColPaliRetriever(library, filters=filters)
    with pytest.raises(InputError, match="must be MetadataFilters"):
        ColPaliRetriever(library, filters=[filters])
    Image.new("1", (14_000, 14_000)).save(tmp_path / "huge.png")
    with pytest.raises(InputError, match="150,000,000 pixels"):
        ColPaliRetriever(library).image_to_image_retrieve(tmp_path / "huge.png")
