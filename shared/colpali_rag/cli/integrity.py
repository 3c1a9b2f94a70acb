"""Commands that find damage, and mend it."""

from dataclasses import asdict

import typer

from colpali_rag.cli.options import IndexOptions, Json, Password, with_index
from colpali_rag.cli.output import exit_on_failure, print_json, printable

app = typer.Typer()


@app.command()
@with_index
def verify(options: IndexOptions, as_json: Json = False) -> None:
    """Check every page against its checksums. Exits with 1 if a document is damaged."""
    with options.open() as index:
        report = index.verify(progress=True)
    if as_json:
        print_json(asdict(report))
    else:
        print(f"{len(report.unchanged)} sound, {len(report.failed)} damaged")
        if report.failed:
            print(printable("Run `repair` to mend: " + ", ".join(entry.source for entry in report.failed)))
    exit_on_failure(report)


@app.command()
@with_index
def repair(options: IndexOptions, password: Password = None, as_json: Json = False) -> None:
    """Mend what `verify` finds. Exits with 1 if a document is still damaged."""
    with options.open() as index:
        report = index.repair(password=password, progress=True)
    if as_json:
        print_json(asdict(report))
    else:
        print(f"{len(report.added)} mended, {len(report.failed)} not mended")
        if report.failed:
            print(printable("Still damaged: " + ", ".join(entry.source for entry in report.failed)))
    exit_on_failure(report)
