"""`ask`: search, then put the pages and the question to an OpenAI-compatible server."""

import itertools
import logging
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from colpali_rag.answer.citations import check_citations
from colpali_rag.answer.llm_client import FormatRefusedError, LlmClient
from colpali_rag.answer.passages import MAX_IMAGE_SIZE
from colpali_rag.answer.prompt import INSTRUCTIONS, MAX_IMAGES, TextPart, build_prompt, check_prompt_values
from colpali_rag.answer.requests import (
    Message,
    Schema,
    Turn,
    earlier_messages,
    parse,
    request_fields,
    schema_note,
    user_message,
)
from colpali_rag.answer.truncation import truncation_warnings
from colpali_rag.errors import ColPaliRagError, InputError, NotFoundError
from colpali_rag.index import PageIndex
from colpali_rag.types import Answer, Citation, Hits, Mode, Page, SearchOptions, Where

logger = logging.getLogger(__name__)

NOTHING_RELEVANT = "Nothing in these documents is relevant to the question."
_SHORT_QUESTION = 5  # Words. One this short seldom stands without the question before it.
_EARLIER_CHARS = 300


def ask(
    index: PageIndex,
    question: str,
    *,
    base_url: str,
    model: str,
    api_key: str | None = None,
    k: int = 3,
    where: Where | None = None,
    mode: Mode = "visual",
    on_hits: Callable[[Hits], object] | None = None,
    on_token: Callable[[str], object] | None = None,
    max_images: int = MAX_IMAGES,
    max_image_size: int = MAX_IMAGE_SIZE,
    max_tokens: int | None = None,
    timeout: float | None = 300,
    max_retries: int = 3,
    cancel: threading.Event | None = None,
    instructions: str | None = INSTRUCTIONS,
    history: Iterable[Turn] | None = None,
    neighbours: int = 0,
    min_score: float | None = None,
    schema: Schema | None = None,
    extra_body: Mapping[str, Any] | None = None,
) -> Answer:
    """Search an index, and have a vision language model answer from the best pages.

    Args:
        index: Where to search.
        question: What to search for, and to ask.
        base_url: An OpenAI-compatible server, such as `http://localhost:8000/v1`.
        model: The language model's name on that server.
        api_key: The server's key. It is never read from the environment, so that a key meant for one server
            cannot reach another.
        k: How many pages to show the model.
        where: Only pages whose metadata passes this filter, as `PageIndex.search` takes it.
        mode: Rank by the pages' images (`"visual"`), their words (`"text"`) or both (`"hybrid"`).
        on_hits: Called with the hits, before the model is asked.
        on_token: Called with each piece of the answer as it arrives.
        max_images: The most images to send. Later pages are sent as their text.
        max_image_size: The longest edge of each image, in pixels.
        max_tokens: The longest answer. `None` leaves that to the server.
        timeout: The longest silence from the server, in seconds. `None` is no limit.
        max_retries: How often to try again after a passing failure. An answer that has begun is not retried.
        cancel: Set it from another thread to hang up on the server, even while that is silent.
        instructions: Opens the prompt, in place of the default, which asks for citations like [1].
        history: The conversation so far: `(question, answer)` pairs, or messages with a `role` and a `content`. The
            search then also tries the question together with the one before.
        neighbours: Also show this many pages before and after each hit, for tables that run over pages.
        min_score: Show only pages with this visual score or more. If none has, the answer says so, has no `hits`,
            and the model is not asked.
        schema: A Pydantic model's class, or a JSON Schema, for the answer to follow. It is then in `parsed`.
            Only a class is checked; a JSON Schema is left to the server.
        extra_body: More fields for the request, such as `{"temperature": 0}`.

    Returns:
        The answer, with the pages that it cites as [n], and each citation checked against its page.

    Raises:
        InputError: An argument cannot be used.
        NotFoundError: The search found no pages.
        AnswerError: The server failed or gave no text, or `cancel` was set. With `schema`: the answer is not
            JSON, or does not fit the Pydantic class.

    Example:
        ```python
        from colpali_rag import PageIndex, ask

        with PageIndex("./index") as index:
            index.add("reports/annual.pdf")
            answer = ask(
                index, "Which region led?", base_url="http://localhost:8000/v1", model="Qwen/Qwen2.5-VL-7B-Instruct"
            )
            print(answer.text, [page.number for page in answer.pages])
        ```
    """
    server = LlmClient(base_url, api_key, timeout, max_retries)
    if not model:
        raise InputError("Name the answer server and its model, such as http://localhost:8000/v1 for vLLM.")
    check_prompt_values(max_images, max_image_size, instructions)
    fields = request_fields(max_tokens, schema, extra_body)
    earlier = earlier_messages(history)

    options = SearchOptions(k=k, where=where, mode=mode, min_score=min_score, neighbours=neighbours)
    hits = _search(index, question, earlier, options)
    if not hits and min_score is None:
        raise NotFoundError("No pages were found to answer from. Add documents, or loosen the filter.")
    parts = build_prompt(
        question, hits, max_images=max_images, max_image_size=max_image_size, instructions=instructions
    )
    if on_hits:
        on_hits(hits)
    if not hits:
        if on_token:
            on_token(NOTHING_RELEVANT)
        return Answer(NOTHING_RELEVANT, hits)
    if schema is not None:
        parts.append(TextPart(schema_note(schema)))
    body = {"model": model, "messages": [*earlier, user_message(parts)], **fields}
    warnings = []
    try:
        reply = server.complete(body, on_token, cancel)
    except FormatRefusedError as error:
        if schema is None:
            raise
        del body["response_format"]
        reply = server.complete(body, on_token, cancel)
        warnings.append(f"The schema was only in the prompt, and the server did not enforce it, since {error}")

    warnings += truncation_warnings(reply, parts)
    for warning in warnings:
        logger.warning("%s", warning)
    parsed, cited_text = (None, reply.text) if schema is None else parse(reply.text, schema, warnings)
    citations = check_citations(cited_text, hits)
    if mode != "text" and not hits.pending:  # Otherwise a heat map would have to wait for the model.
        citations = _with_regions(index, question, citations)
    return Answer(reply.text, hits, citations, reply.finish_reason, reply.usage, parsed, warnings)


def _search(index: PageIndex, question: str, earlier: list[Message], options: SearchOptions) -> Hits:
    """A follow-up may lean on the question before it, or change the subject. The two readings take turns."""
    alone = index.search(question, **options.keywords())
    before = [message["content"] for message in earlier if message["role"] == "user"]
    if not before:
        return alone
    together = index.search(f"{before[-1][:_EARLIER_CHARS]} {question}", **options.keywords())
    readings = (together, alone) if len(question.split()) <= _SHORT_QUESTION else (alone, together)
    in_turn = list({hit.page: hit for turn in itertools.zip_longest(*readings) for hit in turn if hit}.values())
    best = in_turn[: options.k]
    hits = Hits(best)
    hits += [
        hit for hit in in_turn[options.k :] if any(_is_near(hit.page, kept.page, options.neighbours) for kept in best)
    ]
    hits.pending = alone.pending
    return hits


def _is_near(one: Page, other: Page, reach: int) -> bool:
    return one.source == other.source and abs(one.number - other.number) <= reach


def _with_regions(index: PageIndex, question: str, citations: list[Citation]) -> list[Citation]:
    """A scan has no words to mark, so it gets the regions that matched the question."""
    regions = {}
    for page in {citation.page for citation in citations if citation.page and not citation.page.text.strip()}:
        with suppress(ColPaliRagError):  # Some models have no heat maps.
            regions[page] = index.explain(question, page).regions()
    return [replace(each, boxes=regions[each.page]) if each.page in regions else each for each in citations]
