"""Commands that fill, empty, describe and move an index."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from colpali_rag import Limits
from colpali_rag.cli.options import Compression, IndexOptions, Json, env, json_object, with_index
from colpali_rag.cli.output import finish, print_json, print_table, printable

app = typer.Typer()
_LIMITS = Limits()
Shards = Annotated[int | None, typer.Option(min=1, help="For a new collection on a server.")]
Replicas = Annotated[int | None, typer.Option(min=1, help="For a new collection on a server.")]


@app.command("index")
@with_index
def index_files(
    options: IndexOptions,
    paths: Annotated[list[str], typer.Argument(help="Files, folders or URLs.")],
    metadata: Annotated[str | None, typer.Option(help="A JSON object to store with each file.")] = None,
    password: Annotated[str | None, env("PASSWORD", "For locked PDFs.")] = None,
    root: Annotated[str | None, typer.Option(help="Name sources relative to this folder.")] = None,
    sync: Annotated[bool, typer.Option("--sync", help="Also remove what has left the folder.")] = False,
    allow_empty: Annotated[bool, typer.Option("--allow-empty", help="Let --sync take an empty folder.")] = False,
    compression: Annotated[Compression | None, typer.Option(help="For a new index.")] = None,
    image_size: Annotated[int | None, typer.Option(min=0, help="Of stored images; 0 stores none.")] = None,
    max_bytes: Annotated[int, typer.Option(min=1)] = _LIMITS.max_bytes,
    max_pages: Annotated[int, typer.Option(min=1)] = _LIMITS.max_pages,
    max_pixels: Annotated[int, typer.Option(min=1)] = _LIMITS.max_pixels,
    max_seconds: Annotated[float, typer.Option(min=0.001, help="For one page.")] = _LIMITS.max_seconds,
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
    settings: dict[str, Any] = {
        "compression": compression.value if compression else None,
        "image_size": ... if image_size is None else image_size or None,
        "limits": Limits(max_bytes, max_pages, max_pixels, max_seconds),
        "shards": shards,
        "replicas": replicas,
        "quantize": quantize,
    }
    adding: dict[str, Any] = {
        "metadata": json_object(metadata, "--metadata"),
        "password": password,
        "root": root,
    }
    if ray:
        from colpali_rag.distributed import add_with_ray

        report = add_with_ray(paths, workers=workers, progress=True, **adding, **options.arguments(), **settings)
    else:
        with options.open(create=True, **settings) as index:
            if sync:
                report = index.sync(paths[0], allow_empty=allow_empty, progress=True, **adding)
            else:
                report = index.add(paths, progress=True, **adding)
    finish(report, as_json)


@app.command()
@with_index
def info(options: IndexOptions, as_json: Json = False) -> None:
    """Show an index's settings and documents."""
    with options.open() as index:
        settings, documents = index.info(), index.documents()
    if as_json:
        print_json({**settings, "sources": [asdict(document) for document in documents]})
    else:
        print_table(["", ""], settings.items())
        print()
        print_table(["Source", "Pages", "Metadata"], ((d.source, d.pages, d.metadata or "") for d in documents))


@app.command()
@with_index
def delete(
    options: IndexOptions,
    sources: Annotated[list[str], typer.Argument(help="Sources, or unambiguous file names.")],
    as_json: Json = False,
) -> None:
    """Remove documents and their images."""
    removed = []
    with options.open() as index:
        for source in sources:
            removed.append(document := index.delete(source))
            if not as_json:
                print(printable(f"Removed {document.source} ({document.pages} pages)"))
    if as_json:
        print_json({"removed": [asdict(document) for document in removed]})


@app.command()
@with_index
def export(options: IndexOptions, file: Path, as_json: Json = False) -> None:
    """Back an index up to one file."""
    with options.open() as index:
        index.export(file)
        pages = index.count()
    if as_json:
        print_json({"file": str(file), "pages": pages})
    else:
        print(printable(f"Wrote {pages} pages to {file}"))


@app.command("import")
@with_index
def import_archive(
    options: IndexOptions, file: Path, shards: Shards = None, replicas: Replicas = None, as_json: Json = False
) -> None:
    """Add an exported file to an index, embedded or on a server, without embedding again."""
    with options.open(create=True, shards=shards, replicas=replicas) as index:
        report = index.import_archive(file, progress=True)
    finish(report, as_json)
