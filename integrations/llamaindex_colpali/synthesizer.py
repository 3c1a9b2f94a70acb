"""Answer from the pages' images.

The stock synthesizers pack images by the model's declared context window, and can split a label from its
image or drop pages.
"""

import asyncio
from collections.abc import AsyncGenerator, Generator, Sequence
from typing import Any, Unpack

from llama_index.core import Settings
from llama_index.core.base.llms.types import TextBlock
from llama_index.core.base.response.schema import RESPONSE_TYPE, AsyncStreamingResponse, StreamingResponse
from llama_index.core.callbacks import CallbackManager
from llama_index.core.llms import LLM, ChatMessage
from llama_index.core.llms.structured_llm import StructuredLLM
from llama_index.core.prompts import BasePromptTemplate
from llama_index.core.response_synthesizers import BaseSynthesizer
from llama_index.core.schema import NodeWithScore, QueryBundle
from llama_index.core.types import RESPONSE_TEXT_TYPE
from PIL import Image
from pydantic import BaseModel

from colpali_rag import InputError, PageIndex, build_prompt
from colpali_rag.adapters import (
    MAX_IMAGES,
    PromptOptions,
    as_context,
    check_prompt_options,
    checked_text,
    json_schema,
    open_image,
    parse,
    schema_note,
    unique_contexts,
)
from colpali_rag.errors import UnknownOptionError
from llamaindex_colpali.citations import Citing
from llamaindex_colpali.modes import ACCUMULATING, Call, ResponseMode, calls_for, checked_mode
from llamaindex_colpali.nodes import to_blocks
from llamaindex_colpali.prompts import Templates

_Calls = Generator[Call, str, Call | str]


def chat_model(llm: LLM | None) -> LLM:
    if llm is None:
        llm = Settings._llm  # The property would make an OpenAI client unasked, and pages would go to it.
    if not isinstance(llm, LLM):
        raise InputError("Pass llm=, or set Settings.llm, to a multimodal chat model such as OpenAILike(...).")
    if llm.metadata.is_chat_model:
        return llm
    if "is_chat_model" in type(llm).model_fields:  # OpenAILike's default, under which it drops images.
        return llm.model_copy(update={"is_chat_model": True})
    raise InputError(f"{type(llm).__name__} is not a chat model, so it cannot be shown pages. Use one that is.")


def system_messages(llm: LLM, *more: str | None) -> list[ChatMessage]:
    """`chat` leaves the model's own `system_prompt` to its caller."""
    prompt = "\n\n".join(filter(None, (llm.system_prompt, *more)))
    return [ChatMessage(role=llm.metadata.system_role, content=prompt)] if prompt else []


def image_of(query: str | QueryBundle) -> Image.Image | None:
    image = getattr(query, "image", None) or getattr(query, "image_path", None)
    return open_image(image) if image else None


def page_message(
    question: str | Image.Image, nodes: Sequence[NodeWithScore | str], options: PromptOptions
) -> ChatMessage:
    return ChatMessage(role="user", blocks=to_blocks(build_prompt(question, map(as_context, nodes), **options)))


class ColPaliSynthesizer(BaseSynthesizer):
    """Answers from the pages' images. A citation [n] in the answer is `source_nodes[n - 1]`.

    The response's `citations` are as `check_citations` gives them. A stream gets them when it ends.

    Args:
        llm: A chat model that takes images. By default `Settings.llm`, if that has been set.
        streaming: Give each answer piece by piece.
        callback_manager: Receives the events. By default, that of `Settings`.
        index: Where the pages come from. Without it, citations have no boxes.
        output_cls: A Pydantic class for the answer to follow. It is then the response's `response`.
        name_pages: Write each [n] as its file and page, for an answer that is joined with others.
        response_mode: "compact" or "simple_summarize" makes one call. "refine" and "accumulate" make one a page,
            and "tree_summarize" and "compact_accumulate" one for each `max_images` pages.
        text_qa_template: Your own prompt. Its `{context_str}` lists the pages, and their images open its last
            user message.
        refine_template: The same for the later calls of "refine", with `{context_msg}` and `{existing_answer}`.
        summary_template: The same for "tree_summarize".
        **options: `max_images`, `max_image_size`, `instructions` and `with_text`, as for `build_prompt`.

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
        llm: LLM | None = None,
        *,
        streaming: bool = False,
        callback_manager: CallbackManager | None = None,
        index: PageIndex | None = None,
        output_cls: type[BaseModel] | None = None,
        name_pages: bool = False,
        response_mode: ResponseMode = "compact",
        text_qa_template: BasePromptTemplate | None = None,
        refine_template: BasePromptTemplate | None = None,
        summary_template: BasePromptTemplate | None = None,
        **options: Unpack[PromptOptions],
    ) -> None:
        check_prompt_options(options)
        self._mode = checked_mode(response_mode)
        self._templates = Templates(options)
        given = {
            "text_qa_template": text_qa_template,
            "refine_template": refine_template,
            "summary_template": summary_template,
        }
        self._update_prompts({name: template for name, template in given.items() if template is not None})

        model = llm or Settings._llm
        if isinstance(model, StructuredLLM):  # It would read braces in the user's text as a template's.
            output_cls = output_cls or model.output_cls
            model = model.llm
        if streaming and (output_cls or name_pages):
            raise InputError("output_cls and name_pages need the whole answer, so they cannot be used with streaming.")
        if self._mode in ACCUMULATING and (streaming or output_cls):
            raise InputError(f"{self._mode} gives several answers, so it cannot be used with streaming or output_cls.")
        if output_cls and name_pages:
            raise InputError("name_pages rewrites a text, so it cannot be used with output_cls.")
        super().__init__(
            llm=chat_model(model), streaming=streaming, callback_manager=callback_manager, output_cls=output_cls
        )
        self._name_pages = name_pages
        self._format: dict[str, Any] = {}
        if output_cls and _speaks_openai(self._llm):
            described = {"name": "answer", "schema": json_schema(output_cls)}
            self._format = {"response_format": {"type": "json_schema", "json_schema": described}}
        self._index = index
        self._pages_a_call = options.get("max_images", MAX_IMAGES) or MAX_IMAGES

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
        response = super().synthesize(query, nodes, additional_source_nodes, pages=nodes, image=image_of(query))
        citing = Citing(nodes, self._index)
        citing.attach(response)
        if isinstance(response, StreamingResponse):
            response.response_gen = citing.stream(response.response_gen)
        else:
            self._finish(response, citing)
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
        response = await super().asynthesize(query, nodes, additional_source_nodes, pages=nodes, image=image_of(query))
        citing = Citing(nodes, self._index)
        citing.attach(response)
        if isinstance(response, AsyncStreamingResponse):
            response.response_gen = citing.astream(response.response_gen)
        else:
            await asyncio.to_thread(self._finish, response, citing)
        return response

    def get_response(
        self,
        query_str: str,
        text_chunks: Sequence[str],
        *,
        pages: Sequence[NodeWithScore] | None = None,
        image: Image.Image | None = None,
        **kwargs: object,
    ) -> RESPONSE_TEXT_TYPE:
        """Ask the model. `synthesize` calls this.

        Args:
            query_str: The question.
            text_chunks: Passages to answer from, if there are no `pages`.
            pages: The nodes that the chunks came from, which are sent in their place.
            image: The picture that the question was asked with, if it was.
            **kwargs: Refused. Give options to the constructor.

        Returns:
            The answer's text, or with `streaming` a generator of its pieces.
        """
        _refuse(*kwargs)
        calls = self._calls(text_chunks if pages is None else pages, image)
        call, is_last = _next_call(calls, None)
        while isinstance(call, Call) and not is_last:
            reply = self._llm.chat(self._messages(query_str, call, image, is_last))
            call, is_last = _next_call(calls, reply.message.content or "")
        if isinstance(call, str):
            return call

        messages = self._messages(query_str, call, image, is_last)
        if self._streaming:
            return (chunk.delta or "" for chunk in self._llm.stream_chat(messages))
        return self._read(self._llm.chat(messages, **self._format).message)

    async def aget_response(
        self,
        query_str: str,
        text_chunks: Sequence[str],
        *,
        pages: Sequence[NodeWithScore] | None = None,
        image: Image.Image | None = None,
        **kwargs: object,
    ) -> RESPONSE_TEXT_TYPE:
        """`get_response`, without blocking the event loop.

        Args:
            query_str: The question.
            text_chunks: Passages to answer from, if there are no `pages`.
            pages: The nodes that the chunks came from, which are sent in their place.
            image: The picture that the question was asked with, if it was.
            **kwargs: Refused. Give options to the constructor.

        Returns:
            The answer's text, or with `streaming` an asynchronous generator of its pieces.
        """
        _refuse(*kwargs)
        calls = self._calls(text_chunks if pages is None else pages, image)
        call, is_last = _next_call(calls, None)
        while isinstance(call, Call) and not is_last:
            reply = await self._llm.achat(await asyncio.to_thread(self._messages, query_str, call, image, is_last))
            call, is_last = _next_call(calls, reply.message.content or "")
        if isinstance(call, str):
            return call

        messages = await asyncio.to_thread(self._messages, query_str, call, image, is_last)
        if not self._streaming:
            return self._read((await self._llm.achat(messages, **self._format)).message)

        async def stream() -> AsyncGenerator[str, None]:
            async for chunk in await self._llm.astream_chat(messages):
                yield chunk.delta or ""

        return stream()

    def _calls(self, nodes: Sequence[NodeWithScore | str], image: Image.Image | None) -> _Calls:
        contexts = [as_context(node) for node in unique_contexts(nodes)]
        return calls_for(self._mode, contexts, max(self._pages_a_call - (image is not None), 1))

    def _messages(self, question: str, call: Call, image: Image.Image | None, is_last: bool) -> list[ChatMessage]:
        messages = self._templates.messages(call, question if image is None else image, self._llm)
        if image is not None and question:
            messages[-1].blocks.append(TextBlock(text=f"It comes with these words: {question}"))
        if self._output_cls and is_last:
            messages[-1].blocks.append(TextBlock(text=schema_note(self._output_cls)))
        return [*system_messages(self._llm), *messages]

    def _read(self, message: ChatMessage) -> RESPONSE_TEXT_TYPE:
        text = message.content or ""
        return parse(text, self._output_cls, [])[0] if self._output_cls else text

    def _finish(self, response: Any, citing: Citing) -> None:
        answer = response.response
        citing.check(checked_text(answer.model_dump(mode="json") if isinstance(answer, BaseModel) else answer))
        if self._name_pages and answer:
            response.response = citing.with_names(answer)

    def _get_prompts(self) -> dict[str, Any]:
        return {name: each for name, each in self._templates.current().items() if name in self._template_names()}

    def _update_prompts(self, prompts: dict[str, Any]) -> None:
        for name, template in prompts.items():
            if name not in self._template_names():
                raise InputError(f"response_mode={self._mode!r} uses no {name}. Give text_qa_template.")
            self._templates.set(name, template)

    def _template_names(self) -> set[str | None]:
        return {"text_qa_template", {"refine": "refine_template", "tree_summarize": "summary_template"}.get(self._mode)}


def _next_call(calls: _Calls, answer: str | None) -> tuple[Call | str, bool]:
    """What follows an answer, and whether that is the end."""
    try:
        return next(calls) if answer is None else calls.send(answer), False
    except StopIteration as end:
        return end.value, True


def _speaks_openai(llm: LLM) -> bool:
    """Other makers' clients refuse `response_format`, and have the schema in the prompt alone."""
    return any(each.__module__.startswith("llama_index.llms.openai.") for each in type(llm).__mro__)


def _refuse(*extra: object) -> None:
    if extra:
        raise UnknownOptionError(f"A question takes no options, but got {list(extra)}. Give them to the constructor.")
