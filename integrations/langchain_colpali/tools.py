"""Tools for `create_agent`. They return page ids, and `ColPaliMiddleware` shows the pages."""

from collections.abc import Callable
from typing import Any, Literal

from langchain_core.callbacks import CallbackManagerForToolRun
from langchain_core.retrievers import RetrieverLike
from langchain_core.tools import BaseTool, ToolException
from pydantic import BaseModel, ConfigDict, Field

from colpali_rag import InputError, NotFoundError
from colpali_rag.adapters import TOOL_DESCRIPTION, list_sources, page_within, unique_contexts, within
from langchain_colpali.retriever import ColPaliRetriever
from langchain_colpali.searching import search

Result = tuple[str, dict[str, Any]]


class _Search(BaseModel):
    query: str = Field(description="What to look for, as a question or a few words.")
    filter: dict[str, Any] | None = Field(
        default=None,
        description='Only pages with this metadata, such as {"file_name": "a.pdf"} or {"year": {"$gte": 2024}}.',
    )


class _Open(BaseModel):
    file_name: str = Field(description="As a search gave it.")
    page_number: int = Field(ge=1, description="Counted from 1.")


class ColPaliSearchTool(BaseTool):
    """Finds pages. Use it with `ColPaliMiddleware`, or the model learns their names and never sees them.

    Attributes:
        retriever: Does the search, and so holds its options, such as `k`.
        name: What the model calls the tool.
        description: Tells the model when to use it. Say what the documents are about, and which metadata they have.
        args_schema: What the model passes: a `query`, and a `filter` that narrows the retriever's own.
        response_format: Leave it as it is: the middleware reads the page ids from the artifact.
        handle_tool_error: Tell the model of a filter that cannot be used, so that it can try another.

    Raises:
        ValueError: An argument is unknown, or its value cannot be used.
    """

    model_config = ConfigDict(extra="forbid")

    name: str = "search_pages"
    description: str = TOOL_DESCRIPTION
    args_schema: type[BaseModel] = _Search
    response_format: Literal["content", "content_and_artifact"] = "content_and_artifact"
    handle_tool_error: bool | str | Callable[[ToolException], Any] | None = True
    retriever: RetrieverLike

    def _run(
        self, query: str, filter: dict[str, Any] | None = None, run_manager: CallbackManagerForToolRun | None = None
    ) -> Result:
        callbacks = run_manager.get_child() if run_manager else None
        try:
            documents = search(self.retriever, query, {"callbacks": callbacks}, {"scope": filter} if filter else {})
        except InputError as error:
            raise ToolException(str(error)) from None
        found = unique_contexts(documents)
        ids = [document.metadata["page_id"] for document in found if "page_id" in document.metadata]
        return list_sources(found, numbered=False), {"page_ids": ids}


class ColPaliPageTool(BaseTool):
    """Opens one page, such as the next of a table, or one from an earlier turn. Use it with `ColPaliMiddleware`.

    Attributes:
        retriever: Only the pages that its `scope` and `filter` allow can be opened.
        name: What the model calls the tool.
        description: Tells the model when to use it.
        args_schema: What the model passes: a `file_name` and a `page_number`.
        response_format: Leave it as it is: the middleware reads the page ids from the artifact.
        handle_tool_error: Tell the model of a page that is not there.

    Raises:
        ValueError: An argument is unknown, or its value cannot be used.
    """

    model_config = ConfigDict(extra="forbid")

    name: str = "view_page"
    description: str = "Look at one page of a document: the next page of a table, or a page that was found earlier."
    args_schema: type[BaseModel] = _Open
    response_format: Literal["content", "content_and_artifact"] = "content_and_artifact"
    handle_tool_error: bool | str | Callable[[ToolException], Any] | None = True
    retriever: ColPaliRetriever

    def _run(self, file_name: str, page_number: int) -> Result:
        retriever = self.retriever
        try:
            page = page_within(retriever.index, file_name, page_number, within(retriever.scope, retriever.filter))
        except (InputError, NotFoundError) as error:
            raise ToolException(str(error)) from None
        return list_sources([page], numbered=False), {"page_ids": [page.id]}
