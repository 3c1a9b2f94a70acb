"""Commands that fill, empty, describe and move an index."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from colpali_rag import InputError, Limits, NotFoundError
from colpali_rag.cli.options import (
    Compression,
    IndexOptions,
    Json,
    Password,
    Writing,
    json_object,
    warn_unused,
    with_index,
)
from colpali_rag.cli.output import exit_on_failure, finish, print_json, print_table, printable

app = typer.Typer()
_LIMITS = Limits()
Shards = Annotated[int | None, typer.Option(min=1, help="How many shards a new collection on a server has.")]
Replicas = Annotated[int | None, typer.Option(min=1, help="How many copies a new collection on a server has.")]


@app.command("index")
@with_index
def index_files(
    options: IndexOptions,
    context: typer.Context,
    paths: Annotated[list[str], typer.Argument(help="Files, folders or URLs.")],
    metadata: Annotated[str | None, typer.Option(help="A JSON object to store with each file.")] = None,
    password: Password = None,
    root: Annotated[str | None, typer.Option(help="Name sources relative to this folder.")] = None,
    sync: Annotated[bool, typer.Option("--sync", help="Also remove what has left the folder.")] = False,
    allow_empty: Annotated[bool, typer.Option("--allow-empty", help="Let --sync take an empty folder.")] = False,
    compression: Annotated[Compression | None, typer.Option(help="How small a new index keeps its vectors.")] = None,
    image_size: Annotated[
        int | None, typer.Option(min=0, help="The longest edge of stored images; 0 stores none.")
    ] = None,
    max_bytes: Annotated[int, typer.Option(min=1, help="Refuse a file of more bytes.")] = _LIMITS.max_bytes,
    max_pages: Annotated[int, typer.Option(min=1, help="Refuse a file of more pages.")] = _LIMITS.max_pages,
    max_pixels: Annotated[int, typer.Option(min=1, help="Refuse an image of more pixels.")] = _LIMITS.max_pixels,
    max_seconds: Annotated[
        float, typer.Option(min=0.001, help="The longest that reading one page may take.")
    ] = _LIMITS.max_seconds,
    shards: Shards = None,
    replicas: Replicas = None,
    quantize: Annotated[bool, typer.Option("--quantize", help="Keep an int8 copy in the server's memory.")] = False,
    ray: Annotated[bool, typer.Option("--ray", help="Spread the files over a Ray cluster's GPUs.")] = False,
    workers: Annotated[int | None, typer.Option(min=1, help="Ray workers; one a GPU by default.")] = None,
    as_json: Json = False,
) -> None:
    """Add PDFs and images. Run it again to take in changes, or to finish an interrupted run."""
    if sync and (ray or len(paths) > 1):
        raise typer.BadParameter("It takes one folder, and no --ray.", param_hint="--sync")
    if not ray:
        warn_unused(context, "workers", without="--ray")
    if not sync:
        warn_unused(context, "allow_empty", without="--sync")
    writing = Writing(
        compression=compression.value if compression else None,
        limits=Limits(max_bytes, max_pages, max_pixels, max_seconds),
        shards=shards,
        replicas=replicas,
        quantize=quantize,
    )
    if image_size is not None:
        writing["image_size"] = image_size or None
    fields = json_object(metadata, "--metadata")
    if ray:
        from colpali_rag.distributed import add_with_ray

        report = add_with_ray(
            paths,
            options.index,
            workers=workers,
            metadata=fields,
            password=password,
            root=root,
            progress=True,
            **options.keywords(),
            **writing,
        )
    else:
        with options.open(create=True, **writing) as index:
            if sync:
                report = index.sync(
                    paths[0], allow_empty=allow_empty, metadata=fields, password=password, root=root, progress=True
                )
            else:
                report = index.add(paths, metadata=fields, password=password, root=root, progress=True)
    finish(report, as_json)
    if not (report.added or report.unchanged or report.removed or (sync and allow_empty)):
        raise typer.Exit(1)  # The library has logged why.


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
        settings["agreement"] = _agreement(settings["agreement"])
        print_table(["", ""], settings.items())
        print()
        print_table(["Source", "Pages", "Metadata"], ((d.source, d.pages, d.metadata or "") for d in documents))
        if unfinished:
            print()
            print_table(["Unfinished"], ([source] for source in unfinished))
            print("\nWriting these was interrupted. Index them again to finish, or run `repair` to free their space.")


def _agreement(share: float | None) -> str:
    if share is None:
        return "every search is exact"
    return f"the default search returns {share:.1%} of the exact top 5"


@app.command()
@with_index
def delete(
    options: IndexOptions,
    sources: Annotated[list[str], typer.Argument(help="Sources, or unambiguous file names.")],
    as_json: Json = False,
) -> None:
    """Remove documents and their images."""
    removed = []
    failed = []
    with options.open() as index:
        for source in dict.fromkeys(sources):
            try:
                document = index.delete(source)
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
    options: IndexOptions, file: Annotated[Path, typer.Argument(help="The file to write.")], as_json: Json = False
) -> None:
    """Back an index up to one file."""
    with options.open() as index:
        report = index.export(file)
    pages = sum(entry.pages for entry in report.added)
    if as_json:
        print_json({"file": str(file), "pages": pages, **asdict(report)})
    else:
        print(printable(f"Wrote {pages} pages to {file}"))
        if report.failed:  # The reasons have been logged.
            damaged = ", ".join(entry.source for entry in report.failed)
            print(printable(f"Not counted, and left out in part or whole: {damaged}"))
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
