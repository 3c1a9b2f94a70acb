"""Default search against exact search, on corpora as real archives are: repetitive, or changing in topic."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.corpus import MODEL, Corpus
from colpali_rag import PageIndex
from colpali_rag.quantization.pooling import COMPRESSIONS
from colpali_rag.util.vectors import Vectors, unit

Documents = list[list[Vectors]]  # In order of arrival.

_DOCUMENT_PAGES = 20


def near_copies_first(pages: list[Vectors], size: float = 1) -> Documents:
    """260 near-copies of one page, then 700 ordinary pages."""
    random = np.random.default_rng(1)
    return _bound([_noisy(pages[-1], random) for _ in range(260)] + pages[: round(700 * size)])


def change_of_topic(pages: list[Vectors], size: float = 1) -> Documents:
    """The corpus's last 300 pages, then its first 700, which come from other documents."""
    return _bound(pages[-300:] + pages[: round(700 * size)])


def one_form(pages: list[Vectors], size: float = 1) -> Documents:
    """One form, filled in 1,000 ways."""
    random = np.random.default_rng(2)
    return _bound([_filled(pages[len(pages) // 2], pages, random) for _ in range(round(1000 * size))])


def ten_forms(pages: list[Vectors], size: float = 1) -> Documents:
    """Ten forms, each filled in 80 ways, one form after another."""
    random = np.random.default_rng(3)
    forms = pages[:: len(pages) // 10][:10]
    return _bound([_filled(form, pages, random) for form in forms for _ in range(round(80 * size))])


def near_copies_last(pages: list[Vectors], size: float = 1) -> Documents:
    """400 ordinary pages, then 100 near-copies of each of five of them."""
    random = np.random.default_rng(4)
    return _bound(pages[:400] + [_noisy(page, random) for page in pages[:400:80] for _ in range(round(100 * size))])


SKEWED: list[Callable[[list[Vectors], float], Documents]] = [
    near_copies_first,
    change_of_topic,
    one_form,
    ten_forms,
    near_copies_last,
]


def small_pages(pages: list[Vectors], size: float = 1) -> Documents:
    """20,000 pages of four random vectors, which a codebook cannot tell apart and exact search is quick on."""
    random = np.random.default_rng(5)
    shape = (4, pages[0].shape[1])
    return [[random.standard_normal(shape, dtype=np.float32) for _ in range(500)] for _ in range(round(40 * size))]


def _noisy(page: Vectors, random: np.random.Generator) -> Vectors:
    return unit(page + 0.01 * random.standard_normal(page.shape, dtype=np.float32))


def _filled(form: Vectors, pages: list[Vectors], random: np.random.Generator) -> Vectors:
    """A twentieth of the form, always the same fields, holds vectors from some other page."""
    page = form.copy()
    other = pages[random.integers(len(pages))]
    page[::20] = other[random.integers(len(other), size=len(page[::20]))]
    return _noisy(page, random)


def _bound(pages: list[Vectors]) -> Documents:
    return [pages[start : start + _DOCUMENT_PAGES] for start in range(0, len(pages), _DOCUMENT_PAGES)]


def agreement(index: PageIndex, queries: list[Vectors]) -> tuple[float, float, float]:
    """How often the exact best page is first, the share of the exact top 5, and the time against exact search."""
    firsts = []
    shares = []
    ratios = []
    for query in queries:
        start = time.perf_counter()
        exact = [hit.page.id for hit in index.search(query, 5, exact=True)]
        middle = time.perf_counter()
        found = [hit.page.id for hit in index.search(query, 5)]
        ratios.append((time.perf_counter() - middle) / (middle - start))
        firsts.append(found[0] == exact[0])
        shares.append(len(set(found) & set(exact)) / 5)
    return statistics.fmean(firsts), statistics.fmean(shares), statistics.median(ratios)


def main() -> None:
    corpora = [*SKEWED, small_pages]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--compression", nargs="+", default=list(COMPRESSIONS))
    parser.add_argument("--only", nargs="+", choices=[make.__name__ for make in corpora])
    parser.add_argument("--every", type=int, default=1, help="ask only every n-th question")
    args = parser.parse_args()
    corpus = Corpus.load(args.corpus)
    for make in corpora:
        if args.only and make.__name__ not in args.only:
            continue
        documents = make(corpus.pages, 1)
        for compression in args.compression:
            with (
                tempfile.TemporaryDirectory() as place,
                PageIndex(place, model=MODEL, compression=compression) as index,
            ):
                for number, pages in enumerate(documents):
                    index.add_vectors(str(number), pages)
                first, top, ratio = agreement(index, corpus.queries[:: args.every])
            figures = f"best page first {first:.1%}, top 5 {top:.1%}, {ratio:.2f} of exact search's time"
            print(f"{make.__name__}, {compression}: {figures}", flush=True)


if __name__ == "__main__":
    main()
