"""What is too long for a row, in blocks: a page's vectors, and a large payload.

Blocks are written before their row and deleted after it, so a row is whole or absent. Their ids hold a digest of their
content, so new ones never overwrite what a reader may still want.
"""

import base64
import hashlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from colpali_rag.store.backends.milvus.expressions import among
from colpali_rag.store.backends.milvus.schema import DATA, MOST_CHARS, NO_SPARSE
from colpali_rag.store.backends.milvus.transport import Row, Transport, in_batches
from colpali_rag.util.vectors import Vectors

_BLOCK_BYTES = MOST_CHARS // 4 * 3
_HEAD_BYTES = 8


class Part(NamedTuple):
    """What a row keeps of some bytes that are in blocks."""

    owner: str
    digest: str
    blocks: int

    def ids(self) -> list[str]:
        return [f"{self.owner}-{self.digest}-{number}" for number in range(self.blocks)]


class Blocks:
    """The collection of blocks, which the three tables share."""

    def __init__(self, transport: Transport, name: str) -> None:
        self._transport = transport
        self.name = name

    def put(self, contents: Iterable[tuple[Part, bytes]]) -> None:
        self._transport.upsert(self.name, [row for part, data in contents for row in _rows(part, data)])

    def get(self, parts: Iterable[Part]) -> dict[Part, bytes]:
        """Those that are there and whole."""
        wanted = list(parts)
        texts: dict[str, str] = {}
        for ids in in_batches([each for part in wanted for each in part.ids()]):
            texts |= {
                row["id"]: row[DATA] for row in self._transport.query(self.name, among("id", ids), [DATA], len(ids))
            }

        found = {}
        for part in wanted:
            try:
                data = b"".join(base64.b64decode(texts[each]) for each in part.ids())
            except (KeyError, ValueError):
                continue
            if part_of(part.owner, data) == part:
                found[part] = data
        return found

    def delete(self, ids: list[str]) -> None:
        for batch in in_batches(ids):
            self._transport.call("delete", self.name, ids=batch)


def part_of(owner: str, data: bytes) -> Part:
    return Part(owner, hashlib.sha256(data).hexdigest()[:16], -(-len(data) // _BLOCK_BYTES))


def _rows(part: Part, data: bytes) -> Iterator[Row]:
    for number, block_id in enumerate(part.ids()):
        text = base64.b64encode(data[number * _BLOCK_BYTES :][:_BLOCK_BYTES]).decode()
        yield {"id": block_id, DATA: text, "unused": NO_SPARSE}


def encode_vectors(vectors: Vectors, bits: int) -> bytes:
    """Their width and bits, and then float16; or for fewer bits, a scale for each vector and int8."""
    if bits >= 16:
        return np.array([vectors.shape[1], 16], "<u4").tobytes() + vectors.astype("<f2").tobytes()
    scales = (np.abs(vectors).max(axis=1, keepdims=True).clip(1e-12) / 127).astype("<f4")
    numbers = np.rint(vectors / scales).astype(np.int8)
    return b"".join(each.tobytes() for each in (np.array([vectors.shape[1], 8], "<u4"), scales, numbers))


def decode_vectors(data: bytes) -> Vectors:
    dim, bits = np.frombuffer(data, "<u4", 2).tolist()
    if bits == 16:
        return np.frombuffer(data, "<f2", offset=_HEAD_BYTES).reshape(-1, dim).astype(np.float32)
    count = (len(data) - _HEAD_BYTES) // (dim + 4)
    scales = np.frombuffer(data, "<f4", count, _HEAD_BYTES)
    vectors: Vectors = (
        np.frombuffer(data, np.int8, offset=_HEAD_BYTES + 4 * count).reshape(count, dim) * scales[:, None]
    )
    return vectors
