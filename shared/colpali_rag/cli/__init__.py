"""The `colpali-rag` command."""

import io
import logging
import os
import sys
from importlib import metadata
from typing import Annotated

import typer

from colpali_rag import ColPaliRagError
from colpali_rag.cli import extracting, indexing, integrity, managing, measuring, models, planning, searching, serving
from colpali_rag.cli.output import printable
from colpali_rag.errors import distribution_name

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # They print local variables, passwords among them.
    rich_markup_mode=None,
)
for module in (indexing, managing, integrity, searching, extracting, models, serving, measuring, planning):
    app.add_typer(module.app)


def _print_version(wanted: bool) -> None:
    if wanted:
        name = distribution_name()
        print(name, metadata.version(name))
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """Ask questions of PDFs as page images."""


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


class _Stderr(logging.Handler):
    """Looks stderr up for each line, since a progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr)


def main() -> None:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if isinstance(sys.stdout, io.TextIOWrapper):  # A file's name may be outside the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    handler = _Stderr()
    handler.setFormatter(_Formatter())
    logger = logging.getLogger("colpali_rag")
    logger.handlers = [handler]
    logger.propagate = False
    logger.setLevel(logging.INFO)
    try:
        app(prog_name="colpali-rag")
    except (ColPaliRagError, OSError) as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        sys.exit(1)
