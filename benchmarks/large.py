"""Build a `compact` index of half a million pages, and compare its search with that of its first tenth.

It can be killed at any moment, and goes on from its last whole document.
"""

import argparse
import json
import shutil
import time
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import numpy as np
import psutil

from benchmarks.corpus import Corpus, maxsim_table
from benchmarks.real_size import joined
from benchmarks.search import disk_bytes, engine_heap, ids_of, share
from colpali_rag import PageIndex
from colpali_rag.quantization.pooling import COMPRESSIONS, pool
from colpali_rag.util.vectors import Vectors, unit

_PAGES_A_DOCUMENT = 500
_SHELVES = 100
_ONE_PERCENT = {"shelf": 7}
_SHORTLIST = 40
_RUNS = 8
_NOISE = 0.02


def mixed_page(pages: list[Vectors], random: np.random.Generator) -> Vectors:
    """Runs of vectors from several pages, perturbed."""
    runs = []
    for at in random.integers(len(pages), size=_RUNS):
        length = len(pages[at]) // _RUNS
        start = random.integers(len(pages[at]) - length)
        runs.append(pages[at][start : start + length])
    page = np.concatenate(runs)
    return unit(page + _NOISE * random.standard_normal(page.shape, dtype=np.float32))


def document(real: list[Vectors], number: int) -> list[Vectors]:
    """The real pages come first, and pages mixed from them follow."""
    random = np.random.default_rng(number)
    places = range(number * _PAGES_A_DOCUMENT, (number + 1) * _PAGES_A_DOCUMENT)
    return [real[at] if at < len(real) else mixed_page(real, random) for at in places]


def build(folder: Path, notes: Path, real: list[Vectors], queries: list[Vectors], total: int) -> None:
    """Each document gets a note, once it is written: the time that took, and its pages' true scores."""
    # The pages are pooled already, which spares hours.
    unpooled = mock.patch("colpali_rag.ingest.inputs.vectors.pool", lambda vectors, _: vectors)
    with unpooled, PageIndex(folder, compression="compact") as index:
        for number in range(total // _PAGES_A_DOCUMENT):
            note = notes / f"{number}.npz"
            if note.exists():
                continue
            pages = document(real, number)
            start = time.perf_counter()
            index.add_vectors(str(number), pages, metadata={"shelf": number % _SHELVES})
            seconds = time.perf_counter() - start
            np.savez(notes / "next.npz", seconds=seconds, scores=maxsim_table(pages, queries))
            (notes / "next.npz").replace(note)
            print(f"{(number + 1) * _PAGES_A_DOCUMENT:,} pages, {len(pages) / seconds:.0f} a second", flush=True)


def read_notes(notes: Path, total: int) -> tuple[float, list[list[str]]]:
    """The seconds spent on writing, and the ids of each query's best pages."""
    seconds = 0.0
    scores = []
    for number in range(total // _PAGES_A_DOCUMENT):
        with np.load(notes / f"{number}.npz") as note:
            seconds += float(note["seconds"])
            scores.append(note["scores"])
    best = np.argsort(-np.concatenate(scores), axis=0)[:_SHORTLIST].T
    return seconds, [[f"{at // _PAGES_A_DOCUMENT}#page={at % _PAGES_A_DOCUMENT + 1}" for at in row] for row in best]


def compare(indexes: dict[int, PageIndex], queries: list[Vectors], notes: Path, where: dict | None) -> None:
    truths = {}
    for total, index in indexes.items():
        if where:
            exact = [index.search(query, 5, where=where, exact=True) for query in queries]
        else:
            # numpy has scored every page, and the engine orders the best, since it rounds vectors in its own way.
            shortlists = zip(queries, read_notes(notes, total)[1], strict=True)
            exact = [index.rerank(query, ids, k=5) for query, ids in shortlists]
        truths[total] = [set(ids) for ids in ids_of(exact)]

    for run in ("first", "again"):
        results = {total: [] for total in indexes}
        milliseconds = {total: [] for total in indexes}
        for query in queries:
            for total, index in indexes.items():
                start = time.perf_counter()
                results[total].append(index.search(query, 5, where=where))
                milliseconds[total].append(1000 * (time.perf_counter() - start))
        smallest = np.median(milliseconds[min(indexes)])
        for total in indexes:
            median, p95 = np.percentile(milliseconds[total], [50, 95])
            recall = share(ids_of(results[total]), truths[total])
            times = f"median {median:.0f} ms ({median / smallest:.2f} times), p95 {p95:.0f} ms"
            print(f"{total:,} pages, where={json.dumps(where)}, {run}: {times}, {recall:.1%} of the exact top 5")


def heap() -> int:
    own = psutil.Process().memory_info()
    return int(engine_heap() + own.rss - own.shared)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("work", type=Path, help="the indexes are built here; give each set of options its own")
    parser.add_argument("--pages", type=int, default=500_000, help=f"a multiple of {10 * _PAGES_A_DOCUMENT:,}")
    parser.add_argument("--real-size", action="store_true", help="pages of 3,266 vectors, each five pages joined")
    parser.add_argument("--every", type=int, default=4, help="ask only every n-th question")
    args = parser.parse_args()
    if args.pages % (10 * _PAGES_A_DOCUMENT):
        parser.error(f"--pages must be a multiple of {10 * _PAGES_A_DOCUMENT:,}.")

    corpus = Corpus.load(args.corpus)
    queries = corpus.queries[:: args.every]
    unpooled = joined(corpus, 0, seed=0)[0] if args.real_size else corpus.pages
    real = [pool(page, COMPRESSIONS["compact"].pooling) for page in unpooled]
    del corpus, unpooled

    notes = args.work / "notes"
    notes.mkdir(parents=True, exist_ok=True)
    folders = {args.pages // 10: args.work / "tenth", args.pages: args.work / "whole"}
    tenth, whole = folders.values()
    if not tenth.exists():
        build(whole, notes, real, queries, args.pages // 10)
        shutil.copytree(whole, args.work / "copy", dirs_exist_ok=True).rename(tenth)
    build(whole, notes, real, queries, args.pages)

    with ExitStack() as opened:
        indexes = {}
        for total, folder in folders.items():
            start = time.perf_counter()
            indexes[total] = opened.enter_context(PageIndex(folder, create=False))
            indexes[total].search(queries[0])
            opening = time.perf_counter() - start
            written = f"written in {read_notes(notes, total)[0] / 60:.1f} min"
            print(f"{total:,} pages: {written}, first result after {opening:.1f} s")
        for where in (None, _ONE_PERCENT):
            compare(indexes, queries, notes, where)
        print(f"Heap, with both open: {heap() / 1e6:.0f} MB")
    print(f"Disk: {disk_bytes(whole, 'pages') / args.pages / 1000:.1f} kB a page")


if __name__ == "__main__":
    main()
