"""Commands that serve, measure and plan."""

import hashlib
import json
import os
import re
import sys
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.filesize import decimal

from colpali_rag import InputError, Reranker
from colpali_rag.cli.options import (
    BASE_URL,
    LLM,
    Candidates,
    Device,
    ExtraBody,
    IndexOptions,
    Json,
    K,
    LlmKey,
    Metadata,
    Ocr,
    Originals,
    Password,
    Resolution,
    Root,
    Writing,
    env,
    json_object,
    llm_key,
    warn_unused,
    with_index,
    with_reranker,
    with_writing,
)
from colpali_rag.cli.output import print_json, print_table, printable
from colpali_rag.evaluation import capacity
from colpali_rag.util.urls import is_url, without_credentials

app = typer.Typer()


@app.command()
@with_index
@with_reranker
@with_writing
def serve(
    options: IndexOptions,
    loaded_reranker: Reranker | None,
    writing: Writing,
    context: typer.Context,
    watch: Annotated[str | None, env("WATCH", "Sync this folder, now and whenever it changes.")] = None,
    root: Root = None,
    metadata: Metadata = None,
    password: Password = None,
    host: Annotated[str, env("HOST", "Anything but loopback needs an API key.")] = "127.0.0.1",
    port: Annotated[int, env("PORT", "The port to listen on.", min=1, max=65535)] = 8765,
    api_key: Annotated[str | None, env("API_KEY", "Callers send it as a bearer token.")] = None,
    keys: Annotated[
        Path | None, env("KEYS", "A JSON file of more keys, each with its scope and right to write.")
    ] = None,
    base_url: Annotated[str | None, BASE_URL] = None,
    llm: Annotated[str | None, LLM] = None,
    llm_api_key: LlmKey = None,
    extra_body: ExtraBody = None,
    max_upload_mb: Annotated[int, typer.Option(min=1, help="The largest upload request, in MiB.")] = 256,
    max_jobs: Annotated[int, typer.Option(min=1, help="Uploads waiting or running.")] = 16,
    max_requests: Annotated[int, typer.Option(min=1, help="Requests under way at once.")] = 128,
    upload_folder: Annotated[
        Path | None, env("UPLOAD_FOLDER", "Where uploads wait. By default in the index, or under ~/.local/state.")
    ] = None,
) -> None:
    """Serve a web page and an HTTP API over an index."""
    from colpali_rag import service

    if not base_url:
        warn_unused(context, "llm_api_key", without="--base-url")
    if watch is None:
        warn_unused(context, "root", "metadata", "password", without="--watch")
    config = service.ServiceConfig(
        api_key=api_key,
        keys=_read_keys(keys) if keys else None,
        reranker=loaded_reranker,
        base_url=base_url,
        llm=llm,
        llm_api_key=llm_key(llm_api_key, base_url),
        extra_body=json_object(extra_body, "--extra-body"),
        max_upload_mb=max_upload_mb,
        max_jobs=max_jobs,
        max_requests=max_requests,
        upload_folder=_upload_folder(options, upload_folder),
    )
    if watch is not None:
        fields = json_object(metadata, "--metadata")
        config = replace(config, watch=watch, watch_root=root, watch_metadata=fields, watch_password=password)
    with options.open(create=True, **writing) as index:
        service.serve(index, config, host, port)


def _read_keys(path: Path) -> Any:
    def each_once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(dict(pairs)) < len(pairs):
            raise ValueError("one key, or one field of an entry, is there twice")
        return dict(pairs)

    try:
        # `null` must not pass for "no keys", which would leave the service open.
        return json.loads(path.read_bytes(), object_pairs_hook=each_once) or {}
    except (ValueError, RecursionError) as error:
        raise typer.BadParameter(f"{path} cannot be read as JSON: {error}", param_hint="--keys") from None


def _upload_folder(options: IndexOptions, parent: Path | None) -> Path | None:
    """A folder for this index alone, so that no restart puts an upload into another."""
    if is_url(options.index):
        place = without_credentials(options.index).rstrip("/")
        parent = parent or Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "colpali-rag", "uploads")
    else:
        place = os.path.realpath(os.path.expanduser(options.index))
    if parent is None:
        return None
    return parent / hashlib.sha256(os.fsencode(f"{place}\n{options.collection}")).hexdigest()[:16]


@app.command()
@with_index
@with_reranker
def mcp(
    options: IndexOptions,
    loaded_reranker: Reranker | None,
    scope: Annotated[str | None, env("SCOPE", "A filter in JSON. No tool reaches a page outside it.")] = None,
) -> None:
    """Let an assistant search the index and look at its pages, over MCP on stdin and stdout."""
    from colpali_rag.mcp import create_server

    condition = json_object(scope, "--scope")
    with options.open() as index:
        create_server(index, condition, reranker=loaded_reranker).run("stdio")


@app.command("eval")
@with_index
@with_reranker
def evaluate(
    options: IndexOptions,
    loaded_reranker: Reranker | None,
    data: Annotated[str, typer.Argument(help="A CSV or JSON Lines file, or a ViDoRe data set's name or folder.")],
    k: K = 5,
    text_model: Annotated[
        str | None, typer.Option(help="Add a text RAG baseline with this sentence-transformers model or folder.")
    ] = None,
    ocr: Ocr = False,
    candidates: Candidates = None,
    as_json: Json = False,
) -> None:
    """Compare visual, text and hybrid search on labelled questions."""
    from colpali_rag.evaluation import dense, questions, scoring, vidore

    path = Path(data)
    is_questions = path.suffix != ".parquet" and (path.is_file() or path.suffix.lower() in (".csv", ".jsonl"))
    if is_questions:
        labels = questions.read_questions(path)
    baseline = None
    if text_model is not None:  # Now, so that a wrong name does not wait for a download or the searches.
        baseline = dense.load_text_model(text_model, options.device, options.trust_remote_code)
        if options.model and is_url(options.model):  # The service would warn that these have no effect.
            options = replace(options, device=None, trust_remote_code=False)
    if not is_questions:
        folder = vidore.fetch(data)
        if options.collection == IndexOptions.collection:  # Keeps its pages apart from the user's own.
            options.collection = "eval-" + re.sub(r"[^A-Za-z0-9]+", "-", path.resolve().name)[:90]
    with options.open(create=not is_questions, ocr=ocr) as index:
        if not is_questions:
            labels = vidore.load_vidore(folder, index)
        result = scoring.evaluate(index, labels, k, baseline, loaded_reranker, candidates)
    for problem in result.unmatched:
        print(printable(f"Not scored: {problem}"), file=sys.stderr)
    if as_json:
        print_json({key: value for key, value in asdict(result).items() if value is not None})
        return
    rows = (
        [name, *(f"{row[key]:.3f}" for key in ("ndcg", "recall", "mrr")), f"{row['median_ms']:.1f}"]
        for name, row in result.results.items()
    )
    print_table(["Search", f"nDCG@{k}", f"Recall@{k}", f"MRR@{k}", "Median ms"], rows)
    lost = result.results["visual, exact"]["ndcg"] - result.results["visual"]["ndcg"]
    print(f"\n{result.questions} questions; {len(result.unmatched)} labels point to no indexed page.")
    print(f"The default search returns {result.share_of_exact:.1%} of the exact top {k}, and loses {lost:.3f} nDCG.")
    print(f"Encoding a query adds {result.query_encoding_ms:.0f} ms to visual and hybrid search.")
    if reranked := result.results.get(scoring.RERANKED):
        gain = reranked["ndcg"] - result.results["visual"]["ndcg"]
        print(f"The reranker changes the default search's nDCG by {gain:+.3f}.")
    if report := result.dense_text:
        print(f"Dense text is {printable(report.model)} on chunks of up to {report.chunk_tokens} tokens.")
        print(
            f"Its time is only a scan of {report.chunks:,} chunks in memory, with no store. Encoding a query adds "
            f"{report.query_encoding_ms:.0f} ms, and embedding the pages took {report.embedding_s:,.1f} s."
        )
        print(f"Pages with no text layer, which it cannot find: {report.pages_without_text:,} of {report.pages:,}.")
        if report.pages_without_text and not ocr:
            print("Give --ocr to read them first, or the comparison is unfair to text search.")


@app.command()
def plan(
    context: typer.Context,
    pages: Annotated[int, typer.Option(min=1, help="How many pages you expect.")],
    measure: Annotated[str | None, typer.Option(help="Index this file or folder to measure the rest.")] = None,
    pages_per_second: Annotated[
        float | None, typer.Option("--pages-per-second", "--rate", min=1e-6, help="How fast you index.")
    ] = None,
    price_per_hour: Annotated[
        float | None, typer.Option("--price-per-hour", "--price", min=0, help="What an hour of the machine costs.")
    ] = None,
    vectors_per_page: Annotated[
        int | None, typer.Option(min=1, help="How many the model makes, before compression.")
    ] = None,
    dim: Annotated[int | None, typer.Option(min=1, help="The length of each vector.")] = None,
    image_kb: Annotated[float | None, typer.Option(min=0, help="Of a stored image; 0 if none is stored.")] = None,
    original_kb: Annotated[
        float | None, typer.Option(min=0, help="Of your files, for each page, where they are kept in place of images.")
    ] = None,
    originals: Originals = None,
    model: Annotated[str | None, env("MODEL", "The model for --measure.")] = None,
    resolution: Resolution = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Predict disk, memory, indexing time and cost."""
    if originals is False and original_kb:
        raise typer.BadParameter("--no-originals keeps none. Omit one of the two.", param_hint="--original-kb")
    if originals and not measure and original_kb is None:
        raise typer.BadParameter("Give --original-kb, or --measure with a sample.", param_hint="--originals")
    if measure:
        page = capacity.measure(measure, model=model, resolution=resolution, device=device, originals=originals)
    else:
        warn_unused(context, "model", "resolution", "device", without="--measure")
        page = capacity.PageProfile()
    if image_kb is not None or original_kb is not None:
        page = replace(page, image_bytes=round(1000 * (image_kb or 0)), original_bytes=round(1000 * (original_kb or 0)))
    page = replace(
        page,
        vectors=vectors_per_page or page.vectors,
        dim=dim or page.dim,
        pages_per_second=pages_per_second or page.pages_per_second,
    )
    if price_per_hour is not None and not page.pages_per_second:
        raise InputError("A cost needs a rate. Give --pages-per-second, or --measure with a sample.")
    result = capacity.plan(pages, page, price_per_hour)
    if as_json:
        print_json(result)
        return
    shown = f"{decimal(page.image_bytes)} of image and {decimal(page.original_bytes)} of original"
    print(f"{pages:,} pages, each with {page.vectors} vectors of {page.dim}, {shown}\n")
    columns = ["Compression", "Vectors", "Images", "Originals", "Other", "Disk", "Memory", "With vectors cached"]
    print_table(columns, ([name, *map(decimal, row.values())] for name, row in result["sizes"].items()))
    if not measure and image_kb is None and original_kb is None and originals is None:
        print("\nA new index keeps your files in place of images. For their size, give --original-kb or --measure.")
    if result["hours"] is None:
        print("\nFor time and cost, give --pages-per-second, or --measure with a sample.")
    else:
        cost = "" if result["cost"] is None else f", costing {result['cost']:,.2f}"
        print(f"\nIndexing at {page.pages_per_second:.3g} pages a second takes {result['hours']:,.1f} hours{cost}.")
