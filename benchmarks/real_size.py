"""Writes, search, disk and quality at the default model's 3,266 vectors a page, against another release."""

import argparse
import json
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.corpus import Corpus
from benchmarks.search import ndcg
from colpali_rag.util.vectors import Vectors

HERE = Path(__file__).parent
VECTORS = 3266
_JOINED = 5
_PAGES_A_DOCUMENT = 20


def joined(corpus: Corpus, count: int, seed: int) -> tuple[list[Vectors], list[int]]:
    """Pages made of five of the corpus's each, and for each question the one that holds its answer.

    Once the corpus is used up, further pages are joined from those that answer no question.
    """
    random = np.random.default_rng(seed)
    answering = [corpus.ids.index(answer) for answer in corpus.answers]
    others = np.setdiff1d(np.arange(len(corpus.pages)), answering)
    order = random.permutation(len(corpus.pages))
    order = np.concatenate([order, random.choice(others, max(count * _JOINED - len(order), -len(order) % _JOINED))])

    pages = []
    for group in order.reshape(-1, _JOINED):
        rows = np.concatenate([corpus.pages[at] for at in group])
        # A few rows are dropped or repeated, evenly.
        pages.append(rows[np.linspace(0, len(rows) - 1, VECTORS).round().astype(int)])
    return pages, [int(np.flatnonzero(order == at)[0]) // _JOINED for at in answering]


def run(checkout: Path, job: Path, compression: str) -> dict[str, Any]:
    command = [sys.executable, "-P", str(HERE / "release_peer.py"), str(job), compression]
    environment = {**os.environ, "PYTHONPATH": str(checkout.resolve() / "shared")}
    return dict(json.loads(subprocess.check_output(command, env=environment)))


def report(title: str, figures: dict[str, Any], baseline: dict[str, Any], answers: list[str]) -> None:
    writes = f"{figures['rate']:.1f} pages/s ({figures['rate'] / baseline['rate']:.2f} times as fast)"
    search = f"{1000 * figures['search']:.0f} ms ({baseline['search'] / figures['search']:.2f} times as fast)"
    disk = f"{figures['disk'] / 1000:.0f} kB a page ({baseline['disk'] / figures['disk']:.2f} times smaller)"
    pairs = zip(figures["found"], figures["exactly"], strict=False)
    recall = statistics.mean(len({*found} & {*exact}) / len(exact) for found, exact in pairs)
    print(f"{title}: {writes}, search {search}, exact {1000 * figures['exact']:.0f} ms, {disk}")
    print(f"    nDCG@5 {ndcg(figures['found'], answers):.3f}, {recall:.1%} of its own exact top 5")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("baseline", type=Path, help="a checkout of the release to compare with")
    parser.add_argument("--pages", type=int, default=400, help="at least a fifth of the corpus")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--compressions", nargs="+", default=["compact"])
    args = parser.parse_args()
    if not (args.baseline / "shared" / "colpali_rag").is_dir():
        parser.error(f"{args.baseline} is not a checkout of this project.")

    corpus = Corpus.load(args.corpus)
    pages, answering = joined(corpus, args.pages, args.seed)
    answers = [f"{at // _PAGES_A_DOCUMENT}#page={at % _PAGES_A_DOCUMENT + 1}" for at in answering]
    starts = range(0, len(pages), _PAGES_A_DOCUMENT)
    documents = [(str(number), pages[at : at + _PAGES_A_DOCUMENT]) for number, at in enumerate(starts)]
    with tempfile.TemporaryDirectory() as folder:
        job = Path(folder, "job")
        job.write_bytes(pickle.dumps((documents, corpus.queries)))
        baseline = run(args.baseline, job, "none")
        report("The baseline, uncompressed", baseline, baseline, answers)
        for compression in args.compressions:
            report(compression, run(HERE.parent, job, compression), baseline, answers)


if __name__ == "__main__":
    main()
