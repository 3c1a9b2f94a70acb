"""Token pooling: fewer vectors a page, by spherical k-means within the page."""

from dataclasses import dataclass

import numpy as np

from colpali_rag.util.vectors import Vectors, unit


@dataclass(frozen=True)
class Compression:
    pooling: int  # One vector is kept for this many.
    bits: int  # For each number: 16 is float16, and the engine rounds to fewer in its own way.
    codes: int  # Entries in a page's sparse vector.
    candidates: int  # The most pages rescored for a query. Smaller pages are cheaper to score, so they get more.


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
    # Farthest-point seeds keep the rare vectors, which are the ones that queries match.
    similarity = vectors @ vectors.T
    closest = similarity[0].copy()
    seeds = [0]
    for _ in range(keep - 1):
        seeds.append(int(closest.argmin()))
        np.maximum(closest, similarity[seeds[-1]], out=closest)
    return refine(vectors, vectors[seeds], rounds=3)


def refine(vectors: Vectors, centroids: Vectors, rounds: int) -> Vectors:
    """Rounds of spherical k-means. A centroid that attracts nothing stays where it is."""
    from scipy.sparse import csr_array

    count = len(vectors)
    for _ in range(rounds):
        owners = np.concatenate([(vectors[at : at + 1024] @ centroids.T).argmax(1) for at in range(0, count, 1024)])
        members = csr_array((np.ones(count, np.float32), (owners, np.arange(count))), (len(centroids), count))
        sums = members @ vectors
        centroids = np.where(sums.any(axis=1, keepdims=True), unit(sums), centroids)
    return centroids
