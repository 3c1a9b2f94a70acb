import pytest
from langchain_openai import ChatOpenAI


@pytest.fixture
def client(llm):
    return ChatOpenAI(model="vlm", base_url=llm.url, api_key="none")
