"""Token pooling: fewer vectors a page, by spherical k-means within the page."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from colpali_rag.util.vectors import Vectors, unit


@dataclass(frozen=True)
class Compression:
    pooling: int  # One vector is kept for this many.
    bits: int  # For each number: 16 is float16, and the engine rounds to fewer in its own way.
    codes: int  # Entries in a page's sparse vector.
    candidates: int  # Estimates that a query starts with. Smaller pages are cheaper to score, so they get more.


COMPRESSIONS = {
    "none": Compression(pooling=1, bits=16, codes=768, candidates=80),
    "balanced": Compression(pooling=3, bits=8, codes=768, candidates=160),
    "compact": Compression(pooling=7, bits=8, codes=256, candidates=320),
    "tiny": Compression(pooling=7, bits=4, codes=224, candidates=320),
}
_FEWEST = 64  # Ranking quality falls quickly below this.


def pooled_count(count: int, factor: int) -> int:
    return min(count, max(-(-count // factor), _FEWEST))


def pool(vectors: Vectors, factor: int) -> Vectors:
    keep = pooled_count(len(vectors), factor)
    if keep == len(vectors):
        return vectors
    # From what an uncompressed index stores, so that compressing one later gives the same.
    vectors = vectors.astype(np.float16).astype(np.float32)
    centroids = spread_out(vectors, keep)
    for _ in range(3):
        centroids = move_to_means(vectors, (vectors @ centroids.T).argmax(axis=1), centroids)
    return centroids


def spread_out(vectors: Vectors, count: int) -> Vectors:
    """Each the farthest from those before it. That keeps the rare vectors, which are the ones that queries match."""
    if count >= len(vectors):
        return vectors
    closest = vectors @ vectors[0]
    chosen = [0]
    for _ in range(count - 1):
        chosen.append(int(closest.argmin()))
        np.maximum(closest, vectors @ vectors[chosen[-1]], out=closest)
    return vectors[chosen]


def move_to_means(vectors: Vectors, owners: NDArray[np.int64], centroids: Vectors) -> Vectors:
    """One step of spherical k-means. A centroid that owns nothing stays where it is."""
    from scipy.sparse import csr_array

    count = len(vectors)
    members = csr_array((np.ones(count, np.float32), (owners, np.arange(count))), (len(centroids), count))
    sums = members @ vectors
    return np.where(sums.any(axis=1, keepdims=True), unit(sums), centroids)
