"""Commands about a model alone."""

from pathlib import Path
from typing import Annotated

import typer

from colpali_rag import download_model
from colpali_rag.cli.options import Device, Dtype, Json, Resolution, Trust
from colpali_rag.cli.output import print_json, print_result, print_table
from colpali_rag.evaluation.diagnosis import diagnose

app = typer.Typer()


@app.command()
def download(
    model: Annotated[str, typer.Argument(help="A hub name or a folder.")],
    folder: Annotated[Path, typer.Argument(help="The folder to write.")],
    revision: Annotated[str | None, typer.Option(help="A branch, tag or commit on the hub.")] = None,
    trust_remote_code: Trust = False,
    as_json: Json = False,
) -> None:
    """Write a model to one folder that loads with no network and no cache."""
    target = download_model(model, folder, revision=revision, trust_remote_code=trust_remote_code)
    print_result(as_json, {"folder": str(target)}, f"Done. Use it with --model {target}")


@app.command()
def check(
    model: Annotated[
        str | None, typer.Argument(envvar="COLPALI_RAG_MODEL", help="A hub name, a folder, or a service's URL.")
    ] = None,
    resolution: Resolution = None,
    device: Device = None,
    dtype: Dtype = None,
    trust_remote_code: Trust = False,
    as_json: Json = False,
) -> None:
    """Load a model, see that it retrieves, and print what a bug report needs."""
    facts = diagnose(model, resolution=resolution, device=device, dtype=dtype, trust_remote_code=trust_remote_code)
    if as_json:
        print_json(facts)
    else:
        print_table(["", ""], facts.items())
    if not facts["ok"]:
        typer.echo("The model loaded, but did not find the right pages. Do not index with it.", err=True)
        raise typer.Exit(1)
