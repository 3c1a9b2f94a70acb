"""How soon real PDFs can be searched, how well, what is stored to show them, and what showing them costs."""

import argparse
import json
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import pypdfium2

from benchmarks.corpus import MODEL, Corpus
from benchmarks.search import ndcg
from colpali_rag import PageIndex

HERE = Path(__file__).parent
_SAMPLE_EVERY = 20
_FILES_EVERY = 4
_SEARCHES = 40


class Recorded:
    """Gives the corpus's own query vectors, and never gets to a page."""

    def __init__(self, corpus: Corpus) -> None:
        self._queries = dict(zip(corpus.questions, corpus.queries, strict=True))
        self._any = corpus.queries[0]

    def encode_queries(self, texts):
        return [self._queries.get(text, self._any) for text in texts]

    def encode_pages(self, images):
        threading.Event().wait()


def seconds_to_read_text(files: list[Path]) -> float:
    start = time.perf_counter()
    for file in files:
        for page in pypdfium2.PdfDocument(file):
            page.get_textpage().get_text_range()
    return time.perf_counter() - start


def quality(index: PageIndex, corpus: Corpus, mode: str) -> float:
    rankings = [[hit.page.id for hit in index.search(question, 5, mode=mode)] for question in corpus.questions]
    return ndcg(rankings, corpus.answers)


def text_pass(folder: Path, pdfs: Path, corpus: Corpus, shares: list[float]) -> None:
    files = sorted(pdfs.glob("*.pdf"))
    before = seconds_to_read_text(files)
    start = time.perf_counter()
    with PageIndex(folder, model=MODEL) as index:
        index.add(pdfs, root=pdfs, wait=False).raise_for_failures()
        index.search(corpus.questions[0])
        ours = time.perf_counter() - start
    theirs = (before + seconds_to_read_text(files)) / 2
    print(f"Searchable in {ours:.1f} s; PDFium reads the text in {theirs:.1f} s: {ours / theirs:.2f} times as long")

    with PageIndex(folder, model=Recorded(corpus)) as index:
        stored = sum(path.stat().st_size for path in folder.glob("*/originals/*/*"))
        sample = [len(index.get(page_id).jpeg()) for page_id in corpus.ids[::_SAMPLE_EVERY]]
        images = statistics.fmean(sample) * index.count()
        print(
            f"Originals take {stored / 1e6:.1f} MB; JPEGs would take about {images / 1e6:.0f} MB: {stored / images:.3f}"
        )
        text = quality(index, corpus, "text")
        documents = list(corpus.documents())
        documents = documents[::2] + documents[1::2]
        for share in [0, *shares]:
            while index.pending() > (1 - share) * index.count():
                name, pages, _ = documents.pop()
                index.add_vectors(name, pages, texts=[page.text for page in index.pages(name)])
            scores = ", ".join(f"{mode} {quality(index, corpus, mode):.3f}" for mode in ("visual", "hybrid"))
            print(f"nDCG@5 with {index.pending():,} of {index.count():,} pending: {scores}; text mode {text:.3f}")


def showing(baseline: Path, pdfs: Path, corpus: Corpus, job: Path) -> None:
    """The two releases take turns, on searches whose pages have not been shown before."""
    documents = list(corpus.documents())[::_FILES_EVERY]
    pages = [page for document in documents for page in document.pages]
    job.write_bytes(pickle.dumps((MODEL, [pdfs / document.name for document in documents], pages)))
    names = {document.name for document in documents}
    asked = zip(corpus.questions, corpus.answers, strict=True)
    questions = [question for question, answer in asked if answer.split("#")[0] in names]
    peers = []
    for checkout in (baseline, HERE.parent):
        command = [sys.executable, "-P", str(HERE / "showing_peer.py"), str(job)]
        environment = {**os.environ, "PYTHONPATH": str(checkout.resolve() / "shared")}
        peers.append(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, text=True)
        )
    pairs = []
    for question in questions[: _SEARCHES + 2]:
        pair = []
        for peer in peers:
            print(json.dumps(question), file=peer.stdin, flush=True)
            pair.append(json.loads(peer.stdout.readline()))
        pairs.append(pair)
    for peer in peers:
        peer.communicate()
    theirs, ours = (statistics.median(side) for side in zip(*pairs[2:], strict=True))
    times = f"{1000 * ours:.0f} ms against {1000 * theirs:.0f}"
    print(f"A search of {len(pages)} pages, and three images: {times}, {ours / theirs:.2f} times as long")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="with its documents in pdf/")
    parser.add_argument("--baseline", type=Path, help="a checkout of version 0.1; then only showing is measured")
    parser.add_argument("--embedded", type=float, nargs="*", default=[0.1, 0.5], help="shares of the pages")
    args = parser.parse_args()
    corpus = Corpus.load(args.corpus)
    with tempfile.TemporaryDirectory() as folder:
        if args.baseline:
            showing(args.baseline, args.corpus / "pdf", corpus, Path(folder, "job"))
        else:
            text_pass(Path(folder), args.corpus / "pdf", corpus, args.embedded)


if __name__ == "__main__":
    main()
