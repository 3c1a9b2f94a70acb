"""How `info` and a `sync` of one folder grow with the rest of the index, and what a capped search costs.

python -m benchmarks.growth --documents 200
"""

import argparse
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


def growth(work: Path, documents: int) -> None:
    library = work / "library"
    folders = max(documents // FOLDER, 1)
    rows = []
    with PageIndex(work / "growth", model=SmallEncoder(), image_size=None) as index:
        for numbers in (range(folders), range(folders, 10 * folders)):
            index.add(write_folders(library, numbers)).raise_for_failures()
            info = milliseconds(index.info, 101)
            sync = milliseconds(lambda: index.sync(library / "0"), 15)
            rows.append((info, sync))
            print(f"{index.info()['documents']:,} documents: info {info:.2f} ms, sync of {FOLDER} files {sync:.1f} ms")
    small, large = rows
    print(f"At ten times the documents: info {large[0] / small[0]:.2f} times, sync {large[1] / small[1]:.2f} times")


def caps(work: Path) -> None:
    """Each document owns a run of the ranking, which is the worst case for a cap."""
    encoder = SmallEncoder()
    (query,) = encoder.encode_queries(["word"])
    noise = np.random.default_rng(0).standard_normal(query.shape, np.float32)
    with PageIndex(work / "caps", model=encoder, image_size=None) as index:
        for document in range(RUNS):
            ranks = range(document * RUN, (document + 1) * RUN)
            pages = [query + (0.2 + rank / 1000) * noise for rank in ranks]
            index.add_vectors(str(document), pages, texts=["word " + "filler " * (5 + rank) for rank in ranks])
        print(f"Engine queries, on {RUNS} documents of {RUN} pages, without a cap and with max_per_document=1:")
        with mock.patch.object(Session, "call", autospec=True, side_effect=Session.call) as spy:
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
        caps(Path(work))


if __name__ == "__main__":
    main()
