"""The first stage: MaxSim approximated by a sparse dot product.

Each centroid stands for the query vectors near it. A page's weight for a centroid is the MaxSim that this
centroid would score on it, less what the median page scores; only the largest weights are kept. A query
spreads each of its vectors over its nearest centroids. The dot product is then the query's MaxSim, up to
a constant and what was dropped, so no IDF is needed.
"""

import functools
import math
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from colpali_rag.quantization.pooling import pool, refine
from colpali_rag.store.records import Sparse
from colpali_rag.util.vectors import Vectors

SIZE = 8192
_NEIGHBOURS = 3
_TEMPERATURE = 0.05
_SAMPLE_PER_PAGE = 96


@dataclass(frozen=True)
class Codebook:
    # Random, and part of each code, so that two codebooks never share a code whoever trained them.
    generation: int
    centroids: Vectors
    medians: Vectors

    @classmethod
    def train(cls, sample: Iterable[Vectors], typical: list[Vectors]) -> "Codebook":
        # Pooled, so that blank paper, which most vectors show, does not take most centroids.
        vectors = np.concatenate([pool(page, max(1, len(page) // _SAMPLE_PER_PAGE)) for page in sample])
        size = min(SIZE, max(len(vectors) // 2, 1))
        seeds = np.random.default_rng(0).choice(len(vectors), size, replace=False)
        centroids = _as_stored(refine(vectors, vectors[seeds], rounds=2))
        medians = np.median([_best(page, centroids) for page in typical], axis=0)
        return cls(1 + secrets.randbelow(2**31 // SIZE - 1), centroids, _as_stored(medians))

    def page_codes(self, vectors: Vectors, keep: int) -> Sparse:
        gain = _best(vectors, self.centroids) - self.medians
        codes = np.sort(np.argpartition(-gain, min(keep, len(gain) - 1))[:keep])
        codes = codes[gain[codes] > 0]
        return self._sparse(codes, gain[codes])

    def query_codes(self, vectors: Vectors) -> Sparse:
        # Many small products, which BLAS runs on one thread. Its other threads would go on spinning
        # afterwards, on the cores that Qdrant needs next.
        similarity = (vectors @ self._blocks).transpose(1, 0, 2).reshape(len(vectors), -1)
        rows = np.arange(len(vectors))
        nearest = []
        scores = []
        for _ in range(min(_NEIGHBOURS, len(self.centroids))):
            nearest.append(similarity.argmax(1))
            scores.append(similarity[rows, nearest[-1]])
            similarity[rows, nearest[-1]] = -np.inf
        weights = np.exp((np.array(scores) - scores[0]) / _TEMPERATURE)
        totals = np.bincount(np.ravel(nearest), (weights / weights.sum(0)).ravel())
        codes = np.flatnonzero(totals)
        return self._sparse(codes, totals[codes])

    def to_table(self) -> Vectors:
        return np.column_stack([self.centroids, self.medians])

    @classmethod
    def from_table(cls, generation: int, table: Vectors) -> "Codebook":
        return cls(generation, table[:, :-1].copy(), table[:, -1].copy())

    @functools.cached_property
    def _blocks(self) -> Vectors:
        size, dim = self.centroids.shape
        return self.centroids.reshape(-1, math.gcd(size, 32), dim).transpose(0, 2, 1).copy()

    def _sparse(self, codes: Any, weights: Any) -> Sparse:
        return Sparse((codes + self.generation * SIZE).tolist(), weights.tolist())


def _as_stored(values: Any) -> Vectors:
    return np.asarray(values, np.float16).astype(np.float32)


def _best(vectors: Vectors, centroids: Vectors) -> Vectors:
    # In slices whose products stay in the CPU's cache.
    slices = range(0, len(centroids), 512)
    return np.concatenate([(vectors @ centroids[at : at + 512].T).max(axis=0) for at in slices])
