import pytest
from llama_index.core import SimpleDirectoryReader

from colpali_rag import InputError
from llamaindex_colpali import ColPaliIndex, ColPaliReader
from tests.support.colours import contents, key_of, write
from tests.support.llm import ANSWER


def load(folder):
    return SimpleDirectoryReader(folder, file_extractor={".pdf": ColPaliReader()}).load_data()


@pytest.mark.slow
async def test_the_life_cycle(index, encoder, client, llm, tmp_path):
    docs = tmp_path / "docs"
    first, second = write(docs / "a.pdf", 4, 12), write(docs / "b.pdf", 20)
    ours = ColPaliIndex.from_documents(load(docs), index=index)
    assert ours.refresh_ref_docs(load(docs)) == [False] * 3 and sorted(encoder.embedded) == [4, 12, 20]

    write(second, 28)
    assert await ours.arefresh_ref_docs(load(docs)) == [False, False, True]
    assert ours.refresh_ref_docs(load(docs)) == [False] * 3 and encoder.embedded[3:] == [28]

    third = write(tmp_path / "c.pdf", 132, 140)
    for page in ColPaliReader().load_data(third):
        ours.insert(page)
    ours.delete_ref_doc(str(first))
    assert contents(index) == {str(third): [132, 140], str(second): [28]}

    assert str(ours.as_query_engine(client, similarity_top_k=1).query("140")) == ANSWER
    assert [key_of(picture) for _, picture in llm.images()] == [140]
    ours.as_chat_engine(client, scope={"file_name": "b.pdf"}).chat("140")
    assert [key_of(picture) for _, picture in llm.images()] == [28]


def test_what_is_not_an_option_is_refused(index, client):
    with pytest.raises((InputError, TypeError), match="top_k"):
        ColPaliIndex(index).as_query_engine(client, top_k=3)
