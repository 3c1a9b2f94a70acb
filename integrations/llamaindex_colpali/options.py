"""The keyword arguments that `ColPaliIndex` passes on, for type checkers and for refusing the unknown."""

from typing import TypedDict

from llama_index.core.callbacks import CallbackManager
from llama_index.core.memory import BaseMemory
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.prompts import BasePromptTemplate
from llama_index.core.vector_stores import MetadataFilters
from pydantic import BaseModel

from colpali_rag.adapters import PromptOptions
from colpali_rag.types import Mode, Reranker, Where
from llamaindex_colpali.chat import ChatMode
from llamaindex_colpali.modes import ResponseMode


class RetrieverOptions(TypedDict, total=False):
    similarity_top_k: int
    filters: MetadataFilters | Where | None
    mode: Mode
    max_per_document: int | None
    min_score: float | None
    neighbours: int
    contains: str | None
    reranker: Reranker | str | None
    candidates: int | None
    exact: bool
    scope: MetadataFilters | Where | None
    callback_manager: CallbackManager | None


class EngineOptions(PromptOptions, total=False):
    streaming: bool
    node_postprocessors: list[BaseNodePostprocessor] | None
    output_cls: type[BaseModel] | None
    name_pages: bool
    response_mode: ResponseMode
    text_qa_template: BasePromptTemplate | None
    refine_template: BasePromptTemplate | None
    summary_template: BasePromptTemplate | None


class ChatEngineOptions(PromptOptions, total=False):
    memory: BaseMemory | None
    system_prompt: str | None
    condense: bool
    chat_mode: ChatMode
    verbose: bool


class QueryOptions(RetrieverOptions, EngineOptions, total=False):
    pass


class ChatOptions(RetrieverOptions, ChatEngineOptions, total=False):
    pass
