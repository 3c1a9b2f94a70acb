"""`ask`: search, then put the pages and the question to an OpenAI-compatible server."""

import logging
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

from PIL import Image

from colpali_rag.answer.checking.citations import check_answer
from colpali_rag.answer.coverage import coverage_of, sample_note
from colpali_rag.answer.llm_client import LlmClient
from colpali_rag.answer.passages import MAX_IMAGE_SIZE
from colpali_rag.answer.prompt import (
    INSTRUCTIONS,
    MAX_IMAGES,
    NOTHING_RELEVANT,
    PromptLayout,
    TextPart,
    check_prompt_values,
)
from colpali_rag.answer.requests import (
    Schema,
    Turn,
    earlier_messages,
    parse,
    request_fields,
    require_model,
    schema_note,
    user_message,
)
from colpali_rag.answer.retrieval import Retrieval
from colpali_rag.answer.truncation import reply_warnings
from colpali_rag.errors import ColPaliRagError, InputError, NotFoundError
from colpali_rag.index import PageIndex
from colpali_rag.types import Answer, Citation, Hits, Mode, Reranker, SearchOptions, Where
from colpali_rag.util.spans import span

logger = logging.getLogger(__name__)


@span("ask", None, {})
def ask(
    index: PageIndex,
    question: str | Image.Image,
    *,
    base_url: str,
    model: str,
    api_key: str | None = None,
    k: int | Literal["all"] = 3,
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
    with_text: bool = False,
    contains: str | None = None,
    reranker: Reranker | str | None = None,
    candidates: int | None = None,
    exact: bool = False,
    max_per_document: int | None = None,
) -> Answer:
    """Search an index, and have a vision language model answer from the best pages.

    Args:
        index: Where to search.
        question: What to search for, and to ask: text, or a PIL image. Text that is too long for the search is cut
            for that alone.
        base_url: An OpenAI-compatible server, such as `http://localhost:8000/v1`.
        model: The language model's name on that server.
        api_key: The server's key. It is never read from the environment, so that a key meant for one server
            cannot reach another.
        k: How many pages to show the model. With "all" there is no search: it is shown every page that passes `where`,
            in reading order, and more than `max_images` are refused.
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
            search then also tries the question together with those before it.
        neighbours: Also show this many pages before and after each hit, for tables that run over pages. Each run of
            pages is then in reading order.
        min_score: Show only pages with this visual score or more. If none has, the answer says so, has no `hits`,
            and the model is not asked.
        schema: A Pydantic model's class, or a JSON Schema, for the answer to follow. It is then in `parsed`.
            Only a class is checked; a JSON Schema is left to the server.
        extra_body: More fields for the request, such as `{"temperature": 0}`.
        with_text: Send each page's text after its image.
        contains: Only pages whose text has this phrase.
        reranker: A model that reorders the best pages, as `PageIndex.search` takes it.
        candidates: How many pages the reranker reads.
        exact: Score every page, with no first stage.
        max_per_document: The most pages to take from one document.

    Returns:
        The answer, with the pages that it cites as [n], each citation checked against its page, and how much was read.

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
    server = LlmClient(base_url, api_key, timeout, max_retries, has_schema_in_prompt=schema is not None)
    require_model(model)
    if not isinstance(question, str | Image.Image) or (isinstance(question, str) and not question.strip()):
        raise InputError("The question is empty, or is neither text nor a PIL image. Ask something.")
    check_prompt_values(max_images, max_image_size, instructions, with_text)
    layout = PromptLayout(max_images, max_image_size, instructions, with_text)
    fields = request_fields(max_tokens, schema, extra_body)
    earlier = earlier_messages(history)
    options = SearchOptions(
        k=1 if k == "all" else k,
        where=where,
        mode=mode,
        min_score=min_score,
        neighbours=neighbours,
        contains=contains,
        reranker=reranker,
        candidates=candidates,
        exact=exact,
        max_per_document=max_per_document,
    )

    retrieval = Retrieval(index, options)
    best_first = retrieval.every_page(layout.room(question)) if k == "all" else retrieval.best(question, earlier)
    if not best_first and min_score is None:
        raise NotFoundError("No pages were found to answer from. Add documents, or loosen the filter.")
    hits = retrieval.in_reading_order(best_first)
    coverage = coverage_of(index, hits, where)
    note = None if k == "all" else sample_note(coverage, index.count(where))
    parts = layout.parts(question, [hit.page for hit in hits], best_first=[hit.page for hit in best_first], note=note)
    if on_hits:
        on_hits(hits)
    if not hits:
        if on_token:
            on_token(NOTHING_RELEVANT)
        return Answer(NOTHING_RELEVANT, hits, coverage=coverage, timings=dict(hits.timings))

    if schema is not None:
        parts.append(TextPart(schema_note(schema)))
    request = {"model": model, "messages": [*earlier, user_message(parts)], **fields}
    reply = server.complete(request, on_token, cancel)
    warnings = retrieval.warnings + reply_warnings(reply, parts)
    for warning in warnings:
        logger.warning("%s", warning)

    parsed, cited_text = (None, reply.text) if schema is None else parse(reply.text, schema, warnings)
    asked = question if isinstance(question, str) else ""
    citations, unsupported = check_answer(cited_text, hits, asked, note or "")
    # Otherwise a heat map would have to wait for the model.
    if asked and k != "all" and mode != "text" and not hits.pending:
        citations = _with_regions(index, asked, citations)
    return Answer(
        reply.text,
        hits,
        citations=citations,
        finish_reason=reply.finish_reason,
        usage=reply.usage,
        parsed=parsed,
        warnings=warnings,
        unsupported=unsupported,
        coverage=coverage,
        timings={**hits.timings, "generate": reply.seconds},
    )


def _with_regions(index: PageIndex, question: str, citations: list[Citation]) -> list[Citation]:
    """A scan that has no words to mark gets the regions that matched the question."""
    regions = {}
    for page in {each.page for each in citations if each.page and each.page.text_source != "file" and not each.boxes}:
        with suppress(ColPaliRagError):  # Some models have no heat maps.
            regions[page] = index.explain(question, page).regions()
    return [
        replace(each, boxes=regions[each.page]) if each.page in regions and not each.boxes else each
        for each in citations
    ]
