"""The command that measures the quality of search."""

import re
import sys
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from colpali_rag import InputError, Reranker
from colpali_rag.answer.llm_client import LlmClient
from colpali_rag.cli.options import (
    BASE_URL,
    LLM,
    Candidates,
    ExtraBody,
    IndexOptions,
    Json,
    K,
    LlmKey,
    Ocr,
    json_object,
    llm_key,
    warn_unused,
    with_index,
    with_reranker,
)
from colpali_rag.cli.output import print_json, print_table, printable
from colpali_rag.util.urls import is_url

app = typer.Typer()


@app.command("eval")
@with_index
@with_reranker
def evaluate(
    options: IndexOptions,
    loaded_reranker: Reranker | None,
    context: typer.Context,
    data: Annotated[
        str | None, typer.Argument(help="A CSV or JSON Lines file, or a ViDoRe data set's name or folder.")
    ] = None,
    generate: Annotated[
        int | None,
        typer.Option(min=1, help="First have --llm write this many questions, into that file or questions.jsonl."),
    ] = None,
    base_url: Annotated[str | None, BASE_URL] = None,
    llm: Annotated[str | None, LLM] = None,
    llm_api_key: LlmKey = None,
    extra_body: ExtraBody = None,
    k: K = 5,
    text_model: Annotated[
        str | None, typer.Option(help="Add a text RAG baseline with this sentence-transformers model or folder.")
    ] = None,
    ocr: Ocr = False,
    candidates: Candidates = None,
    as_json: Json = False,
) -> None:
    """Compare visual, text and hybrid search on labelled questions."""
    from colpali_rag.evaluation import dense, generating, questions, scoring, vidore

    if generate:
        data = data or "questions.jsonl"
        if Path(data).exists():
            raise InputError(f"{data} exists. Omit --generate to score it, or name a new file.")
        if not (base_url and llm):
            raise InputError("--generate needs an answer model. Give --base-url and --llm.")
        server = LlmClient(base_url, llm_key(llm_api_key, base_url), timeout=300, max_retries=3)
        with options.open() as index:
            extra = json_object(extra_body, "--extra-body")
            generating.generate_questions(index, generate, Path(data), server, llm, extra)
        print(printable(f"The questions are in {data}. {generating.CAVEAT}\n"), file=sys.stderr)
    elif data is None:
        raise typer.BadParameter("Give a file of questions, or --generate N to have a model write them.")
    else:
        warn_unused(context, "base_url", "llm", "llm_api_key", "extra_body", without="--generate")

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
