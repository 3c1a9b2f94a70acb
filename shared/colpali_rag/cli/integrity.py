"""Commands that find damage, and mend it."""

from dataclasses import asdict

import typer

from colpali_rag.cli.options import IndexOptions, Json, Password, with_index
from colpali_rag.cli.output import exit_on_failure, list_failed, print_result

app = typer.Typer()


@app.command()
@with_index
def verify(options: IndexOptions, as_json: Json = False) -> None:
    """Check every page against its checksums. Exits with 1 if a document is damaged."""
    with options.open() as index:
        report = index.verify(progress=True)
    print_result(
        as_json,
        asdict(report),
        f"{len(report.unchanged)} sound, {len(report.failed)} damaged",
        list_failed("Run `repair` to mend", report),
    )
    exit_on_failure(report)


@app.command()
@with_index
def repair(options: IndexOptions, password: Password = None, as_json: Json = False) -> None:
    """Mend what `verify` finds. Exits with 1 if a document is still damaged."""
    with options.open() as index:
        report = index.repair(password=password, progress=True)
    print_result(
        as_json,
        asdict(report),
        f"{len(report.added)} mended, {len(report.failed)} not mended",
        list_failed("Still damaged", report),
    )
    exit_on_failure(report)
