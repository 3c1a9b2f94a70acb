"""Chains that show the model the retrieved pages."""

from collections.abc import AsyncIterator, Iterator
from operator import itemgetter
from typing import Any, Unpack

from langchain_core.documents import Document
from langchain_core.language_models import LanguageModelLike
from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage, convert_to_messages
from langchain_core.output_parsers import StrOutputParser
from langchain_core.retrievers import RetrieverLike
from langchain_core.runnables import (
    Runnable,
    RunnableBinding,
    RunnableBranch,
    RunnableConfig,
    RunnableGenerator,
    RunnableLambda,
    RunnableParallel,
    RunnablePassthrough,
    RunnableSequence,
)
from PIL import Image
from pydantic import BaseModel

from colpali_rag import InputError
from colpali_rag.adapters import (
    NOTHING_RELEVANT,
    PromptOptions,
    check_prompt_options,
    checked_text,
    cite,
    standalone_request,
    unique_contexts,
)
from langchain_colpali.documents import documents_to_content
from langchain_colpali.prompts import Template, check_template, filled
from langchain_colpali.retriever import filters_of
from langchain_colpali.searching import asearch, index_of, search

Inputs = dict[str, Any]


def create_multimodal_documents_chain(
    llm: LanguageModelLike,
    prompt: Template | None = None,
    *,
    system_prompt: str | None = None,
    **options: Unpack[PromptOptions],
) -> Runnable[Inputs, Any]:
    """Make a chain that answers from pages already found. It fits the stock `create_retrieval_chain`.

    Args:
        llm: A chat model that takes images.
        prompt: Your own template. Its `{context}` lists the pages, and their images open its last user message.
        system_prompt: Sent as a system message, before any history.
        **options: `max_images`, `max_image_size`, `instructions` and `with_text`, as for `build_prompt`.

    Returns:
        A chain from `input`, `context` and optionally `chat_history` to the answer: its text, or what a model
        with structured output gives. With no pages the model is not asked, and the answer is a text that says so.

    Raises:
        InputError: An option is unknown, or its value cannot be used.

    Example:
        ```python
        from langchain_openai import ChatOpenAI

        from langchain_colpali import ColPaliLoader, create_multimodal_documents_chain

        llm = ChatOpenAI(model="Qwen/Qwen2.5-VL-7B-Instruct", base_url="http://localhost:8000/v1", api_key="none")
        pages = ColPaliLoader("reports/annual.pdf").load()
        print(create_multimodal_documents_chain(llm).invoke({"input": "What is the title?", "context": pages[:1]}))
        ```
    """
    check_prompt_options(options)
    if prompt is not None:
        check_template(prompt)
    system = [SystemMessage(system_prompt)] if system_prompt else []

    def page_messages(inputs: Inputs) -> list[BaseMessage]:
        if prompt is not None:
            return [*system, *filled(prompt, inputs, options)]
        content = documents_to_content(inputs["context"], inputs["input"], **options)
        return [*system, *_history(inputs), HumanMessage(content)]

    answer: Runnable[Inputs, Any] = RunnableBranch(
        (lambda inputs: not inputs["context"], lambda _: NOTHING_RELEVANT),
        RunnableLambda(page_messages) | llm | RunnableGenerator(_outputs, _aoutputs),
    )
    return answer.with_config(run_name="answer_from_pages")


def create_multimodal_rag_chain(
    retriever: RetrieverLike,
    llm: LanguageModelLike,
    *,
    prompt: Template | None = None,
    condense: bool = True,
    system_prompt: str | None = None,
    **options: Unpack[PromptOptions],
) -> Runnable[Inputs, Inputs]:
    """Make a chain that searches, then answers from the pages' images.

    Args:
        retriever: Finds the pages. Documents that are not pages are sent as their text.
        llm: A chat model that takes images.
        prompt: Your own template, as for `create_multimodal_documents_chain`. The chain's input fills its variables.
        condense: Have `llm` rewrite a follow-up to stand alone, for the search only.
        system_prompt: Sent as a system message, before any history.
        **options: `max_images`, `max_image_size`, `instructions` and `with_text`, as for `build_prompt`.

    Returns:
        A chain from a question, or `input` and optionally `chat_history` and `filter`, to those with `context`,
        `answer` and `citations`. A citation [n] is `context[n - 1]`, and is checked as by `check_citations`.

    Raises:
        InputError: An option is unknown, or its value cannot be used.

    Example:
        ```python
        from langchain_openai import ChatOpenAI

        from langchain_colpali import ColPaliRetriever, create_multimodal_rag_chain

        llm = ChatOpenAI(model="Qwen/Qwen2.5-VL-7B-Instruct", base_url="http://localhost:8000/v1", api_key="none")
        retriever = ColPaliRetriever.from_files("reports/annual.pdf", "./index", k=3)
        print(create_multimodal_rag_chain(retriever, llm).invoke({"input": "Which region led?"})["answer"])
        ```
    """

    def rewrite_messages(inputs: Inputs) -> list[BaseMessage]:
        return [*_history(inputs), HumanMessage(standalone_request(inputs["input"]))]

    query: Runnable[Inputs, str] = RunnableBranch(
        (
            lambda inputs: condense and bool(inputs.get("chat_history")) and isinstance(inputs["input"], str),
            RunnableLambda(rewrite_messages) | _unstructured(llm) | StrOutputParser(),
        ),
        itemgetter("input"),
    )

    def retrieve(inputs: Inputs, config: RunnableConfig) -> list[Document]:
        return unique_contexts(search(retriever, query.invoke(inputs, config), config, filters_of(inputs)))

    async def aretrieve(inputs: Inputs, config: RunnableConfig) -> list[Document]:
        return unique_contexts(
            await asearch(retriever, await query.ainvoke(inputs, config), config, filters_of(inputs))
        )

    found = RunnablePassthrough.assign(context=RunnableLambda(retrieve, aretrieve))
    answered = found.assign(
        answer=create_multimodal_documents_chain(llm, prompt, system_prompt=system_prompt, **options)
    )
    index = index_of(retriever)
    checked = answered.assign(citations=lambda inputs: cite(_words_of(inputs["answer"]), inputs["context"], index))
    return (RunnableLambda(_as_inputs) | checked).with_config(run_name="multimodal_rag")


def _outputs(outputs: Iterator[Any]) -> Iterator[Any]:
    yield from map(_output, outputs)


async def _aoutputs(outputs: AsyncIterator[Any]) -> AsyncIterator[Any]:
    async for output in outputs:
        yield _output(output)


def _output(output: object) -> object:
    return str(output.text) if isinstance(output, BaseMessage) else output


def _words_of(answer: object) -> str:
    if isinstance(answer, dict) and "parsing_error" in answer:  # From include_raw=True.
        answer = answer.get("parsed")
    return checked_text(answer.model_dump(mode="json") if isinstance(answer, BaseModel) else answer)


def _unstructured(llm: Any) -> Any:
    """The model inside what `with_structured_output` made, since a search needs a sentence."""
    first = llm.first if isinstance(llm, RunnableSequence) else None
    if isinstance(first, RunnableParallel):
        first = first.steps__.get("raw")
    if isinstance(first, RunnableBinding) and "ls_structured_output_format" in first.kwargs:
        return first.bound
    return llm


def _as_inputs(given: Inputs | str | Image.Image) -> Inputs:
    inputs = {"input": given} if isinstance(given, str | Image.Image) else given
    if "input" not in inputs:
        raise InputError(f'The chain takes {{"input": question}}, but was given the keys {list(inputs)}.')
    return inputs


def _history(inputs: Inputs) -> list[BaseMessage]:
    return convert_to_messages(inputs.get("chat_history") or [])
