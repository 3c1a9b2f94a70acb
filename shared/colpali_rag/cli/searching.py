"""Commands that put a question to an index."""

import json
import re
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from PIL import Image

import colpali_rag
from colpali_rag.adapters import flat_metadata, flat_outcome, open_image, verdict
from colpali_rag.answer.prompt import INSTRUCTIONS
from colpali_rag.cli.options import (
    BASE_URL,
    LLM,
    Candidates,
    ExtraBody,
    IndexOptions,
    Instructions,
    Json,
    K,
    KOrAll,
    LlmKey,
    MaxImages,
    MaxImageSize,
    MaxTokens,
    Mode,
    SearchMode,
    Timeout,
    Where,
    WithText,
    count_or_all,
    json_object,
    llm_key,
    with_index,
    with_reranker,
)
from colpali_rag.cli.output import print_json, print_table, printable
from colpali_rag.cli.waiting import say_pending

app = typer.Typer()
MinScore = Annotated[float | None, typer.Option(help="Leave out pages with a lower visual score.")]
Contains = Annotated[str | None, typer.Option(help="Only pages whose text has this phrase.")]
Neighbours = Annotated[int, typer.Option(min=0, help="Add this many pages before and after each hit.")]
Exact = Annotated[bool, typer.Option("--exact", help="Score every page.")]
MaxPerDocument = Annotated[int | None, typer.Option(min=1, help="At most this many pages of one document.")]
ImageFile = Annotated[Path | None, typer.Option(help="A picture to use in place of words.")]


@app.command()
@with_index
@with_reranker
def search(
    options: IndexOptions,
    loaded_reranker: colpali_rag.Reranker | None,
    query: Annotated[str | None, typer.Argument(help="What to look for.")] = None,
    image: ImageFile = None,
    k: K = 4,
    where: Where = None,
    mode: SearchMode = Mode.visual,
    exact: Exact = False,
    max_per_document: MaxPerDocument = None,
    min_score: MinScore = None,
    neighbours: Neighbours = 0,
    contains: Contains = None,
    candidates: Candidates = None,
    save_images: Annotated[Path | None, typer.Option(help="Save the page images in this folder.")] = None,
    save_heatmaps: Annotated[Path | None, typer.Option(help="Save heat maps in this folder.")] = None,
    as_json: Json = False,
) -> None:
    """Find the pages that best match a query."""
    condition = json_object(where, "--where")
    sought = _words_or_image(query, image)
    if save_heatmaps and image:
        raise typer.BadParameter(
            "A heat map shows a query's words, and an image has none.", param_hint="--save-heatmaps"
        )
    with options.open() as index:
        hits = index.search(
            sought,
            k,
            where=condition,
            mode=mode.value,
            exact=exact,
            max_per_document=max_per_document,
            min_score=min_score,
            neighbours=neighbours,
            contains=contains,
            reranker=loaded_reranker,
            candidates=candidates,
        )
        say_pending(hits.pending, "")
        for rank, hit in enumerate(hits, 1):
            stem = f"{rank}-{_safe(Path(hit.page.file_name).stem)}-page-{hit.page.number}"
            if save_images:
                _path(save_images, stem).write_bytes(hit.page.jpeg())
            if save_heatmaps and query:
                explanation = index.explain(query, hit.page)
                explanation.image().save(_path(save_heatmaps, f"{stem}-heat"))
                for at, word in enumerate(explanation.words, 1):
                    explanation.image(word).save(_path(save_heatmaps, f"{stem}-heat-{at}-{_safe(word)}"))
    if as_json:
        print_json([flat_metadata(hit.page, hit.score) for hit in hits])
    elif hits:
        rows = ((rank, f"{h.score:.3f}", h.page.number, h.page.source) for rank, h in enumerate(hits, 1))
        print_table(["Rank", "Score", "Page", "Source"], rows)
    else:
        print("No pages found.")


@app.command()
@with_index
@with_reranker
def ask(
    options: IndexOptions,
    loaded_reranker: colpali_rag.Reranker | None,
    base_url: Annotated[str, BASE_URL],
    llm: Annotated[str, LLM],
    question: Annotated[str | None, typer.Argument(help="What to ask of the pages.")] = None,
    image: ImageFile = None,
    llm_api_key: LlmKey = None,
    k: KOrAll = 3,  # type: ignore[assignment]
    where: Where = None,
    mode: SearchMode = Mode.visual,
    max_images: MaxImages = 8,
    max_tokens: MaxTokens = None,
    timeout: Timeout = 300,
    max_image_size: MaxImageSize = 1536,
    instructions: Instructions = None,
    with_text: WithText = False,
    history: Annotated[Path | None, typer.Option(help="A JSON file with the earlier messages.")] = None,
    neighbours: Neighbours = 0,
    contains: Contains = None,
    candidates: Candidates = None,
    min_score: MinScore = None,
    exact: Exact = False,
    max_per_document: MaxPerDocument = None,
    schema: Annotated[str | None, typer.Option(help="A JSON Schema for the answer to follow.")] = None,
    extra_body: ExtraBody = None,
    as_json: Json = False,
) -> None:
    """Answer a question from the best pages, with a multimodal model on a server that you name."""
    condition = json_object(where, "--where")
    asked = _words_or_image(question, image)
    with options.open() as index:
        answer = colpali_rag.ask(
            index,
            asked,
            base_url=base_url,
            model=llm,
            api_key=llm_key(llm_api_key, base_url),
            k=count_or_all(k),
            where=condition,
            mode=mode.value,
            on_hits=lambda hits: say_pending(hits.pending, ""),
            on_token=None if as_json else lambda text: print(printable(text), end="", flush=True),
            max_images=max_images,
            with_text=with_text,
            max_tokens=max_tokens,
            timeout=timeout,
            max_image_size=max_image_size,
            instructions=INSTRUCTIONS if instructions is None else instructions,
            history=_read_history(history) if history else None,
            neighbours=neighbours,
            contains=contains,
            reranker=loaded_reranker,
            candidates=candidates,
            min_score=min_score,
            exact=exact,
            max_per_document=max_per_document,
            schema=json_object(schema, "--schema"),
            extra_body=json_object(extra_body, "--extra-body"),
        )
    if as_json:
        pages = [flat_metadata(hit.page, hit.score) for hit in answer.hits]
        print_json({"answer": answer.text, "pages": pages, **flat_outcome(answer)})
    else:
        print("\n")
        _print_sources(answer)


def _words_or_image(words: str | None, image: Path | None) -> str | Image.Image:
    if words is not None and image is None:
        return words
    if image is not None and words is None:
        return open_image(image)
    raise typer.BadParameter("Give either words or --image.")


def _print_sources(answer: colpali_rag.Answer) -> None:
    for number, page in enumerate(answer.pages, 1):
        print(printable(f"[{number}] {page.source}, page {page.number}"))
    sys.stdout.flush()
    for citation in answer.citations:  # Not on stdout, which scripts read as the answer and its pages.
        claim = " ".join(citation.claim.split())
        print(printable(f"\n[{citation.number}] {citation.status}: {claim}\n    {verdict(citation)}"), file=sys.stderr)
    if answer.unsupported:
        print(printable(f"\nNot printed on its pages: {'; '.join(answer.unsupported)}"), file=sys.stderr)
    print(f"\n{answer.coverage}", file=sys.stderr)


def _read_history(path: Path) -> Any:
    try:
        return list(json.loads(path.read_bytes()))
    except (ValueError, TypeError, RecursionError) as error:
        raise typer.BadParameter(f"It must hold a JSON list of messages: {error}", param_hint="--history") from None


def _safe(name: str) -> str:
    return re.sub(r"[^\w-]+", "_", name)[:30]


def _path(folder: Path, stem: str) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{stem}.jpg"
