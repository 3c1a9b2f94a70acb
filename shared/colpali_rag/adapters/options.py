"""Check options when an adapter is made, though it uses them only at the first file or question."""

from typing import TypedDict

from colpali_rag.answer.prompt import PromptOptions, check_prompt_values
from colpali_rag.errors import InputError, require_positive
from colpali_rag.index import PageIndex
from colpali_rag.index.options import refuse_unknown
from colpali_rag.reading.limits import Limits
from colpali_rag.reading.reader import Password
from colpali_rag.reading.sources import PathLike, locate
from colpali_rag.types import SearchOptions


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


def check_search_options(index: PageIndex, options: SearchOptions) -> None:
    """Only the index can say whether a filter makes sense. With no queries, it loads no model."""
    if options.where:
        index.search_many([], **options.keywords())
