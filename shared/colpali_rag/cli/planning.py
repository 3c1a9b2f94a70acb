"""The command that sizes and prices a deployment."""

from dataclasses import replace
from typing import Annotated, Any

import typer
from rich.filesize import decimal

from colpali_rag import InputError
from colpali_rag.cli.options import (
    Device,
    Json,
    Originals,
    Resolution,
    env,
    warn_unused,
)
from colpali_rag.cli.output import print_json, print_table
from colpali_rag.evaluation import capacity
from colpali_rag.evaluation.serving_plan import Basis, Figure, gpu_budget, query_costs

app = typer.Typer()
_WHY_NONE = {
    "break_even_queries_a_month": "The hosted API is cheaper, even than a machine that is always busy.",
    "vllm_gpu_memory_utilization": "The two models do not fit. Take a smaller one, or lower --context-tokens.",
}


@app.command()
def plan(
    context: typer.Context,
    pages: Annotated[int, typer.Option(min=1, help="How many pages you expect.")],
    measure: Annotated[str | None, typer.Option(help="Index this file or folder to measure the rest.")] = None,
    pages_per_second: Annotated[
        float | None, typer.Option("--pages-per-second", "--rate", min=1e-6, help="How fast you index.")
    ] = None,
    price_per_hour: Annotated[
        float | None, typer.Option("--price-per-hour", "--price", min=0, help="What an hour of the machine costs.")
    ] = None,
    vectors_per_page: Annotated[
        int | None, typer.Option(min=1, help="How many the model makes, before compression.")
    ] = None,
    dim: Annotated[int | None, typer.Option(min=1, help="The length of each vector.")] = None,
    image_kb: Annotated[float | None, typer.Option(min=0, help="Of a stored image; 0 if none is stored.")] = None,
    original_kb: Annotated[
        float | None, typer.Option(min=0, help="Of your files, for each page, where they are kept in place of images.")
    ] = None,
    originals: Originals = None,
    model: Annotated[str | None, env("MODEL", "The model to plan for, if it is not the default.")] = None,
    resolution: Resolution = None,
    device: Device = None,
    queries_per_second: Annotated[float | None, typer.Option(min=1e-6, help="How many the machine answers.")] = None,
    api_price: Annotated[float | None, typer.Option(min=0, help="What a hosted API asks for 1,000 queries.")] = None,
    answer_model: Annotated[
        str | None, typer.Option(help="The hub name or folder of a model that shares the GPU.")
    ] = None,
    gpu_gb: Annotated[float | None, typer.Option(min=1, help="The GPU's memory.")] = None,
    context_tokens: Annotated[int, typer.Option(min=1, help="The longest conversation, with its images.")] = 32_768,
    as_json: Json = False,
) -> None:
    """Predict disk, memory, indexing time, the cost of queries, and how to share a GPU."""
    if (answer_model is None) != (gpu_gb is None):
        raise InputError("A GPU budget needs both --answer-model and --gpu-gb.")
    if answer_model is None:
        warn_unused(context, "context_tokens", without="--answer-model")
    if api_price is not None and (price_per_hour is None or not (queries_per_second or measure)):
        raise InputError("--api-price needs --price-per-hour, and --queries-per-second or --measure.")
    if originals is False and original_kb:
        raise typer.BadParameter("--no-originals keeps none. Omit one of the two.", param_hint="--original-kb")
    if originals and not measure and original_kb is None:
        raise typer.BadParameter("Give --original-kb, or --measure with a sample.", param_hint="--originals")
    if measure:
        page = capacity.measure(measure, model=model, resolution=resolution, device=device, originals=originals)
    elif vectors_per_page and dim:
        warn_unused(context, "resolution", "device", *([] if answer_model else ["model"]), without="--measure")
        page = capacity.PageProfile()
    else:
        if model is None:
            warn_unused(context, "device", without="--measure or --model")
        page = capacity.profile_of(model, resolution, device)
    if image_kb is not None or original_kb is not None:
        page = replace(page, image_bytes=round(1000 * (image_kb or 0)), original_bytes=round(1000 * (original_kb or 0)))
    page = replace(
        page,
        vectors=vectors_per_page or page.vectors,
        dim=dim or page.dim,
        pages_per_second=pages_per_second or page.pages_per_second,
        queries_per_second=queries_per_second or page.queries_per_second,
    )
    if price_per_hour is not None and not (page.pages_per_second or page.queries_per_second):
        raise InputError(
            "A cost needs a rate. Give --pages-per-second, --queries-per-second, or --measure with a sample."
        )
    result = capacity.plan(pages, page, price_per_hour)

    def figure(value: float | None, given: object) -> Figure:
        basis: Basis = "given" if given is not None else "measured" if measure else "computed"
        return Figure(value, basis)

    known = {
        "vectors_a_page": figure(page.vectors, vectors_per_page),
        "pages_per_second": figure(page.pages_per_second, pages_per_second),
        "price_per_hour": Figure(price_per_hour, "given"),
        "indexing_hours": Figure(result["hours"], "computed"),
        "indexing_cost": Figure(result["cost"], "computed"),
        "queries_per_second": figure(page.queries_per_second, queries_per_second),
    }
    figures = {name: each for name, each in known.items() if each.value is not None}
    if page.queries_per_second and price_per_hour is not None:
        figures |= query_costs(figures["queries_per_second"], price_per_hour, api_price)
    if answer_model and gpu_gb:
        figures |= gpu_budget(model, page.vectors, answer_model, round(gpu_gb * 10**9), context_tokens)

    if as_json:
        print_json(result | {"figures": {name: each._asdict() for name, each in figures.items()}})
        return
    _print_sizes(pages, page, result)
    if not measure and image_kb is None and original_kb is None and originals is None:
        print("\nA new index keeps your files in place of images. For their size, give --original-kb or --measure.")
    _print_figures(figures)


def _print_sizes(pages: int, page: capacity.PageProfile, result: dict[str, Any]) -> None:
    shown = f"{decimal(page.image_bytes)} of image and {decimal(page.original_bytes)} of original"
    print(f"{pages:,} pages, each with {page.vectors} vectors of {page.dim}, {shown}\n")
    columns = ["Compression", "Vectors", "Images", "Originals", "Other", "Disk", "Memory", "With vectors cached"]
    print_table(columns, ([name, *map(decimal, row.values())] for name, row in result["sizes"].items()))
    print(f"\nThose sizes are computed. A new index of this model is {page.compression!r}, unless you choose.")


def _print_figures(figures: dict[str, Figure]) -> None:
    print()
    print_table(["Figure", "Value", "Basis"], map(_row, figures.items()))
    if "indexing_hours" not in figures:
        print("\nFor time and cost, give --pages-per-second, or --measure with a sample.")
    for name, why in _WHY_NONE.items():
        if name in figures and figures[name].value is None:
            print(f"\n{why}")


def _row(named: tuple[str, Figure]) -> list[str]:
    name, (value, basis) = named
    if value is None:
        shown = "none"
    elif name.endswith("_bytes"):
        shown = decimal(int(value))
    else:
        shown = f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"
    return [name.removesuffix("_bytes").replace("_", " "), shown, basis]
