"""Give a response its checked `citations`. Its `metadata` is left alone, since programs read that by node."""

import asyncio
from collections.abc import AsyncGenerator, Generator, Sequence
from typing import Any, TypeVar

from llama_index.core.schema import NodeWithScore

from colpali_rag import Citation, PageIndex
from colpali_rag.adapters import cite, list_sources

_Response = TypeVar("_Response")


class Citing:
    """One answer's. The list is filled once all of its text is known."""

    def __init__(self, nodes: Sequence[NodeWithScore], index: PageIndex | None) -> None:
        self._nodes = nodes
        self._index = index
        self._citations: list[Citation] = []

    def attach(self, response: _Response) -> _Response:
        vars(response)["citations"] = self._citations
        return response

    def check(self, text: str) -> None:
        self._citations[:] = cite(text, self._nodes, self._index)

    async def acheck(self, text: str) -> None:
        await asyncio.to_thread(self.check, text)

    def with_names(self, text: str) -> str:
        """The text that was checked, with each number replaced by what it stands for."""
        marks: dict[tuple[int, int], list[str]] = {}
        for citation in self._citations:
            name = list_sources([citation.page], numbered=False) if citation.page else "no page"
            marks.setdefault(citation.span, []).append(name)
        for (start, end), names in reversed(marks.items()):
            text = f"{text[:start]}[{'; '.join(names)}]{text[end:]}"
        return text

    def stream(self, pieces: Any) -> Generator[str, None, None]:
        text = ""
        for piece in pieces:
            text += piece
            yield piece
        self.check(text)

    async def astream(self, pieces: Any) -> AsyncGenerator[str, None]:
        text = ""
        async for piece in pieces:
            text += piece
            yield piece
        await self.acheck(text)
