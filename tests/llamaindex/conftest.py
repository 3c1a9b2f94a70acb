import pytest
from llama_index.llms.openai_like import OpenAILike


@pytest.fixture
def client(llm):
    """The real client, with its default window of 3,900 tokens: less than two images."""
    return OpenAILike(model="vlm", api_base=llm.url, api_key="none", is_chat_model=True, is_function_calling_model=True)
