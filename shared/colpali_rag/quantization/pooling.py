"""Token pooling: fewer vectors a page, by clustering within the page.

Seeds are spread out, each far from those before it. That keeps the rare vectors, which are the ones that queries
match. Two steps of k-means follow, and then the means get back some of the contrast that averaging took. Seeds are
chosen many at a time, so all of it is matrix products.
"""

from dataclasses import dataclass

import numpy as np

from colpali_rag.util.arrays import NUMPY, Arrays, Batch
from colpali_rag.util.vectors import Vectors


@dataclass(frozen=True)
class Compression:
    pooling: int  # One vector is kept for this many.
    bits: int  # For each number: 16 is float16, and the engine rounds to fewer in its own way.
    codes: int  # Entries in a page's sparse vector.
    candidates: int  # Estimates that a query starts with. Smaller pages are cheaper to score, so they get more.

    def is_large(self, vectors: float) -> bool:
        """Whether a page that is stored with this many vectors needs finer estimates than most."""
        return vectors * self.pooling > _LARGE_PAGE

    def codes_for(self, vectors: int) -> int:
        return _LARGE_PAGE_CODES if self.is_large(vectors) else self.codes


COMPRESSIONS = {
    "none": Compression(pooling=1, bits=16, codes=768, candidates=80),
    "balanced": Compression(pooling=3, bits=8, codes=768, candidates=160),
    "compact": Compression(pooling=7, bits=8, codes=256, candidates=320),
    "tiny": Compression(pooling=7, bits=4, codes=224, candidates=320),
}
# A page with more of the model's vectors says more and costs more to score, so finer estimates pay.
_LARGE_PAGE = 1600
_LARGE_PAGE_CODES = 1536
_FEWEST = 64  # Ranking quality falls quickly below this.
_ROUNDS = 12
_CANDIDATES_A_SEED = 5
# By the last round, seeds are sought among this share of the vectors: those farthest from any seed.
_LAST_SHARE = 0.2
# Chance has this much say in which vectors are candidates, so that they are not all of one kind.
_LUCK = 0.25
# Only this share of the vectors, those that fit their cluster worst, look for a better one.
_MISFITS = 1 / 3
# A mean that is shorter than 1 by x loses this many times x of the page's own mean, up to a limit.
_CONTRAST = 2.5
_MOST_CONTRAST = 0.6


def pooled_count(count: int, factor: int) -> int:
    return min(count, max(-(-count // factor), _FEWEST))


def pool(vectors: Vectors, factor: int) -> Vectors:
    if pooled_count(len(vectors), factor) == len(vectors):
        return vectors
    pooled: Vectors = pool_batch(np.ascontiguousarray(vectors, np.float32)[None], NUMPY, factor)[0]
    return pooled


def pool_batch(pages: Batch, arrays: Arrays, factor: int) -> Batch:
    """Pool pages that have the same number of unit vectors, on the device where they are."""
    keep = pooled_count(pages.shape[1], factor)
    if keep == pages.shape[1]:
        return pages
    # From what an uncompressed index stores, so that compressing one later gives the same.
    pages = arrays.as_stored(pages)
    seeds, owners = spread_out(pages, arrays, keep)
    centroids = move_to_means(pages, arrays, owners, seeds)

    page = arrays.of(np.arange(len(pages))[:, None])
    misfit = 1 - (pages * centroids[page, owners]).sum(-1)
    misfits = arrays.largest(misfit, round(_MISFITS * pages.shape[1]))
    owners[page, misfits] = arrays.best(pages[page, misfits] @ centroids.mT)[1]
    return _sharpened_means(pages, arrays, owners, centroids)


def spread_out(pages: Batch, arrays: Arrays, count: int) -> tuple[Batch, Batch]:
    """Some of each page's vectors, far from one another, and for every vector a seed that is near it."""
    items, length, _ = pages.shape
    luck = arrays.of((np.random.default_rng(0).exponential(size=length + _ROUNDS) ** -_LUCK).astype(np.float32))
    page = arrays.of(np.arange(items)[:, None])
    owners = arrays.of(np.zeros((items, length), np.int64))
    # The vectors that are still far from every seed, with their places on the page.
    rows = pages
    places = arrays.of(np.tile(np.arange(length), (items, 1)))
    distances = arrays.of(np.full((items, length), 2, np.float32))
    seeds = []
    rounds = np.array_split(np.arange(count), min(_ROUNDS, count))
    for done, numbers in enumerate(rounds, 1):
        need = distances * luck[done : done + rows.shape[1]]
        some = arrays.largest(need, min(_CANDIDATES_A_SEED * len(numbers), rows.shape[1]))
        seeds.append(_most_apart(rows[page, some], distances[page, some], need[page, some], arrays, len(numbers)))

        similarity, nearest = arrays.best(rows @ seeds[-1].mT)
        is_nearer = 1 - similarity < distances
        distances = arrays.where(is_nearer, 1 - similarity, distances)
        owners[page, places] = arrays.where(is_nearer, nearest + int(numbers[0]), owners[page, places])

        still = arrays.largest(distances, max(round(length * _LAST_SHARE ** (done / len(rounds))), count))
        rows, places, distances = rows[page, still], places[page, still], distances[page, still]
    return arrays.join(seeds), owners


def _most_apart(candidates: Batch, distances: Batch, need: Batch, arrays: Arrays, count: int) -> Batch:
    """Of candidates that are alike only one is wanted, so each counts those with more need as seeds already."""
    goes_first = need[:, None, :] > need[:, :, None]
    to_others = 1 - arrays.best((candidates @ candidates.mT) * goes_first)[0]
    chosen = arrays.largest(arrays.where(to_others < distances, to_others, distances), count)
    return candidates[arrays.of(np.arange(len(candidates))[:, None]), chosen]


def move_to_means(pages: Batch, arrays: Arrays, owners: Batch, centroids: Batch) -> Batch:
    """One step of spherical k-means. A centroid that owns nothing stays where it is."""
    return _unit_or(arrays.sum_by(pages, owners, centroids.shape[1]), centroids, arrays)


def _sharpened_means(pages: Batch, arrays: Arrays, owners: Batch, centroids: Batch) -> Batch:
    """Averaging cancels what sets vectors apart and keeps what the whole page shares, so some of that is taken out."""
    count = centroids.shape[1]
    sums = arrays.sum_by(pages, owners, count)
    members = arrays.sum_by(arrays.of(np.ones((*pages.shape[:2], 1), np.float32)), owners, count)
    shortfall = 1 - _lengths(sums) / members.clip(1)
    shared = sums.sum(1)[:, None] / pages.shape[1]
    return _unit_or(sums - (_CONTRAST * shortfall).clip(0, _MOST_CONTRAST) * members * shared, centroids, arrays)


def _unit_or(rows: Batch, instead_of_zeros: Batch, arrays: Arrays) -> Batch:
    lengths = _lengths(rows)
    return arrays.where(lengths > 0, rows / lengths.clip(1e-12), instead_of_zeros)


def _lengths(rows: Batch) -> Batch:
    return (rows * rows).sum(-1)[..., None] ** 0.5
