"""Routes over the index's documents and pages."""

import json
import re
from typing import Annotated, Any

from fastapi import APIRouter, Form, HTTPException, Query, Response, UploadFile
from PIL import Image

from colpali_rag import Document, InputError, PageIndex
from colpali_rag.service.body_limit import MB
from colpali_rag.service.config import ServiceConfig
from colpali_rag.service.events import stream_answer
from colpali_rag.service.jobs import Job, Jobs
from colpali_rag.service.schemas import AskRequest, FoundPage, SearchRequest, SearchResponse, decode_image
from colpali_rag.util.images import JPEG, to_jpeg
from colpali_rag.util.metadata import check_metadata


def index_routes(index: PageIndex, jobs: Jobs, config: ServiceConfig) -> APIRouter:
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
    def answer(body: AskRequest) -> Response:
        """Server-sent events: `pages`, then each `token`, then `done` or `error`."""
        if not config.base_url:
            raise HTTPException(409, "No answer server is set. Start the service with --base-url and --llm.")
        return stream_answer(index, body, config)

    @router.get("/documents")
    def documents() -> list[Document]:
        return index.documents()

    @router.post("/documents", status_code=202, max_body_size=config.max_upload_mb * MB)
    def upload(
        files: list[UploadFile],
        metadata: Annotated[str | None, Form(description="A JSON object.")] = None,
        password: Annotated[str | None, Form()] = None,
    ) -> Job:
        """Each file's name becomes its source, and replaces an earlier upload of that name."""
        try:
            parsed = check_metadata(json.loads(metadata)) if metadata else None
        except (json.JSONDecodeError, RecursionError):
            raise InputError("metadata must be a JSON object.") from None
        named = [(re.split(r"[/\\]", file.filename or "")[-1].strip(), file.file) for file in files]
        if not all(name for name, _ in named):
            raise InputError("Each uploaded file needs a name.")
        return jobs.submit(named, metadata=parsed, password=password)

    @router.delete("/documents")
    def delete(source: str) -> Document:
        return index.delete(source)

    @router.get("/jobs/{job_id}")
    def job(job_id: str) -> Job:
        return jobs.get(job_id)

    @router.get("/pages/image", response_class=Response, responses={200: {"content": {JPEG: {}}}})
    def image(page_id: str, size: Annotated[int | None, Query(ge=16)] = None) -> Response:
        return Response(index.get(page_id).jpeg(size), media_type=JPEG)

    @router.get("/pages/heatmap", response_class=Response, responses={200: {"content": {JPEG: {}}}})
    def heatmap(page_id: str, query: str, word: str | None = None) -> Response:
        return Response(to_jpeg(index.explain(query, page_id).image(word)), media_type=JPEG)

    return router
