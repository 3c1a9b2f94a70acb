"""The command that makes a table from many documents."""

import json
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

import colpali_rag
from colpali_rag.answer.extraction.extract import INSTRUCTIONS
from colpali_rag.cli.options import (
    BASE_URL,
    LLM,
    Candidates,
    ExtraBody,
    IndexOptions,
    Instructions,
    Json,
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
from colpali_rag.cli.output import print_json, printable
from colpali_rag.types.tables import csv_bytes
from colpali_rag.util.atomic import atomic_write
from colpali_rag.util.strings import counted

app = typer.Typer()


@app.command()
@with_index
@with_reranker
def extract(
    options: IndexOptions,
    loaded_reranker: colpali_rag.Reranker | None,
    fields: Annotated[
        list[str], typer.Argument(help='Each as NAME or NAME=DESCRIPTION, such as "total=The amount due".')
    ],
    base_url: Annotated[str, BASE_URL],
    llm: Annotated[str, LLM],
    llm_api_key: LlmKey = None,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", dir_okay=False, help="A .csv or .jsonl file. By default, CSV on stdout."),
    ] = None,
    resume: Annotated[
        Path | None,
        typer.Option(dir_okay=False, help="Where replies are kept for a second run. By default OUTPUT.resume."),
    ] = None,
    where: Where = None,
    k: KOrAll = "3",
    mode: SearchMode = Mode.visual,
    candidates: Candidates = None,
    max_concurrency: Annotated[int, typer.Option(min=1, help="Requests under way at once.")] = 4,
    instructions: Instructions = None,
    with_text: WithText = False,
    max_images: MaxImages = 8,
    max_image_size: MaxImageSize = 1536,
    max_tokens: MaxTokens = None,
    timeout: Timeout = 300,
    extra_body: ExtraBody = None,
    as_json: Json = False,
) -> None:
    """Read the same fields from each document, check each value on its page, and write a table."""
    if output and output.suffix.lower() not in (".csv", ".jsonl"):
        raise typer.BadParameter("Its name must end in .csv or .jsonl.", param_hint="--output")
    if output and not output.parent.is_dir():
        raise typer.BadParameter(f"There is no folder {output.parent}.", param_hint="--output")
    resume = resume or (output and output.with_name(f"{output.name}.resume"))

    with options.open() as index:
        table = colpali_rag.extract(
            index,
            _described(fields),
            base_url=base_url,
            model=llm,
            api_key=llm_key(llm_api_key, base_url),
            where=json_object(where, "--where"),
            k=count_or_all(k),
            mode=mode.value,
            reranker=loaded_reranker,
            candidates=candidates,
            max_concurrency=max_concurrency,
            resume=resume,
            progress=sys.stderr.isatty() or _log_progress,
            instructions=INSTRUCTIONS if instructions is None else instructions,
            with_text=with_text,
            max_images=max_images,
            max_image_size=max_image_size,
            max_tokens=max_tokens,
            timeout=timeout,
            extra_body=json_object(extra_body, "--extra-body"),
        )

    _write(table, output, as_json)
    statuses = Counter(cell.status for row in table.rows for cell in row.cells.values())
    cells = ", ".join(f"{count:,} {status}" for status, count in statuses.most_common()) or "none"
    print(f"{counted(len(table.rows), 'row')}, {len(table.failed):,} failed. Cells: {cells}.", file=sys.stderr)
    if table.failed:
        if resume:
            print("Run the same command again to ask only for those that failed.", file=sys.stderr)
        raise typer.Exit(1)


def _described(fields: list[str]) -> dict[str, str]:
    described = {name.strip(): text.strip() for name, _, text in (field.partition("=") for field in fields)}
    if len(described) < len(fields):
        raise typer.BadParameter("Two fields have the same name.", param_hint="FIELDS")
    return described


def _log_progress(now: colpali_rag.Progress) -> None:
    if now.files_done % 50 == 0:
        print(f"{now.files_done:,} of {now.files_total:,} documents", file=sys.stderr)


def _write(table: colpali_rag.Table, output: Path | None, as_json: bool) -> None:
    if output and output.suffix.lower() == ".csv":
        table.to_csv(output)
    elif output:
        failed: list[dict[str, object]] = [
            {"source": entry.source, "cells": {}, "error": entry.reason} for entry in table.failed
        ]
        with atomic_write(output) as file:
            file.writelines(f"{json.dumps(line)}\n".encode() for line in [*table.to_dict()["rows"], *failed])

    if as_json:
        print_json(table.to_dict())
    elif not output:
        # A document's text must not steer the terminal.
        text = csv_bytes(table).decode("utf-8-sig").replace("\r\n", "\n")
        print(printable(text), end="")
