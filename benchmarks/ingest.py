"""Peak memory for a long PDF against a short one, and a repeat run against the first. The model is left out."""

import argparse
import multiprocessing
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.fixtures import ThumbnailEncoder, memory_samples, write_pdf
from colpali_rag import PageIndex


def add(folder: Path, source: Path) -> None:
    with PageIndex(folder, model=ThumbnailEncoder()) as index:
        index.add(source).raise_for_failures()


def peak_memory(work: Path, pages: int) -> float:
    pdf = write_pdf(work / f"{pages}.pdf", pages)
    process = multiprocessing.get_context("spawn").Process(target=add, args=(work / f"index-{pages}", pdf))
    process.start()
    with memory_samples(psutil.Process(process.pid)) as samples:
        process.join()
    assert process.exitcode == 0
    return max(samples)


def run_times(work: Path, files: int) -> list[float]:
    """Opening and closing the index count too."""
    docs = work / "docs"
    docs.mkdir()
    for number in range(files):
        write_pdf(docs / f"{number}.pdf", 3, number)
    time.sleep(2.5)  # A file that has only just been written is always read again.
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        add(work / "index", docs)
        seconds.append(time.perf_counter() - start)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", type=int, default=3000)
    parser.add_argument("--files", type=int, default=1000, help="of three pages each")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if args.pages:
            short = peak_memory(Path(folder), args.pages // 10)
            long = peak_memory(Path(folder), args.pages)
            print(f"peak memory: {long:.0f} MB for {args.pages} pages, {short:.0f} MB for a tenth: {long / short:.2f}x")
        if args.files:
            first, again = run_times(Path(folder), args.files)
            print(f"{args.files} files: {first:.1f} s, then {again:.2f} s unchanged: {again / first:.2%}")


if __name__ == "__main__":
    main()
