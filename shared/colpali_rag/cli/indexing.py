"""Commands that fill, empty, describe and move an index."""

import json
import sys
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

import typer

from colpali_rag import InputError, NotFoundError, PageIndex, Report
from colpali_rag.cli.options import (
    Exact,
    IndexOptions,
    Json,
    Metadata,
    Ocr,
    Password,
    Replicas,
    Root,
    Shards,
    Where,
    Writing,
    env,
    json_object,
    warn_unused,
    with_index,
    with_writing,
)
from colpali_rag.cli.output import (
    exit_on_failure,
    finish,
    list_failed,
    print_json,
    print_report,
    print_result,
    print_table,
    printable,
)
from colpali_rag.cli.waiting import GO_ON, OCR_GOES_ON, embed_pending, resumable, say_pending
from colpali_rag.util.names import file_name_of

app = typer.Typer()


@app.command("index")
@with_index
@with_writing
def index_files(
    options: IndexOptions,
    writing: Writing,
    context: typer.Context,
    paths: Annotated[list[str], typer.Argument(help="Files, folders or URLs.")],
    metadata: Metadata = None,
    password: Password = None,
    root: Root = None,
    wait: Annotated[
        bool, typer.Option("--wait/--no-wait", help="Embed the pages, or return once their text is searchable.")
    ] = True,
    sync: Annotated[bool, typer.Option("--sync", help="Also remove what has left the folder.")] = False,
    watch: Annotated[bool, typer.Option("--watch", help="Sync the folder, now and whenever it changes.")] = False,
    allow_empty: Annotated[bool, typer.Option("--allow-empty", help="Let --sync take an empty folder.")] = False,
    ray: Annotated[bool, typer.Option("--ray", help="Spread the files over a Ray cluster's GPUs.")] = False,
    workers: Annotated[int | None, typer.Option(min=1, help="Ray workers; one a GPU by default.")] = None,
    as_json: Json = False,
) -> None:
    """Add PDFs, Office files and images. Run it again to take in changes, or to finish an interrupted run."""
    if (sync or watch) and (ray or len(paths) > 1):
        raise typer.BadParameter("It takes one folder, and no --ray.", param_hint="--watch" if watch else "--sync")
    if ray and not wait:
        raise typer.BadParameter("Ray's workers embed as they read. Omit it, or omit --ray.", param_hint="--no-wait")
    if not ray:
        warn_unused(context, "workers", without="--ray")
    if not (sync or watch):
        warn_unused(context, "allow_empty", without="--sync")
    adding: dict[str, Any] = {
        "metadata": json_object(metadata, "--metadata"),
        "password": password,
        "root": root,
        "progress": True,
    }
    if ray:
        from colpali_rag.distributed import add_with_ray

        report = add_with_ray(paths, options.index, workers=workers, **adding, **options.keywords(), **writing)
        print_report(report, as_json)
    else:
        with options.open(create=True, **writing) as index:
            if watch:
                _follow(index, paths[0], allow_empty, adding, as_json)
                return
            # Without originals, a text pass would store a lossless draft of every page.
            one_pass = wait and not index.info()["originals"]
            if sync:
                report = index.sync(paths[0], allow_empty=allow_empty, wait=one_pass, **adding)
            else:
                report = index.add(paths, wait=one_pass, **adding)
            print_report(report, as_json)
            if wait and not one_pass and _did_something(report):
                embed_pending(index)
            else:
                say_pending(index.pending(), OCR_GOES_ON if writing["ocr"] else GO_ON)
    exit_on_failure(report)
    if not (_did_something(report) or (sync and allow_empty)):
        raise typer.Exit(1)  # The library has logged why.


def _did_something(report: Report) -> bool:
    return bool(report.added or report.unchanged or report.removed)


def _follow(index: PageIndex, folder: str, allow_empty: bool, adding: dict[str, Any], as_json: bool) -> None:
    reports = index.watch(folder, allow_empty=allow_empty, **adding)
    typer.echo(printable(f"Watching {folder}. Ctrl-C stops it, and loses nothing."), err=True)
    with resumable(index):
        for report in reports:
            if as_json:
                print(json.dumps(asdict(report)), flush=True)
            elif report != Report():
                print_report(report, as_json=False)
            say_pending(index.pending(), "Embedding goes on behind.")


@app.command("wait")
@with_index
def wait_for_pages(
    options: IndexOptions,
    timeout: Annotated[float | None, typer.Option(min=0, help="Give up after this many seconds.")] = None,
    ocr: Ocr = False,
    as_json: Json = False,
) -> None:
    """Embed the pending pages, or wait for the process that is doing so. Exits with 1 if some are left."""
    with options.open(ocr=ocr) as index:
        is_done = embed_pending(index, timeout)
        pending = index.pending()
    print_result(as_json, {"pending": pending}, "Every page is embedded." if is_done else "")
    if not is_done:
        say_pending(pending, "The time ran out. Run `colpali-rag wait` again to go on.")
        raise typer.Exit(1)


@app.command()
@with_index
@with_writing
def reindex(
    options: IndexOptions,
    writing: Writing,
    location: Annotated[str, typer.Argument(help="The new index: a folder, or a Qdrant server's URL.")],
    to_collection: Annotated[str | None, typer.Option(help="The new index's name there; the same by default.")] = None,
    to_qdrant_api_key: Annotated[str | None, env("TO_QDRANT_API_KEY", "The key of another Qdrant server.")] = None,
    to_grpc_port: Annotated[int | None, typer.Option(min=1, help="That server's gRPC port, if not 6334.")] = None,
    as_json: Json = False,
) -> None:
    """Build another index from this one alone. --model, --resolution, --dim and --compression are the new one's."""
    place: dict[str, Any] = {"collection": to_collection or options.collection, **writing}
    if to_qdrant_api_key:
        place["api_key"] = to_qdrant_api_key
    if to_grpc_port:
        place["grpc_port"] = to_grpc_port
    with replace(options, model=None, resolution=None, dim=None).open() as index:
        report = index.reindex(
            location, model=options.model, resolution=options.resolution, dim=options.dim, progress=True, **place
        )
    finish(report, as_json)


@app.command()
@with_index
def original(
    options: IndexOptions,
    source: Annotated[str, typer.Argument(help="A source, or an unambiguous file name.")],
    file: Annotated[
        Path | None, typer.Argument(help="The file or folder to write to, or - for stdout. By default, here.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Overwrite a file that exists.")] = False,
    exact: Exact = False,
    as_json: Json = False,
) -> None:
    """Get a document's file back, as it was added."""
    if as_json and str(file) == "-":
        raise typer.BadParameter("The file itself goes to stdout. Name a file to write.", param_hint="--json")
    with options.open() as index:
        data = index.original(source, exact=exact)
    if str(file) == "-":
        sys.stdout.buffer.write(data)
        return
    target = file or Path()
    if target.is_dir():
        target /= Path(file_name_of(source)).name
    try:
        with target.open("wb" if force else "xb") as stream:
            stream.write(data)
    except FileExistsError:
        raise InputError(f"{target} exists. Name another file, or give --force to overwrite it.") from None
    print_result(as_json, {"file": str(target), "bytes": len(data)}, f"Wrote {target}")


@app.command()
@with_index
def info(options: IndexOptions, as_json: Json = False) -> None:
    """Show an index's settings and documents."""
    with options.open() as index:
        settings = index.info()
        documents = index.documents()
    if as_json:
        print_json({**settings, "sources": [asdict(document) for document in documents]})
    else:
        unfinished = settings.pop("unfinished")
        error = settings.pop("embedding_error")
        settings["agreement"] = _agreement(settings["agreement"])
        print_table(["", ""], settings.items())
        print()
        print_table(["Source", "Pages", "Metadata"], ((d.source, d.pages, d.metadata or "") for d in documents))
        if error:
            print(printable(f"\nEmbedding has stopped. {error}\nRun `colpali-rag wait` to try again."))
        if unfinished:
            print()
            print_table(["Unfinished"], ([source] for source in unfinished))
            print("\nWriting or removing these was interrupted. Do it again to finish, or run `repair` to free them.")


def _agreement(share: float | None) -> str:
    if share is None:
        return "every search is exact"
    return f"the default search returns {share:.1%} of the exact top 5"


@app.command()
@with_index
def delete(
    options: IndexOptions,
    sources: Annotated[list[str] | None, typer.Argument(help="Sources, or unambiguous file names.")] = None,
    where: Annotated[str | None, typer.Option(help="In their place, the documents that pass this JSON filter.")] = None,
    exact: Exact = False,
    as_json: Json = False,
) -> None:
    """Remove documents and their images."""
    if bool(sources) == (where is not None):
        raise typer.BadParameter("Give either sources or --where.")
    if exact and not sources:
        raise typer.BadParameter("It is for sources, and --where takes none.", param_hint="--exact")
    if not sources:
        condition = json_object(where, "--where") or {}
        with options.open() as index:
            report = index.delete_where(condition)
        print_result(as_json, asdict(report), report)
        return
    removed = []
    failed = []
    with options.open() as index:
        for source in dict.fromkeys(sources):
            try:
                document = index.delete(source, exact=exact)
            except (InputError, NotFoundError) as error:
                failed.append({"source": source, "reason": str(error)})
                typer.echo(printable(f"Error: {source} was not removed. {error}"), err=True)
                continue
            removed.append(document)
            if not as_json:
                print(printable(f"Removed {document.source} ({document.pages} pages)"))
    if as_json:
        print_json({"removed": [asdict(document) for document in removed], "failed": failed})
    if failed:
        raise typer.Exit(1)


@app.command()
@with_index
def export(
    options: IndexOptions,
    file: Annotated[Path, typer.Argument(help="The file to write.")],
    where: Where = None,
    as_json: Json = False,
) -> None:
    """Back an index up to one file."""
    with options.open() as index:
        report = index.export(file, where=json_object(where, "--where"))
    pages = sum(entry.pages for entry in report.added)
    print_result(
        as_json,
        {"file": str(file), "pages": pages, **asdict(report)},
        f"Wrote {pages} pages to {file}",
        list_failed("Not counted, and left out in part or whole", report),
    )
    exit_on_failure(report)


@app.command("import")
@with_index
def import_archive(
    options: IndexOptions,
    file: Annotated[Path, typer.Argument(help="A file that `export` wrote.")],
    shards: Shards = None,
    replicas: Replicas = None,
    as_json: Json = False,
) -> None:
    """Add an exported file to an index, embedded or on a server, without embedding again."""
    with options.open(create=True, shards=shards, replicas=replicas) as index:
        report = index.import_archive(file, progress=True)
    finish(report, as_json)
