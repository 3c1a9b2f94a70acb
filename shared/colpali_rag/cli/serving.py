"""Commands that serve an index."""

import hashlib
import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from colpali_rag import Reranker
from colpali_rag.cli.options import (
    BASE_URL,
    LLM,
    ExtraBody,
    IndexOptions,
    LlmKey,
    Metadata,
    Password,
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
