"""Routes over the index's documents and pages."""

import json
import queue
import re
import threading
from collections.abc import Iterator
from typing import Annotated, Any

from fastapi import APIRouter, Form, HTTPException, Query, Response, UploadFile
from fastapi.responses import StreamingResponse

from colpali_rag import ColPaliRagError, Document, InputError, PageIndex, ask
from colpali_rag.service.config import ServiceConfig
from colpali_rag.service.jobs import Job, Jobs
from colpali_rag.service.schemas import AskRequest, FoundPage, SearchRequest, SearchResponse, decode_image
from colpali_rag.util.images import JPEG, to_jpeg
from colpali_rag.util.metadata import check_metadata

_PICTURE: dict[str, Any] = {"response_class": Response, "responses": {200: {"content": {JPEG: {}}}}}
_EVENTS: dict[str, Any] = {
    "response_class": Response,
    "responses": {200: {"content": {"text/event-stream": {}}}},
}


def index_routes(index: PageIndex, jobs: Jobs, config: ServiceConfig) -> APIRouter:
    router = APIRouter()

    @router.get("/info")
    def info() -> dict[str, Any]:
        return {**index.info(), "can_answer": bool(config.base_url)}

    @router.post("/search")
    def search(body: SearchRequest) -> SearchResponse:
        if (body.query is None) == (body.image is None):
            raise InputError("Give either `query` or `image`.")
        query = body.query if body.image is None else decode_image(body.image)
        hits = index.search(query, **body.model_dump(exclude={"query", "image"}))
        return SearchResponse(hits=[FoundPage.of(hit) for hit in hits])

    @router.post("/ask", **_EVENTS)
    def answer(body: AskRequest) -> Response:
        """Server-sent events: `pages`, then each `token`, then `done` or `error`."""
        if not config.base_url:
            raise HTTPException(409, "No answer server is set. Start the service with --base-url and --llm.")
        return StreamingResponse(_answer_events(index, body, config), media_type="text/event-stream")

    @router.get("/documents")
    def documents() -> list[Document]:
        return index.documents()

    @router.post("/documents", status_code=202)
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

    @router.get("/pages/image", **_PICTURE)
    def image(page_id: str, size: Annotated[int | None, Query(ge=16)] = None) -> Response:
        return Response(index.get(page_id).jpeg(size), media_type=JPEG)

    @router.get("/pages/heatmap", **_PICTURE)
    def heatmap(page_id: str, query: str, word: str | None = None) -> Response:
        return Response(to_jpeg(index.explain(query, page_id).image(word)), media_type=JPEG)

    return router


def _answer_events(index: PageIndex, body: AskRequest, config: ServiceConfig) -> Iterator[str]:
    """Waits for the search, so that a bad question is an HTTP error and not an event."""
    events: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
    gone = threading.Event()

    def token(text: str) -> None:
        if gone.is_set():
            raise ConnectionAbortedError("The client has gone.")
        events.put(("token", text))

    def run() -> None:
        try:
            ask(
                index,
                **body.model_dump(),
                base_url=config.base_url or "",
                model=config.llm or "",
                api_key=config.llm_api_key,
                on_hits=lambda hits: events.put(("pages", [FoundPage.of(hit).model_dump() for hit in hits])),
                on_token=token,
            )
            events.put(("done", None))
        except Exception as error:
            events.put(("error", error))

    def stream(name: str, data: Any) -> Iterator[str]:
        try:
            while True:
                if name == "error":
                    data = str(data) if isinstance(data, ColPaliRagError) else "An internal error."
                yield f"event: {name}\ndata: {json.dumps(data)}\n\n"
                if name in ("done", "error"):
                    return
                name, data = events.get()
        finally:
            gone.set()

    threading.Thread(target=run, name="colpali-rag-ask", daemon=True).start()
    name, data = events.get()
    if name == "error":
        raise data
    return stream(name, data)
