"""Answer in one call, with the core's prompt.

The stock synthesizers pack images by the model's declared context window, and can split a label from its
image or drop pages.
"""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from typing import Any, Unpack

from llama_index.core.base.response.schema import RESPONSE_TYPE, AsyncStreamingResponse, StreamingResponse
from llama_index.core.callbacks import CallbackManager
from llama_index.core.llms import LLM, ChatMessage
from llama_index.core.response_synthesizers import BaseSynthesizer
from llama_index.core.schema import NodeWithScore, QueryBundle
from llama_index.core.types import RESPONSE_TEXT_TYPE

from colpali_rag import InputError, PageIndex, build_prompt
from colpali_rag.adapters import PromptOptions, as_context, check_prompt_options, unique_contexts
from colpali_rag.errors import UnknownOptionError
from llamaindex_colpali.citations import Citing
from llamaindex_colpali.nodes import to_blocks


def chat_model(llm: LLM) -> LLM:
    if not isinstance(llm, LLM):
        raise InputError("Pass llm=, a multimodal chat model such as OpenAILike(..., is_chat_model=True).")
    if llm.metadata.is_chat_model:
        return llm
    if "is_chat_model" in type(llm).model_fields:  # OpenAILike's default, under which it drops images.
        return llm.model_copy(update={"is_chat_model": True})
    raise InputError(f"{type(llm).__name__} is not a chat model, so it cannot be shown pages. Use one that is.")


def page_message(question: str, nodes: Sequence[NodeWithScore | str], options: PromptOptions) -> ChatMessage:
    return ChatMessage(role="user", blocks=to_blocks(build_prompt(question, map(as_context, nodes), **options)))


class ColPaliSynthesizer(BaseSynthesizer):
    """Answers from all the pages in one call. A citation [n] in the answer is `source_nodes[n - 1]`.

    The response's `citations` are as `check_citations` gives them. A stream gets them when it ends.

    Args:
        llm: A chat model that takes images.
        streaming: Give each answer piece by piece.
        callback_manager: Receives the events. By default, that of `Settings`.
        index: Where the pages come from. Without it, citations have no boxes.
        **options: `max_images`, `max_image_size` and `instructions`, as `build_prompt` takes them.

    Raises:
        InputError: `llm` is not a chat model, or an option is unknown or cannot be used.

    Example:
        ```python
        from llama_index.llms.openai_like import OpenAILike

        from llamaindex_colpali import ColPaliRetriever, ColPaliSynthesizer

        llm = OpenAILike(model="Qwen/Qwen2.5-VL-7B-Instruct", api_base="http://localhost:8000/v1", api_key="none")
        retriever = ColPaliRetriever.from_files("reports/annual.pdf", "./index")
        question = "Which region led?"
        print(ColPaliSynthesizer(llm, max_images=4).synthesize(question, retriever.retrieve(question)))
        ```
    """

    def __init__(
        self,
        llm: LLM,
        *,
        streaming: bool = False,
        callback_manager: CallbackManager | None = None,
        index: PageIndex | None = None,
        **options: Unpack[PromptOptions],
    ) -> None:
        check_prompt_options(options)
        super().__init__(llm=chat_model(llm), streaming=streaming, callback_manager=callback_manager)
        self._index = index
        self._options = options

    def synthesize(
        self,
        query: str | QueryBundle,
        nodes: list[NodeWithScore],
        additional_source_nodes: Sequence[NodeWithScore] | None = None,
        *args: object,
        **kwargs: object,
    ) -> RESPONSE_TYPE:
        """Answer a question from retrieved nodes.

        Args:
            query: The question.
            nodes: What was retrieved. A repeat is sent once, and a node that is not a page as its text.
            additional_source_nodes: Listed last in `source_nodes`, and not shown to the model.
            *args: Refused.
            **kwargs: Refused. Give options to the constructor.

        Returns:
            The response, which streams if this synthesizer does.
        """
        _refuse(*args, *kwargs)
        nodes = unique_contexts(nodes)
        response = super().synthesize(query, nodes, additional_source_nodes, pages=nodes)
        citing = Citing(nodes, self._index)
        citing.attach(response)
        if isinstance(response, StreamingResponse):
            response.response_gen = citing.stream(response.response_gen)
        else:
            citing.check(str(response))
        return response

    async def asynthesize(
        self,
        query: str | QueryBundle,
        nodes: list[NodeWithScore],
        additional_source_nodes: Sequence[NodeWithScore] | None = None,
        *args: object,
        **kwargs: object,
    ) -> RESPONSE_TYPE:
        """`synthesize`, without blocking the event loop.

        Args:
            query: The question.
            nodes: What was retrieved. A repeat is sent once, and a node that is not a page as its text.
            additional_source_nodes: Listed last in `source_nodes`, and not shown to the model.
            *args: Refused.
            **kwargs: Refused. Give options to the constructor.

        Returns:
            The response, which streams if this synthesizer does.
        """
        _refuse(*args, *kwargs)
        nodes = unique_contexts(nodes)
        response = await super().asynthesize(query, nodes, additional_source_nodes, pages=nodes)
        citing = Citing(nodes, self._index)
        citing.attach(response)
        if isinstance(response, AsyncStreamingResponse):
            response.response_gen = citing.astream(response.response_gen)
        else:
            await citing.acheck(str(response))
        return response

    def get_response(
        self,
        query_str: str,
        text_chunks: Sequence[str],
        *,
        pages: Sequence[NodeWithScore] | None = None,
        **kwargs: object,
    ) -> RESPONSE_TEXT_TYPE:
        """Ask the model. `synthesize` calls this.

        Args:
            query_str: The question.
            text_chunks: Passages to answer from, if there are no `pages`.
            pages: The nodes that the chunks came from, which are sent in their place.
            **kwargs: Refused. Give options to the constructor.

        Returns:
            The answer's text, or with `streaming` a generator of its pieces.
        """
        _refuse(*kwargs)
        contexts = text_chunks if pages is None else pages
        messages = [page_message(query_str, contexts, self._options)]
        if self._streaming:
            return (chunk.delta or "" for chunk in self._llm.stream_chat(messages))
        return self._llm.chat(messages).message.content or ""

    async def aget_response(
        self,
        query_str: str,
        text_chunks: Sequence[str],
        *,
        pages: Sequence[NodeWithScore] | None = None,
        **kwargs: object,
    ) -> RESPONSE_TEXT_TYPE:
        """`get_response`, without blocking the event loop.

        Args:
            query_str: The question.
            text_chunks: Passages to answer from, if there are no `pages`.
            pages: The nodes that the chunks came from, which are sent in their place.
            **kwargs: Refused. Give options to the constructor.

        Returns:
            The answer's text, or with `streaming` an asynchronous generator of its pieces.
        """
        _refuse(*kwargs)
        contexts = text_chunks if pages is None else pages
        messages = [await asyncio.to_thread(page_message, query_str, contexts, self._options)]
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


def _refuse(*extra: object) -> None:
    if extra:
        raise UnknownOptionError(f"A question takes no options, but got {list(extra)}. Give them to the constructor.")
