"""An encoder that keeps the first numbers of another's vectors."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from colpali_rag.encoders.base import PROBE_QUERY, BaseEncoder, Prepared, QueryWord
from colpali_rag.errors import InputError
from colpali_rag.util.vectors import Vectors, narrow, unpack


class Narrowed(BaseEncoder):
    def __init__(self, inner: BaseEncoder, dim: int) -> None:
        width = inner.encode_queries([PROBE_QUERY])[0].shape[1]
        if dim > width:
            raise InputError(f"dim={dim}, but {inner.info.name} gives {width} numbers a vector. Omit dim, or lower it.")
        self.inner = inner
        self._dim = dim
        self.info = replace(inner.info, dim=dim)
        self.page_edge = inner.page_edge
        self.prepare = inner.prepare

    @property
    def batch_size(self) -> int:  # type: ignore[override]
        return self.inner.batch_size  # It falls when memory runs out.

    def encode_prepared(self, pages: Sequence[Prepared | Image.Image]) -> list[Vectors]:
        return [narrow(each, self._dim) for each in self.inner.encode_prepared(pages)]

    def encode_queries(self, texts: Sequence[str]) -> list[Vectors]:
        return [narrow(each, self._dim) for each in self.inner.encode_queries(texts)]

    def locate(self, size: tuple[int, int]) -> tuple[NDArray[np.int64], int]:
        return self.inner.locate(size)

    def extent(self, size: tuple[int, int]) -> tuple[float, float]:
        return self.inner.extent(size)

    def words(self, query: str) -> list[QueryWord]:
        return self.inner.words(query)

    def _probe(self) -> dict[str, Vectors]:
        return {name: narrow(unpack(packed), self._dim) for name, packed in self.inner.probe.items()}


def narrowed(encoder: BaseEncoder, dim: int | None) -> BaseEncoder:
    return encoder if dim is None or dim == encoder.info.dim else Narrowed(encoder, dim)
