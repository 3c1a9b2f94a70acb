"""The calls that one process makes of another's encoder, whether over HTTP or through an index's folder."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from colpali_rag.encoders.base import BaseEncoder, QueryWord
from colpali_rag.util.strings import check_queries
from colpali_rag.util.vectors import Vectors

# What each call means, on the side that has the encoder. Arguments and results are plain values and arrays.
CALLS: dict[str, Callable[..., Any]] = {
    "describe": lambda encoder: {
        "info": asdict(encoder.info),
        "probe": encoder.probe,
        "page_edge": encoder.page_edge,
        "batch_size": encoder.batch_size,
    },
    "pages": lambda encoder, pages: encoder.encode_pages([Image.fromarray(page) for page in pages]),
    "queries": lambda encoder, texts: encoder.encode_queries(texts),
    "locate": lambda encoder, size: encoder.locate(size),
    "extent": lambda encoder, size: encoder.extent(size),
    "words": lambda encoder, query: encoder.words(query),
}


class ProxyEncoder(BaseEncoder):
    """An encoder whose work is done elsewhere. A subclass says how one of `CALLS` gets there."""

    @abstractmethod
    def _call(self, call: str, argument: Any) -> Any: ...

    def encode_prepared(self, pages: Sequence[Any]) -> list[Vectors]:
        return list(self._call("pages", [np.asarray(page) for page in pages]))

    def encode_queries(self, texts: Sequence[str]) -> list[Vectors]:
        return list(self._call("queries", check_queries(texts)))

    def locate(self, size: tuple[int, int]) -> tuple[NDArray[np.int64], int]:
        grid, count = self._call("locate", size)
        return np.asarray(grid), count

    def extent(self, size: tuple[int, int]) -> tuple[float, float]:
        width, height = self._call("extent", size)
        return width, height

    def words(self, query: str) -> list[QueryWord]:
        return [(word, rows) for word, rows in self._call("words", query)]
