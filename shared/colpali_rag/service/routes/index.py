"""Routes over the index's documents: searching, asking and mending."""

from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response

from colpali_rag import Document, PageIndex, Report
from colpali_rag.adapters import one_query, within
from colpali_rag.service.access import CHANGES_WHOLE_INDEX, WHOLE_INDEX, Reader, Writer
from colpali_rag.service.background import BackgroundWork
from colpali_rag.service.config import ServiceConfig, require_answer_server
from colpali_rag.service.downloads import download
from colpali_rag.service.events import stream_answer
from colpali_rag.service.middleware.metrics import observe_steps
from colpali_rag.service.schemas import (
    AskRequest,
    Exact,
    FoundPage,
    RepairRequest,
    SearchRequest,
    SearchResponse,
)
from colpali_rag.types import Where

_NO_PASSWORD = RepairRequest()


def index_routes(index: PageIndex, config: ServiceConfig, background: BackgroundWork) -> APIRouter:
    router = APIRouter()

    @router.get("/info")
    def info(access: Reader) -> dict[str, Any]:
        facts = index.info()
        facts["embedding_error"] = facts["embedding_error"] or background.model_error
        if access.scope is not None:
            facts |= _own_facts(index, access.scope, has_failed=bool(facts["embedding_error"]))
        return {
            **facts,
            "watch_error": background.watch_error,
            # These would tell one tenant of another's files.
            "watch_failed": background.watch_failed() if access.scope is None else [],
            "watch_syncs": background.watch_syncs if access.scope is None and config.watch is not None else None,
            "can_answer": bool(config.base_url),
            "max_upload_mb": config.max_upload_mb,
        }

    @router.post("/search")
    def search(body: SearchRequest, request: Request, access: Reader) -> SearchResponse:
        query, others = one_query(index, access.scope, body.query, body.image, body.like)
        options = body.model_dump(exclude={"query", "image", "like", "where", "rerank"})
        reranker = body.reranker(config, is_text_search=isinstance(query, str))
        hits = index.search(query, where=within(access.where(body.where), others), reranker=reranker, **options)
        observe_steps(request, hits.timings)
        return SearchResponse(hits=[FoundPage.of(hit) for hit in hits], pending=hits.pending, timings=hits.timings)

    @router.post("/ask", response_class=Response, responses={200: {"content": {"text/event-stream": {}}}})
    async def answer(body: AskRequest, request: Request, access: Reader) -> Response:
        """Server-sent events: `pages`, then each `token`, then `done` or `error`.

        `done` has `citations`, `unsupported`, `coverage`, `finish_reason`, `usage`, `parsed`, `warnings`, `timings`
        and `html`. The header `X-Pending-Pages` counts the pages that could match only by text. If there are any,
        so does `done`.
        """
        require_answer_server(config)
        return await stream_answer(index, body.model_copy(update={"where": access.where(body.where)}), config, request)

    @router.get("/documents/pages")
    def page_numbers(source: str, access: Reader, exact: Exact = False) -> list[int]:
        """The numbers of a document's indexed pages, which may have gaps."""
        if access.scope is None:
            return [page.number for page in index.pages(source, exact=exact)]
        source = access.source(index, source, exact=exact)
        return [page.number for page in index.pages(source, exact=True, where=access.scope)]

    @router.get("/documents/original", response_class=Response, responses={200: {"content": {"*/*": {}}}})
    def original(source: str, access: Reader, exact: Exact = False) -> Response:
        """The file as it was added."""
        source, exact = access.resolve(index, source, exact=exact)
        return download(source, index.original(source, exact=exact))

    @router.delete("/documents")
    def delete(source: str, access: Writer, exact: Exact = False, unless_watched: bool = False) -> Document:
        """With `unless_watched`, a document whose file is in the watched folder, and so would return, gets 409."""
        source, exact = access.resolve(index, source, exact=exact, to_change=True)
        if unless_watched and background.is_watched(source):
            raise HTTPException(409, "It is in the watched folder, so it would come back. Remove its file from there.")
        return index.delete(source, exact=exact)

    @router.post("/verify", dependencies=WHOLE_INDEX)
    def verify() -> Report:
        """Check every page. Damaged documents are in `failed`, and the status is 200 either way."""
        return index.verify()

    @router.post("/repair", dependencies=CHANGES_WHOLE_INDEX)
    def repair(body: RepairRequest = _NO_PASSWORD) -> Report:
        """Mended documents are in `added`, and those that could not be mended in `failed`."""
        return index.repair(password=body.password)

    return router


def _own_facts(index: PageIndex, scope: Where, has_failed: bool) -> dict[str, Any]:
    """What `info` counts or names, for a scope. The cause of a failure may name another's document."""
    pending = index.pending(scope)
    return {
        "documents": len(index.documents(scope)),
        "pages": index.count(scope),
        "pending": pending,
        "unfinished": [],
        "embedding_error": "Embedding has stopped. See the service's log." if has_failed and pending else None,
    }
