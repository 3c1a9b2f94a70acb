"""LlamaIndex's response modes, as the calls to the model that each makes."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

from colpali_rag import InputError, Page

ResponseMode = Literal["compact", "simple_summarize", "refine", "tree_summarize", "accumulate", "compact_accumulate"]
Context = Page | str

ACCUMULATING = ("accumulate", "compact_accumulate")
_TAKEN = get_args(ResponseMode)
_INSTEAD = {
    "no_text": "Use as_retriever(), which gives the pages.",
    "context_only": "Use as_retriever(), whose nodes have the pages' text.",
    "generation": "Call the model yourself.",
}


@dataclass(frozen=True)
class Call:
    """One request. Its pages keep the numbers that they have among all of them, so that citations hold."""

    contexts: Sequence[Context]
    first_number: int = 1
    # What earlier calls answered: one answer to improve, or several to join.
    to_refine: str | None = None
    to_join: list[str] = field(default_factory=list)


def checked_mode(mode: object) -> str:
    name = str(getattr(mode, "value", mode))
    if name in _INSTEAD:
        raise InputError(f"response_mode={name!r} shows the model no pages. {_INSTEAD[name]}")
    if name not in _TAKEN:
        raise InputError(f"response_mode is one of {', '.join(_TAKEN)}, not {name!r}.")
    return name


def calls_for(mode: str, contexts: Sequence[Context], at_once: int) -> Generator[Call, str, Call | str]:
    """Yields each call but the last, and is sent its answer. Returns the last, which may stream, or the answer."""
    size = 1 if mode in ("refine", "accumulate") else at_once
    starts = range(0, len(contexts), size)
    if mode in ("compact", "simple_summarize") or (len(starts) <= 1 and mode not in ACCUMULATING):
        return Call(contexts)

    answers: list[str] = []
    for start in starts:
        call = Call(contexts[start : start + size], start + 1, answers[-1] if answers and mode == "refine" else None)
        if mode == "refine" and start == starts[-1]:
            return call
        answers.append((yield call))

    if mode == "tree_summarize":
        return Call([], to_join=answers)
    return "\n---------------------\n".join(f"Response {at}: {answer}" for at, answer in enumerate(answers, 1))
