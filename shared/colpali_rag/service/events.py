"""An answer as a stream of server-sent events."""

import json
import queue
import threading
from collections.abc import Iterator, Sequence

from fastapi.sse import EventSourceResponse, format_sse_event

from colpali_rag import ColPaliRagError, Hit, PageIndex, ask
from colpali_rag.service.config import ServiceConfig
from colpali_rag.service.schemas import AskRequest, FoundPage


def stream_answer(index: PageIndex, body: AskRequest, config: ServiceConfig) -> EventSourceResponse:
    """Waits for the search, so that a bad question is an HTTP error and not an event."""
    events: queue.SimpleQueue[bytes | Exception | None] = queue.SimpleQueue()  # None ends the answer.
    gone = threading.Event()

    def on_hits(hits: Sequence[Hit]) -> None:
        events.put(_event("pages", [FoundPage.of(hit).model_dump() for hit in hits]))

    def on_token(text: str) -> None:
        if gone.is_set():
            raise ConnectionAbortedError("The client has gone.")
        events.put(_event("token", text))

    def run() -> None:
        try:
            ask(
                index,
                body.question,
                k=body.k,
                where=body.where,
                mode=body.mode,
                base_url=config.base_url or "",
                model=config.llm or "",
                api_key=config.llm_api_key,
                on_hits=on_hits,
                on_token=on_token,
            )
            events.put(None)
        except Exception as error:
            events.put(error)

    def stream(event: bytes | Exception | None) -> Iterator[bytes]:
        try:
            while isinstance(event, bytes):
                yield event
                event = events.get()
            if event is None:
                yield _event("done", None)
            else:
                yield _event("error", str(event) if isinstance(event, ColPaliRagError) else "An internal error.")
        finally:
            gone.set()

    threading.Thread(target=run, name="colpali-rag-ask", daemon=True).start()
    first = events.get()
    if isinstance(first, Exception):
        raise first
    # A route that yields would add keep-alive comments, which clients that expect only events cannot parse.
    return EventSourceResponse(stream(first))


def _event(name: str, data: object) -> bytes:
    return format_sse_event(event=name, data_str=json.dumps(data))
