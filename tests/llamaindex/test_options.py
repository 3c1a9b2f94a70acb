"""An option is honoured, or refused where it is given."""

import pytest

from colpali_rag import InputError
from colpali_rag.errors import UnknownOptionError
from llamaindex_colpali import ColPaliReader, ColPaliRetriever, ColPaliSynthesizer


@pytest.mark.slow
@pytest.mark.parametrize("method", ["as_chat_engine", "as_query_engine", "as_tool"])
@pytest.mark.parametrize(
    ("option", "error"),
    [({"max_image": 1}, UnknownOptionError), ({"max_images": -1}, InputError), ({"instructions": 1}, InputError)],
)
def test_prompt_options(index, client, method, option, error):
    (name,) = option
    with pytest.raises(error, match=name):
        getattr(ColPaliRetriever(index), method)(client, **option)


def test_reader_options():
    with pytest.raises(UnknownOptionError, match="pasword"):
        ColPaliReader(pasword="x")
    with pytest.raises(InputError, match="limits"):
        ColPaliReader(limits={"max_pages": 1})


async def test_the_synthesizer_takes_no_options_with_a_question(client, llm):
    synthesizer = ColPaliSynthesizer(client)
    with pytest.raises(UnknownOptionError, match="max_images"):
        synthesizer.synthesize("q", [], max_images=1)
    with pytest.raises(UnknownOptionError, match="max_images"):
        await synthesizer.aget_response("q", ["a passage"], max_images=1)
    assert not llm.requests
