"""An answer as a stream of server-sent events."""

import asyncio
import contextvars
import json
import logging
import threading
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from typing import Any

from fastapi import Request
from fastapi.sse import EventSourceResponse, format_sse_event
from starlette.types import Receive, Scope, Send

from colpali_rag import ColPaliRagError, Hit, PageIndex, ask
from colpali_rag.adapters import flat_outcome
from colpali_rag.service.config import ServiceConfig
from colpali_rag.service.middleware.metrics import observe_steps
from colpali_rag.service.rendering import answer_html
from colpali_rag.service.schemas import AskRequest, FoundPage, Message
from colpali_rag.types import Hits

logger = logging.getLogger(__name__)

_Event = bytes | Exception | dict[str, Any]  # A dictionary is the outcome, and ends the answer.


class _Answer(EventSourceResponse):
    """However it ends, the language model is let go."""

    gone: threading.Event

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            self.gone.set()


async def stream_answer(
    index: PageIndex, body: AskRequest, config: ServiceConfig, request: Request
) -> EventSourceResponse:
    """Waits for the search, so that a bad question is an HTTP error and not an event."""
    loop = asyncio.get_running_loop()
    events: asyncio.Queue[_Event] = asyncio.Queue()
    gone = threading.Event()
    pending = 0

    def put(event: _Event) -> None:
        with suppress(RuntimeError):  # The service has stopped.
            loop.call_soon_threadsafe(events.put_nowait, event)

    def on_hits(hits: Sequence[Hit]) -> None:
        nonlocal pending
        pending = hits.pending if isinstance(hits, Hits) else 0
        put(_event("pages", [FoundPage.of(hit).model_dump() for hit in hits]))

    def run() -> None:
        try:
            answer = ask(
                index,
                body.question,
                k=body.k,
                where=body.where,
                mode=body.mode,
                base_url=config.base_url or "",
                model=config.llm or "",
                api_key=config.llm_api_key,
                on_hits=on_hits,
                on_token=lambda text: put(_event("token", text)),
                cancel=gone,
                instructions=body.instructions,
                history=[turn.model_dump() if isinstance(turn, Message) else turn for turn in body.history],
                neighbours=body.neighbours,
                min_score=body.min_score,
                contains=body.contains,
                reranker=body.reranker(config, is_text_search=body.k != "all"),
                candidates=body.candidates,
                exact=body.exact,
                max_per_document=body.max_per_document,
                with_text=body.with_text,
                schema=body.json_schema,
                extra_body=config.extra_body,
            )
            observe_steps(request, answer.timings)
            put({**flat_outcome(answer), "html": answer_html(answer)})
        except Exception as error:
            put(error)

    async def watch_client() -> None:
        await request.receive()  # The body has been read, so this can only be its leaving.
        gone.set()

    async def stream(event: _Event) -> AsyncIterator[bytes]:
        while isinstance(event, bytes):
            yield event
            event = await events.get()
        if isinstance(event, dict):
            # No events of their own, which older clients would take for tokens.
            yield _event("done", {"pending": pending, **event} if pending else event)
        else:
            is_expected = isinstance(event, ColPaliRagError)
            message = f"{event if is_expected else 'An internal error.'} (Request {request.state.request_id})"
            logger.warning("An answer failed: %s", message, exc_info=None if is_expected else event)
            yield _event("error", message)

    # With the request's context, the answer's spans join its trace.
    threading.Thread(target=contextvars.copy_context().run, args=(run,), name="colpali-rag-ask", daemon=True).start()
    watching = asyncio.create_task(watch_client())
    try:
        first = await events.get()
    finally:
        watching.cancel()  # The response watches from here on.
    if isinstance(first, Exception):
        raise first
    # A route that yields would add keep-alive comments, which clients that expect only events cannot parse.
    response = _Answer(stream(first), headers={"X-Pending-Pages": str(pending)})
    response.gone = gone
    return response


def _event(name: str, data: object) -> bytes:
    return format_sse_event(event=name, data_str=json.dumps(data))
