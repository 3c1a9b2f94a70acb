"""A chat engine that shows the model each turn's pages, and remembers only the words."""

import asyncio
from collections.abc import AsyncGenerator, Generator
from typing import Any

from llama_index.core.base.base_retriever import BaseRetriever
from llama_index.core.callbacks import trace_method
from llama_index.core.chat_engine.types import AgentChatResponse, BaseChatEngine, StreamingAgentChatResponse
from llama_index.core.llms import LLM, ChatMessage, ChatResponse
from llama_index.core.memory import BaseMemory, Memory
from llama_index.core.schema import NodeWithScore

from colpali_rag.adapters import standalone_request, unique_contexts
from llamaindex_colpali.synthesizer import chat_model, page_message

History = list[ChatMessage] | None


class ColPaliChatEngine(BaseChatEngine):
    """With `condense`, a follow-up is first rewritten to stand alone, for the search only."""

    def __init__(
        self,
        retriever: BaseRetriever,
        llm: LLM,
        *,
        memory: BaseMemory | None = None,
        system_prompt: str | None = None,
        condense: bool = True,
        **options: Any,
    ) -> None:
        self._retriever, self._llm = retriever, chat_model(llm)
        self._memory = memory or Memory.from_defaults()
        self._system = [ChatMessage(role=llm.metadata.system_role, content=system_prompt)] if system_prompt else []
        self._condense, self._options = condense, options
        self.callback_manager = retriever.callback_manager

    @property
    def chat_history(self) -> list[ChatMessage]:
        return self._memory.get_all()

    def reset(self) -> None:
        self._memory.reset()

    @trace_method("chat")
    def chat(self, message: str, chat_history: History = None) -> AgentChatResponse:
        messages, nodes = self._prepare(message, chat_history)
        text = self._llm.chat(messages).message.content or ""
        self._memory.put_messages(_turn(message, text))
        return AgentChatResponse(text, source_nodes=nodes)

    @trace_method("chat")
    async def achat(self, message: str, chat_history: History = None) -> AgentChatResponse:
        messages, nodes = await self._aprepare(message, chat_history)
        text = (await self._llm.achat(messages)).message.content or ""
        await self._memory.aput_messages(_turn(message, text))
        return AgentChatResponse(text, source_nodes=nodes)

    @trace_method("chat")
    def stream_chat(self, message: str, chat_history: History = None) -> StreamingAgentChatResponse:
        messages, nodes = self._prepare(message, chat_history)

        def stream() -> Generator[ChatResponse, None, None]:
            text = ""
            for chunk in self._llm.stream_chat(messages):
                text += chunk.delta or ""
                yield chunk
            self._memory.put_messages(_turn(message, text))

        return StreamingAgentChatResponse(chat_stream=stream(), source_nodes=nodes, is_writing_to_memory=False)

    @trace_method("chat")
    async def astream_chat(self, message: str, chat_history: History = None) -> StreamingAgentChatResponse:
        messages, nodes = await self._aprepare(message, chat_history)

        async def stream() -> AsyncGenerator[ChatResponse, None]:
            text = ""
            async for chunk in await self._llm.astream_chat(messages):
                text += chunk.delta or ""
                yield chunk
            await self._memory.aput_messages(_turn(message, text))

        return StreamingAgentChatResponse(achat_stream=stream(), source_nodes=nodes, is_writing_to_memory=False)

    def _prepare(self, message: str, given: History) -> tuple[list[ChatMessage], list[NodeWithScore]]:
        if given is not None:
            self._memory.set(given)
        history, query = self._memory.get(input=message), None
        if history and self._condense:
            query = self._llm.chat(_rewrite(history, message)).message.content
        return self._messages(history, message, self._retriever.retrieve(query or message))

    async def _aprepare(self, message: str, given: History) -> tuple[list[ChatMessage], list[NodeWithScore]]:
        if given is not None:
            await self._memory.aset(given)
        history, query = await self._memory.aget(input=message), None
        if history and self._condense:
            query = (await self._llm.achat(_rewrite(history, message))).message.content
        nodes = await self._retriever.aretrieve(query or message)
        return await asyncio.to_thread(self._messages, history, message, nodes)

    def _messages(
        self, history: list[ChatMessage], message: str, nodes: list[NodeWithScore]
    ) -> tuple[list[ChatMessage], list[NodeWithScore]]:
        nodes = unique_contexts(nodes)
        return [*self._system, *history, page_message(message, nodes, self._options)], nodes


def _rewrite(history: list[ChatMessage], message: str) -> list[ChatMessage]:
    return [*history, ChatMessage(role="user", content=standalone_request(message))]


def _turn(question: str, answer: str) -> list[ChatMessage]:
    return [ChatMessage(role="user", content=question), ChatMessage(role="assistant", content=answer)]
