"""How `info`, `documents` and a `sync` of one folder grow with the index, and what relabelling and a cap cost.

python -m benchmarks.growth --documents 2000
"""

import argparse
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

from benchmarks.fixtures import ThumbnailEncoder
from colpali_rag import PageIndex
from colpali_rag.store.backends.qdrant_edge.session import Session
from colpali_rag.util.vectors import Vectors

FOLDER = 20
LISTED = 10
RELABELLED_PAGES = 60
RUNS = 40
RUN = 25


class SmallEncoder(ThumbnailEncoder):
    """Few and short vectors, since the records are what is measured."""

    def encode_pages(self, images: Sequence[Image.Image]) -> list[Vectors]:
        return [rows[:2, :16] for rows in super().encode_pages(images)]

    def encode_queries(self, texts: Sequence[str]) -> list[Vectors]:
        return [rows[:4, :16] for rows in super().encode_queries(texts)]


def write_folders(library: Path, numbers: range) -> list[Path]:
    folders = [library / str(number) for number in numbers]
    for number, folder in zip(numbers, folders, strict=True):
        folder.mkdir(parents=True)
        random = np.random.default_rng(number)
        for name in range(FOLDER):
            Image.fromarray(random.integers(256, size=(32, 32), dtype=np.uint8)).save(folder / f"{name}.png")
    return folders


def milliseconds(action: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def actions_on(index: PageIndex, library: Path) -> dict[str, Callable[[], object]]:
    sources = [document.source for document in index.documents()]
    starts = itertools.cycle([None, *sources[:: len(sources) // 20]])
    return {
        "info": index.info,
        f"sync of {FOLDER} files": lambda: index.sync(library / "0"),
        f"a page of {LISTED} documents": lambda: index.documents(limit=LISTED, after=next(starts)),
    }


def growth(work: Path, documents: int) -> None:
    """The two sizes take turns, so that other work on the machine slows both alike."""
    library = work / "library"
    folders = write_folders(library, range(10 * max(documents // FOLDER, 1)))
    with (
        PageIndex(work / "small", model=SmallEncoder(), image_size=None) as small,
        PageIndex(work / "large", model=SmallEncoder(), image_size=None) as large,
    ):
        small.add(folders[: len(folders) // 10]).raise_for_failures()
        large.add(folders).raise_for_failures()
        both = [actions_on(index, library) for index in (small, large)]
        for name in both[0]:
            turns = [[milliseconds(actions[name], 1) for actions in both] for _ in range(126)]
            few, many = map(statistics.median, zip(*turns, strict=True))
            print(f"{name}: {few:.2f} ms, and {many:.2f} at ten times the documents, which is {many / few:.2f} times")


def relabelling(work: Path) -> None:
    pages = list(np.random.default_rng(0).standard_normal((RELABELLED_PAGES, 676, 128), np.float32))
    texts = [f"page {number} " + "filler " * 300 for number in range(RELABELLED_PAGES)]
    with PageIndex(work / "relabelling", model=ThumbnailEncoder(), image_size=None) as index:
        names = map(str, itertools.count())
        adding = milliseconds(lambda: index.add_vectors(next(names), pages, texts=texts), 3)
        changing = milliseconds(lambda: index.update_metadata("0", {"owner": next(names)}), 7)
    print(
        f"{RELABELLED_PAGES} pages: add_vectors {adding:.0f} ms, update_metadata {changing:.0f} ms, "
        f"which is {changing / adding:.2f} times"
    )


def caps(work: Path) -> None:
    """Each document owns a run of the ranking, which is the worst case for a cap."""
    encoder = SmallEncoder()
    (query,) = encoder.encode_queries(["word"])
    noise = np.random.default_rng(0).standard_normal(query.shape, np.float32)
    with (
        mock.patch.object(Session, "call", autospec=True, side_effect=Session.call) as spy,
        PageIndex(work / "caps", model=encoder, image_size=None) as index,
    ):
        for document in range(RUNS):
            ranks = range(document * RUN, (document + 1) * RUN)
            pages = [query + (0.2 + rank / 1000) * noise for rank in ranks]
            index.add_vectors(str(document), pages, texts=["word " + "filler " * (5 + rank) for rank in ranks])
        print(f"Engine queries, on {RUNS} documents of {RUN} pages, without a cap and with max_per_document=1:")
        for mode in ("visual", "text", "hybrid"):
            for k in (4, RUNS):
                counts = []
                for cap in (None, 1):
                    spy.reset_mock()
                    index.search("word", k, mode=mode, max_per_document=cap)
                    counts.append(sum(call.args[1].__name__ == "nearest" for call in spy.call_args_list))
                print(f"  {mode}, k={k}: {counts[0]} and {counts[1]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, default=200, help="the smaller size")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        growth(Path(work), arguments.documents)
        relabelling(Path(work))
        caps(Path(work))


if __name__ == "__main__":
    main()
