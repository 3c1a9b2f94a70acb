"""Routes over the index's documents and pages."""

from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Request, Response
from PIL import Image

from colpali_rag import Document, InputError, PageIndex, Report
from colpali_rag.service.config import ServiceConfig
from colpali_rag.service.events import stream_answer
from colpali_rag.service.schemas import (
    AskRequest,
    FoundPage,
    RepairRequest,
    SearchRequest,
    SearchResponse,
    decode_image,
)
from colpali_rag.util.images import JPEG, to_jpeg

_NO_PASSWORD = RepairRequest()


def index_routes(index: PageIndex, config: ServiceConfig) -> APIRouter:
    router = APIRouter()

    @router.get("/info")
    def info() -> dict[str, Any]:
        return {**index.info(), "can_answer": bool(config.base_url)}

    @router.post("/search")
    def search(body: SearchRequest) -> SearchResponse:
        query: str | Image.Image
        if body.query is not None and body.image is None:
            query = body.query
        elif body.image is not None and body.query is None:
            query = decode_image(body.image)
        else:
            raise InputError("Give either `query` or `image`.")
        hits = index.search(
            query, body.k, where=body.where, mode=body.mode, exact=body.exact, max_per_document=body.max_per_document
        )
        return SearchResponse(hits=[FoundPage.of(hit) for hit in hits])

    @router.post("/ask", response_class=Response, responses={200: {"content": {"text/event-stream": {}}}})
    async def answer(body: AskRequest, request: Request) -> Response:
        """Server-sent events: `pages`, then each `token`, then `done` or `error`."""
        if not config.base_url:
            raise HTTPException(409, "No answer server is set. Start the service with --base-url and --llm.")
        return await stream_answer(index, body, config, request)

    @router.get("/documents")
    def documents() -> list[Document]:
        return index.documents()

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

    @router.get("/pages/image", response_class=Response, responses={200: {"content": {JPEG: {}}}})
    def image(page_id: str, size: Annotated[int | None, Query(ge=16)] = None) -> Response:
        return Response(index.get(page_id).jpeg(size), media_type=JPEG)

    @router.get("/pages/heatmap", response_class=Response, responses={200: {"content": {JPEG: {}}}})
    def heatmap(page_id: str, query: str, word: str | None = None) -> Response:
        return Response(to_jpeg(index.explain(query, page_id).image(word)), media_type=JPEG)

    return router
