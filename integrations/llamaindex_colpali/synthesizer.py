"""Answer in one call, with the core's prompt.

The stock synthesizers pack images by the model's declared context window, and can split a label from its
image or drop pages.
"""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from typing import Any

from llama_index.core.llms import LLM, ChatMessage
from llama_index.core.response_synthesizers import BaseSynthesizer
from llama_index.core.schema import NodeWithScore

from colpali_rag import InputError, build_prompt
from colpali_rag.adapters import as_context, unique_contexts
from llamaindex_colpali.nodes import to_blocks


def chat_model(llm: LLM) -> LLM:
    if not isinstance(llm, LLM):
        raise InputError("Pass llm=, a multimodal chat model such as OpenAILike(..., is_chat_model=True).")
    if llm.metadata.is_chat_model:
        return llm
    if "is_chat_model" in type(llm).model_fields:  # OpenAILike's default, under which it drops images.
        return llm.model_copy(update={"is_chat_model": True})
    raise InputError(f"{type(llm).__name__} is not a chat model, so it cannot be shown pages. Use one that is.")


def page_message(question: str, nodes: Sequence[NodeWithScore], options: dict[str, Any]) -> ChatMessage:
    return ChatMessage(role="user", blocks=to_blocks(build_prompt(question, map(as_context, nodes), **options)))


class ColPaliSynthesizer(BaseSynthesizer):
    """A citation [n] in the answer is `source_nodes[n - 1]`. Other options are those of `build_prompt`."""

    def __init__(self, llm: LLM, *, streaming: bool = False, callback_manager: Any = None, **options: Any) -> None:
        super().__init__(llm=chat_model(llm), streaming=streaming, callback_manager=callback_manager)
        build_prompt(None, [], **options)  # A misspelt option fails here, and not at the first question.
        self._options = options

    def synthesize(self, query: Any, nodes: list[NodeWithScore], *args: Any, **kwargs: Any) -> Any:
        nodes = unique_contexts(nodes)
        return super().synthesize(query, nodes, *args, pages=nodes, **kwargs)

    async def asynthesize(self, query: Any, nodes: list[NodeWithScore], *args: Any, **kwargs: Any) -> Any:
        nodes = unique_contexts(nodes)
        return await super().asynthesize(query, nodes, *args, pages=nodes, **kwargs)

    def get_response(self, query_str: str, text_chunks: Sequence[str], **kwargs: Any) -> Any:
        messages = [page_message(query_str, kwargs.get("pages", text_chunks), self._options)]
        if self._streaming:
            return (chunk.delta or "" for chunk in self._llm.stream_chat(messages))
        return self._llm.chat(messages).message.content or ""

    async def aget_response(self, query_str: str, text_chunks: Sequence[str], **kwargs: Any) -> Any:
        messages = [await asyncio.to_thread(page_message, query_str, kwargs.get("pages", text_chunks), self._options)]
        if not self._streaming:
            return (await self._llm.achat(messages)).message.content or ""

        async def stream() -> AsyncGenerator[str, None]:
            async for chunk in await self._llm.astream_chat(messages):
                yield chunk.delta or ""

        return stream()

    def _get_prompts(self) -> dict[str, Any]:
        return {}

    def _update_prompts(self, prompts: dict[str, Any]) -> None:
        if prompts:
            raise InputError("This synthesizer has no templates. Pass instructions= to change its prompt.")
