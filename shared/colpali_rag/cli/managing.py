"""Commands that list, count and change what an index holds."""

from dataclasses import asdict
from typing import Annotated

import typer

from colpali_rag import list_collections
from colpali_rag.cli.options import Exact, IndexOptions, Json, Where, json_object, with_index
from colpali_rag.cli.output import print_json, print_result, print_table

app = typer.Typer()


@app.command()
@with_index
def documents(
    options: IndexOptions,
    where: Where = None,
    limit: Annotated[int | None, typer.Option(min=1, help="The most to list.")] = None,
    after: Annotated[str | None, typer.Option(help="The last source listed before, to go on from it.")] = None,
    as_json: Json = False,
) -> None:
    """List documents, in order of source."""
    condition = json_object(where, "--where")
    with options.open() as index:
        listed = index.documents(condition, limit=limit, after=after)
    if as_json:
        print_json([asdict(document) for document in listed])
    else:
        print_table(
            ["Source", "Pages", "Metadata"], ((each.source, each.pages, each.metadata or "") for each in listed)
        )


@app.command()
@with_index
def count(options: IndexOptions, where: Where = None, as_json: Json = False) -> None:
    """Count pages."""
    condition = json_object(where, "--where")
    with options.open() as index:
        pages = index.count(condition)
    print_json({"pages": pages} if as_json else pages)


@app.command("update-metadata")
@with_index
def update_metadata(
    options: IndexOptions,
    source: Annotated[str, typer.Argument(help="A source, or an unambiguous file name.")],
    metadata: Annotated[str, typer.Argument(help="A JSON object.")],
    replace: Annotated[bool, typer.Option("--replace", help="Remove the keys that it lacks.")] = False,
    exact: Exact = False,
    as_json: Json = False,
) -> None:
    """Change a document's metadata, with neither its file nor the model."""
    changes = json_object(metadata, "METADATA") or {}
    with options.open() as index:
        document = index.update_metadata(source, changes, merge=not replace, exact=exact)
    print_result(as_json, asdict(document), f"{document.source}: {document.metadata}")


@app.command()
@with_index
def collections(options: IndexOptions, as_json: Json = False) -> None:
    """List the indexes in a folder or on a server."""
    names = list_collections(options.index, api_key=options.qdrant_api_key, grpc_port=options.grpc_port)
    print_result(as_json, names, "\n".join(names) or f"There is no index at {options.index}.")


@app.command()
@with_index
def drop(
    options: IndexOptions,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    as_json: Json = False,
) -> None:
    """Remove one collection, with all that it holds."""
    with options.open() as index:
        if not yes:
            typer.confirm(
                f"Remove {options.collection!r} and its {index.count():,} pages for good?", abort=True, err=True
            )
        index.drop()
    print_result(as_json, {"dropped": options.collection}, f"Dropped {options.collection}")
