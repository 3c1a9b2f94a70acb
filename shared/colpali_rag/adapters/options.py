"""Check options when an adapter is made, though it uses them only at the first file or question."""

from typing import TypedDict, get_args

from colpali_rag.answer.prompt import PromptOptions, check_prompt_values
from colpali_rag.errors import InputError, require_positive
from colpali_rag.index import PageIndex
from colpali_rag.index.options import refuse_unknown
from colpali_rag.reading.limits import Limits
from colpali_rag.reading.reader import Password
from colpali_rag.reading.sources import PathLike, locate
from colpali_rag.types import Mode, Where


class ReadOptions(TypedDict, total=False):
    """The keyword arguments of `read_pages`, which describes each."""

    password: Password
    name: str | None
    root: PathLike | None
    image_size: int
    limits: Limits | None


def check_read_options(options: ReadOptions) -> None:
    refuse_unknown(options, ReadOptions)
    if "image_size" in options:
        require_positive("image_size", options["image_size"])
    limits = options.get("limits")
    if limits and not isinstance(limits, Limits):
        raise InputError(f"limits must be a colpali_rag.Limits, not {limits!r}.")
    root = options.get("root")
    if root is not None:
        locate(root)


def check_prompt_options(options: PromptOptions) -> None:
    refuse_unknown(options, PromptOptions)
    check_prompt_values(**options)


def check_search_options(
    index: PageIndex,
    where: Where | None,
    mode: Mode,
    max_per_document: int | None,
    min_score: float | None,
    neighbours: int,
) -> None:
    if mode not in get_args(Mode):
        raise InputError(f"mode must be visual, text or hybrid, not {mode!r}.")
    if max_per_document is not None:
        require_positive("max_per_document", max_per_document)
    if where or min_score is not None or neighbours != 0:  # With no queries, this checks them and loads no model.
        index.search_many([], where=where, mode=mode, min_score=min_score, neighbours=neighbours)
