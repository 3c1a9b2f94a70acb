"""The first stage: MaxSim approximated by a sparse dot product.

Each centroid stands for the query vectors near it. A page's weight for a centroid is the MaxSim that this
centroid would score on it, less what the median page scores; only the largest weights are kept. A query
spreads each of its vectors over its nearest centroids. The dot product is then the query's MaxSim, up to
a constant and what was dropped, so no IDF is needed.
"""

import functools
import itertools
import math
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from colpali_rag.quantization.pooling import move_to_means, pool_batch
from colpali_rag.util.arrays import NUMPY
from colpali_rag.util.parallel import in_parallel
from colpali_rag.util.vectors import Sparse, Vectors

SIZE = 8192
_OUTLINE = 96  # About how many pooled vectors stand for a page, in training and in choosing its codes.
_OUTLINE_BATCH = 8
_NEIGHBOURS = 3
_TEMPERATURE = 0.05
_CENTROIDS_A_PAGE = 8
_SEEDING_ROUNDS = 8
_TYPICAL_PAGES = 96
_FEWEST_TYPICAL = 16
_SAME_PAGE = 0.9  # The correlation of two pages' weights, above which they are copies of one form.
_SHORTLIST = 2


class CodedQuery(NamedTuple):
    codes: Sparse
    quantization_error: float  # How far the centroids are from the query's own vectors, on the scale of a score.


@dataclass(frozen=True)
class Codebook:
    # Random, and part of each code, so that two codebooks never share a code whoever trained them.
    generation: int
    centroids: Vectors
    medians: Vectors
    margin_factor: float = 1  # How much wider than usual a search must look to agree with exact search.
    vectors_a_page: float | None = None  # As stored. With it a search knows what scoring a page costs.

    @classmethod
    def train(cls, outlines: list[Vectors], pages: int, are_large: bool = False) -> "Codebook":
        """From the outlines of a fair sample of an index that has this many pages."""
        vectors = np.concatenate(outlines)
        size = min(SIZE, _CENTROIDS_A_PAGE * pages * (2 if are_large else 1), max(len(vectors) // 2, 1))
        centroids = _as_stored(_centroids(vectors, size))
        medians = np.median(_typical(outlines, centroids), axis=0)
        return cls(1 + secrets.randbelow(2**31 // SIZE - 1), centroids, _as_stored(medians))

    def page_codes(self, vectors: Vectors, keep: int, its_outline: Vectors | None = None) -> Sparse:
        codes = np.arange(len(self.centroids))
        shortlist = round(_SHORTLIST * keep)
        if len(vectors) > 3 * _OUTLINE and len(codes) > 2 * shortlist:  # The outline rules out most centroids.
            rough = outline(vectors) if its_outline is None else its_outline
            codes = _largest(_best(rough, self.centroids) - self.medians, shortlist)
        gain = _best(vectors, self.centroids[codes] if len(codes) < len(self.centroids) else self.centroids)
        gain -= self.medians[codes]
        kept = _largest(gain, keep)
        kept = kept[gain[kept] > 0]
        return self._sparse(codes[kept], gain[kept])

    def query_codes(self, vectors: Vectors) -> CodedQuery:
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
        quantization_error = math.sqrt(float(np.sum(2 - 2 * scores[0].clip(max=1))) / vectors.shape[1])
        return CodedQuery(self._sparse(codes, totals[codes]), quantization_error)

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


def outline(vectors: Vectors) -> Vectors:
    """Pooled, so that blank paper, which most vectors show, does not take most centroids."""
    return _outline_batch([vectors])[0]


def outline_each(pages: Iterable[Vectors]) -> list[Vectors]:
    """Neighbours of one length go together. Alone, a small page keeps a thread waiting for Python's lock."""
    runs = [list(run) for _, run in itertools.groupby(pages, len)]
    batches = [run[at : at + _OUTLINE_BATCH] for run in runs for at in range(0, len(run), _OUTLINE_BATCH)]
    return [each for batch in in_parallel(_outline_batch, batches) for each in batch]


def _outline_batch(pages: list[Vectors]) -> list[Vectors]:
    return list(pool_batch(np.stack(pages, dtype=np.float32), NUMPY, max(1, len(pages[0]) // _OUTLINE)))


def _centroids(vectors: Vectors, size: int) -> Vectors:
    """Each round seeds where no centroid is near yet, so that a form filled in a thousand times takes few."""
    random = np.random.default_rng(0)
    closeness = np.full(len(vectors), -1, np.float32)
    owners = np.zeros(len(vectors), np.int64)
    seeds = np.empty((0, vectors.shape[1]), np.float32)
    for part in np.array_split(np.arange(size), min(_SEEDING_ROUNDS, size)):
        need = (1 - closeness.astype(np.float64)).clip(1e-6)
        new = vectors[random.choice(len(vectors), len(part), replace=False, p=need / need.sum())]
        for start in range(0, len(vectors), 512):
            rows = slice(start, start + 512)
            similarity = vectors[rows] @ new.T
            nearest = similarity.argmax(axis=1)
            best = similarity[np.arange(len(nearest)), nearest]
            owners[rows] = np.where(best > closeness[rows], nearest + len(seeds), owners[rows])
            closeness[rows] = np.maximum(best, closeness[rows])
        seeds = np.concatenate([seeds, new])
    centroids: Vectors = move_to_means(vectors[None], NUMPY, owners[None], seeds[None])[0]
    return centroids


def _typical(outlines: list[Vectors], centroids: Vectors) -> Vectors:
    """What the centroids score on pages that differ from one another, or on any pages if too few do."""
    few = centroids[:: max(len(centroids) // 256, 1)]
    profiles = np.array([_best(page, few) for page in outlines])
    profiles -= profiles.mean(axis=1, keepdims=True)
    profiles /= np.linalg.norm(profiles, axis=1, keepdims=True).clip(1e-9)
    is_copy = (np.triu(profiles @ profiles.T, 1) > _SAME_PAGE).any(axis=0)
    varied = [outlines[at] for at in np.flatnonzero(~is_copy)]
    chosen = varied if len(varied) >= _FEWEST_TYPICAL else outlines
    return np.array([_best(page, centroids) for page in chosen[:_TYPICAL_PAGES]])


def _largest(values: Vectors, count: int) -> NDArray[np.int64]:
    return np.sort(np.argpartition(-values, min(count, len(values) - 1))[:count])


def _as_stored(values: Any) -> Vectors:
    return np.asarray(values, np.float16).astype(np.float32)


def _best(vectors: Vectors, centroids: Vectors) -> Vectors:
    # In slices whose products stay in the CPU's cache.
    slices = range(0, len(centroids), 512)
    return np.concatenate([(vectors @ centroids[at : at + 512].T).max(axis=0) for at in slices])
