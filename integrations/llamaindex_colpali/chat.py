"""A chat engine that shows the model each turn's pages, and remembers only the words."""

import asyncio
from collections.abc import AsyncGenerator, Generator
from typing import Literal, Unpack, get_args

from llama_index.core.base.base_retriever import BaseRetriever
from llama_index.core.callbacks import trace_method
from llama_index.core.chat_engine.types import AgentChatResponse, BaseChatEngine, StreamingAgentChatResponse
from llama_index.core.llms import LLM, ChatMessage, ChatResponse
from llama_index.core.memory import BaseMemory, Memory
from llama_index.core.schema import NodeWithScore

from colpali_rag import InputError, PageIndex
from colpali_rag.adapters import PromptOptions, check_prompt_options, standalone_request, unique_contexts
from llamaindex_colpali.citations import Citing
from llamaindex_colpali.synthesizer import chat_model, page_message, system_messages

ChatMode = Literal["best", "condense_plus_context", "context", "condense_question"]
History = list[ChatMessage] | None


class ColPaliChatEngine(BaseChatEngine):
    """Shows the model each turn's pages, and remembers only the words. `as_chat_engine` makes one.

    A response's `citations` are as `check_citations` gives them. A stream gets them when it ends.

    Args:
        retriever: Finds each turn's pages. Nodes that are not pages are sent as their text.
        llm: A chat model that takes images. By default `Settings.llm`, if that has been set.
        memory: Keeps the conversation's words. By default, a new `Memory`.
        system_prompt: Sent as a system message, after the model's own and before the history.
        condense: Have `llm` rewrite a follow-up to stand alone, for the search only.
        chat_mode: "best" and "condense_plus_context" do that, and show the model the conversation.
            "context" rewrites nothing, and "condense_question" shows it only the rewritten question.
        verbose: Print each rewritten question.
        **options: `max_images`, `max_image_size`, `instructions` and `with_text`, as for `build_prompt`.

    Raises:
        InputError: `llm` is not a chat model, or an option is unknown or cannot be used.
    """

    def __init__(
        self,
        retriever: BaseRetriever,
        llm: LLM | None = None,
        *,
        memory: BaseMemory | None = None,
        system_prompt: str | None = None,
        condense: bool = True,
        chat_mode: ChatMode = "best",
        verbose: bool = False,
        **options: Unpack[PromptOptions],
    ) -> None:
        check_prompt_options(options)
        self._retriever = retriever
        index = getattr(retriever, "index", None)
        self._index = index if isinstance(index, PageIndex) else None
        self._llm = chat_model(llm)
        self._memory = memory or Memory.from_defaults()
        self._system = system_messages(self._llm, system_prompt)
        self._mode = _checked_mode(chat_mode, condense)
        self._condense = condense and self._mode != "context"
        self._verbose = verbose
        self._options = options
        self.callback_manager = retriever.callback_manager

    @property
    def chat_history(self) -> list[ChatMessage]:
        """The conversation so far, without its pages."""
        return self._memory.get_all()

    def reset(self) -> None:
        """Forget the conversation."""
        self._memory.reset()

    @trace_method("chat")
    def chat(self, message: str, chat_history: History = None) -> AgentChatResponse:
        """Search, answer, and remember the turn.

        Args:
            message: The user's next message.
            chat_history: Replaces the conversation so far. `None` carries on from the memory.

        Returns:
            The answer. A citation [n] in it is `source_nodes[n - 1]`.
        """
        messages, nodes = self._prepare(message, chat_history)
        text = self._llm.chat(messages).message.content or ""
        self._memory.put_messages(_turn(message, text))
        citing = Citing(nodes, self._index)
        citing.check(text)
        return citing.attach(AgentChatResponse(text, source_nodes=nodes))

    @trace_method("chat")
    async def achat(self, message: str, chat_history: History = None) -> AgentChatResponse:
        """`chat`, without blocking the event loop.

        Args:
            message: The user's next message.
            chat_history: Replaces the conversation so far. `None` carries on from the memory.

        Returns:
            The answer. A citation [n] in it is `source_nodes[n - 1]`.
        """
        messages, nodes = await self._aprepare(message, chat_history)
        text = (await self._llm.achat(messages)).message.content or ""
        await self._memory.aput_messages(_turn(message, text))
        citing = Citing(nodes, self._index)
        await citing.acheck(text)
        return citing.attach(AgentChatResponse(text, source_nodes=nodes))

    @trace_method("chat")
    def stream_chat(self, message: str, chat_history: History = None) -> StreamingAgentChatResponse:
        """`chat`, piece by piece. The turn is remembered once the answer has been read to its end.

        Args:
            message: The user's next message.
            chat_history: Replaces the conversation so far. `None` carries on from the memory.

        Returns:
            A response whose `response_gen` gives the pieces.
        """
        messages, nodes = self._prepare(message, chat_history)
        citing = Citing(nodes, self._index)

        def stream() -> Generator[ChatResponse, None, None]:
            text = ""
            for chunk in self._llm.stream_chat(messages):
                text += chunk.delta or ""
                yield chunk
            self._memory.put_messages(_turn(message, text))
            citing.check(text)

        response = StreamingAgentChatResponse(chat_stream=stream(), source_nodes=nodes, is_writing_to_memory=False)
        return citing.attach(response)

    @trace_method("chat")
    async def astream_chat(self, message: str, chat_history: History = None) -> StreamingAgentChatResponse:
        """`stream_chat`, without blocking the event loop.

        Args:
            message: The user's next message.
            chat_history: Replaces the conversation so far. `None` carries on from the memory.

        Returns:
            A response whose `async_response_gen()` gives the pieces.
        """
        messages, nodes = await self._aprepare(message, chat_history)
        citing = Citing(nodes, self._index)

        async def stream() -> AsyncGenerator[ChatResponse, None]:
            text = ""
            async for chunk in await self._llm.astream_chat(messages):
                text += chunk.delta or ""
                yield chunk
            await self._memory.aput_messages(_turn(message, text))
            await citing.acheck(text)

        response = StreamingAgentChatResponse(achat_stream=stream(), source_nodes=nodes, is_writing_to_memory=False)
        return citing.attach(response)

    def _prepare(self, message: str, given: History) -> tuple[list[ChatMessage], list[NodeWithScore]]:
        if given is not None:
            self._memory.set(given)
        history = self._memory.get(input=message)
        query = None
        if history and self._condense:
            query = self._llm.chat(_rewrite(history, message)).message.content
        return self._messages(history, message, query, self._retriever.retrieve(query or message))

    async def _aprepare(self, message: str, given: History) -> tuple[list[ChatMessage], list[NodeWithScore]]:
        if given is not None:
            await self._memory.aset(given)
        history = await self._memory.aget(input=message)
        query = None
        if history and self._condense:
            query = (await self._llm.achat(_rewrite(history, message))).message.content
        nodes = await self._retriever.aretrieve(query or message)
        return await asyncio.to_thread(self._messages, history, message, query, nodes)

    def _messages(
        self, history: list[ChatMessage], message: str, rewritten: str | None, nodes: list[NodeWithScore]
    ) -> tuple[list[ChatMessage], list[NodeWithScore]]:
        if self._verbose:
            print(f"Querying with: {rewritten or message}")
        if self._mode == "condense_question":
            history, message = [], rewritten or message
        nodes = unique_contexts(nodes)
        return [*self._system, *history, page_message(message, nodes, self._options)], nodes


def _checked_mode(mode: object, condense: bool) -> str:
    name = str(getattr(mode, "value", mode))
    if name not in get_args(ChatMode):
        raise InputError(
            f"chat_mode is one of {', '.join(get_args(ChatMode))}, not {name!r}. For a chat with no pages use "
            "SimpleChatEngine, and for an agent, FunctionAgent with as_retriever().as_tool()."
        )
    if name.startswith("condense") and not condense:
        raise InputError(f"chat_mode={name!r} rewrites each follow-up, and condense=False forbids that. Omit one.")
    return name


def _rewrite(history: list[ChatMessage], message: str) -> list[ChatMessage]:
    return [*history, ChatMessage(role="user", content=standalone_request(message))]


def _turn(question: str, answer: str) -> list[ChatMessage]:
    return [ChatMessage(role="user", content=question), ChatMessage(role="assistant", content=answer)]
