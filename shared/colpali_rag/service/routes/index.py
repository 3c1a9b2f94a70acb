"""Routes over the index's documents: searching, asking and mending."""

from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response
from PIL import Image

from colpali_rag import Document, InputError, PageIndex, Report
from colpali_rag.service.background import BackgroundWork
from colpali_rag.service.config import ServiceConfig
from colpali_rag.service.downloads import download
from colpali_rag.service.events import stream_answer
from colpali_rag.service.schemas import (
    AskRequest,
    FoundPage,
    RepairRequest,
    SearchRequest,
    SearchResponse,
    decode_image,
)

_NO_PASSWORD = RepairRequest()


def index_routes(index: PageIndex, config: ServiceConfig, background: BackgroundWork) -> APIRouter:
    router = APIRouter()

    @router.get("/info")
    def info() -> dict[str, Any]:
        facts = index.info()
        facts["embedding_error"] = facts["embedding_error"] or background.model_error
        return {
            **facts,
            "watch_error": background.watch_error,
            "can_answer": bool(config.base_url),
            "max_upload_mb": config.max_upload_mb,
        }

    @router.post("/search")
    def search(body: SearchRequest) -> SearchResponse:
        query: str | Image.Image
        if body.query is not None and body.image is None:
            query = body.query
        elif body.image is not None and body.query is None:
            query = decode_image(body.image)
        else:
            raise InputError("Give either `query` or `image`.")
        hits = index.search(query, **body.model_dump(exclude={"query", "image"}))
        return SearchResponse(hits=[FoundPage.of(hit) for hit in hits], pending=hits.pending)

    @router.post("/ask", response_class=Response, responses={200: {"content": {"text/event-stream": {}}}})
    async def answer(body: AskRequest, request: Request) -> Response:
        """Server-sent events: `pages`, then each `token`, then `done` or `error`.

        `done` has `citations`, `finish_reason`, `usage`, `parsed`, `warnings`, and the answer as `html`.
        The header `X-Pending-Pages` counts the pages that could match only by text. If there are any, so does `done`.
        """
        if not config.base_url:
            raise HTTPException(409, "No answer server is set. Start the service with --base-url and --llm.")
        return await stream_answer(index, body, config, request)

    @router.get("/documents/pages")
    def page_numbers(source: str) -> list[int]:
        """The numbers of a document's indexed pages, which may have gaps."""
        return [page.number for page in index.pages(source)]

    @router.get("/documents/original", response_class=Response, responses={200: {"content": {"*/*": {}}}})
    def original(source: str) -> Response:
        """The file as it was added."""
        return download(source, index.original(source))

    @router.delete("/documents")
    def delete(source: str) -> Document:
        return index.delete(source)

    @router.post("/verify")
    def verify() -> Report:
        """Check every page. Damaged documents are in `failed`, and the status is 200 either way."""
        return index.verify()

    @router.post("/repair")
    def repair(body: RepairRequest = _NO_PASSWORD) -> Report:
        """Mended documents are in `added`, and those that could not be mended in `failed`."""
        return index.repair(password=body.password)

    return router
