"""Chains that show the model the retrieved pages."""

from operator import itemgetter
from typing import Any

from langchain_core.language_models import LanguageModelLike
from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage, convert_to_messages
from langchain_core.output_parsers import StrOutputParser
from langchain_core.runnables import Runnable, RunnableBranch, RunnableLambda, RunnablePassthrough

from colpali_rag import InputError
from colpali_rag.adapters import standalone_request, unique_contexts
from langchain_colpali.documents import documents_to_content

Inputs = dict[str, Any]


def create_multimodal_documents_chain(
    llm: LanguageModelLike, *, system_prompt: str | None = None, **options: Any
) -> Runnable[Inputs, str]:
    """From `input`, `context` and optionally `chat_history` to the answer. Fits `create_retrieval_chain`.

    Other options are those of `build_prompt`.
    """
    documents_to_content([], **options)  # A misspelt option fails here, and not at the first question.
    system = [SystemMessage(system_prompt)] if system_prompt else []

    def page_messages(inputs: Inputs) -> list[BaseMessage]:
        content = documents_to_content(inputs["context"], inputs["input"], **options)
        return [*system, *_history(inputs), HumanMessage(content)]

    return (RunnableLambda(page_messages) | llm | StrOutputParser()).with_config(run_name="answer_from_pages")


def create_multimodal_rag_chain(
    retriever: Runnable[Any, Any], llm: LanguageModelLike, *, condense: bool = True, **options: Any
) -> Runnable[Inputs, Inputs]:
    """From `input` and optionally `chat_history` to those, `context` and `answer`.

    A citation [n] is `context[n - 1]`. With `condense`, a follow-up is rewritten to stand alone for the search.
    """

    def rewrite_messages(inputs: Inputs) -> list[BaseMessage]:
        return [*_history(inputs), HumanMessage(standalone_request(inputs["input"]))]

    query: Runnable[Inputs, str] = RunnableBranch(
        (
            lambda inputs: condense and bool(inputs.get("chat_history")),
            RunnableLambda(rewrite_messages) | llm | StrOutputParser(),
        ),
        itemgetter("input"),
    )
    found = RunnablePassthrough.assign(context=query | retriever | unique_contexts)
    answered = found.assign(answer=create_multimodal_documents_chain(llm, **options))
    return (RunnableLambda(_as_inputs) | answered).with_config(run_name="multimodal_rag")


def _as_inputs(given: Inputs | str) -> Inputs:
    inputs = {"input": given} if isinstance(given, str) else given
    if "input" not in inputs:
        raise InputError(f'The chain takes {{"input": question}}, but was given the keys {list(inputs)}.')
    return inputs


def _history(inputs: Inputs) -> list[BaseMessage]:
    return convert_to_messages(inputs.get("chat_history") or [])
