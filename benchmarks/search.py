"""Search quality, speed and size, beside the peers, through the public API. Query encoding is excluded."""

import argparse
import json
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.corpus import Corpus
from colpali_rag import Hit, PageIndex
from colpali_rag.evaluation.capacity import PageProfile, plan
from colpali_rag.quantization.pooling import COMPRESSIONS
from colpali_rag.util.vectors import Vectors

PEER_QUERIES = 40


def ndcg(rankings: Sequence[Sequence[str]], answers: Sequence[str]) -> float:
    gains = []
    for ids, answer in zip(rankings, answers, strict=True):
        gains.append(1 / np.log2(ids.index(answer) + 2) if answer in ids else 0)
    return float(np.mean(gains))


def share(rankings: Sequence[Sequence[str]], truth: Sequence[set[str]]) -> float:
    return float(np.mean([len(best.intersection(ids)) / 5 for ids, best in zip(rankings, truth, strict=False)]))


def timed(search: Callable[[Any], Any], queries: Sequence[Any]) -> tuple[float, list[Any]]:
    """The median in milliseconds, and the results."""
    for query in queries[:3]:
        search(query)
    seconds = []
    results = []
    for query in queries:
        start = time.perf_counter()
        results.append(search(query))
        seconds.append(time.perf_counter() - start)
    return 1000 * float(np.median(seconds)), results


def ids_of(results: Sequence[list[Hit]]) -> list[list[str]]:
    return [[hit.page.id for hit in hits] for hits in results]


def disk_bytes(folder: Path, *patterns: str) -> int:
    tops = [top for pattern in patterns for top in folder.glob(pattern)]
    return sum(path.stat().st_blocks * 512 for top in tops for path in top.rglob("*"))


def engine_heap() -> int:
    """Anonymous memory of the storage engine's process. Mapped files are the kernel's to drop."""
    memory = [child.memory_info() for child in psutil.Process().children()]
    return int(sum(each.rss - each.shared for each in memory))


def measure(corpus: Corpus, folder: Path, truth: list[set[str]]) -> dict[str, float]:
    before = psutil.Process().memory_info().rss
    with PageIndex(folder, create=False) as index:
        # Exact search goes first, and brings every vector into memory, where the peers have theirs.
        exact_median, exact_results = timed(lambda query: index.search(query, k=5, exact=True), corpus.queries)
        median, results = timed(lambda query: index.search(query, k=5), corpus.queries)
        heap = engine_heap() + max(psutil.Process().memory_info().rss - before, 0)
    found = ids_of(results)
    exact = ids_of(exact_results)
    return {
        "ms": median,
        "exact_ms": exact_median,
        "ndcg": ndcg(found, corpus.answers),
        "exact_ndcg": ndcg(exact, corpus.answers),
        "top5": share(found, truth),
        "own_top5": share(found, [set(ids) for ids in exact]),
        "heap_mb": heap / 1e6,
    }


def peer_queries(corpus: Corpus) -> list[Vectors]:
    """Cut to 32 vectors, past which maxsim-cpu crashes. That favours the peers: ours is timed on whole queries."""
    return [query[:32] for query in corpus.queries[:PEER_QUERIES]]


def peers(corpus: Corpus, work: Path, plaid_python: str | None, truth: list[set[str]]) -> dict[str, float]:
    import maxsim_cpu
    from qdrant_client import QdrantClient, models

    queries = peer_queries(corpus)
    client = QdrantClient(":memory:")
    maxsim = models.MultiVectorConfig(comparator=models.MultiVectorComparator.MAX_SIM)
    size = queries[0].shape[1]
    client.create_collection("pages", models.VectorParams(size=size, distance="Dot", multivector_config=maxsim))
    for at, page in enumerate(corpus.pages):
        client.upsert("pages", [models.PointStruct(id=at, vector=page.tolist())])
    medians = {
        "qdrant-client local": timed(lambda q: client.query_points("pages", q.tolist(), limit=5), queries)[0],
        "maxsim-cpu": timed(lambda q: maxsim_cpu.maxsim_scores_variable(q, corpus.pages), queries)[0],
    }
    if not plaid_python:
        print("fast-plaid: not run; give --plaid-python.")
        return medians
    for rescored, run in run_plaid(corpus, work / "plaid", plaid_python).items():
        found = [[corpus.ids[at] for at in pages] for pages in run["found"]]
        name = f"fast-plaid, n_full_scores={rescored} ({share(found, truth):.0%} of the top 5)"
        medians[name] = 1000 * float(np.median(run["seconds"]))
    return medians


def run_plaid(corpus: Corpus, folder: Path, python: str) -> dict[str, Any]:
    folder.mkdir(exist_ok=True)
    for name, arrays in (("pages", corpus.pages), ("queries", corpus.queries[:PEER_QUERIES])):
        np.savez(folder / name, vectors=np.concatenate(arrays), lengths=[len(each) for each in arrays])
    subprocess.run([python, "-P", Path(__file__).with_name("plaid_peer.py"), folder], check=True)
    return dict(json.loads((folder / "result.json").read_text()))


def fusion(corpus: Corpus, folder: Path) -> dict[str, list[list[str]]]:
    with PageIndex(folder, create=False) as index:
        modes = ("visual", "text", "hybrid")
        return {mode: ids_of(index.search_many(corpus.questions, k=5, mode=mode)) for mode in modes}


def rival_bm25(corpus: Corpus) -> list[list[str]]:
    import bm25s
    import Stemmer

    def tokens(texts: list[str]) -> Any:
        return bm25s.tokenize(texts, stopwords="en", stemmer=Stemmer.Stemmer("english"), show_progress=False)

    model = bm25s.BM25()
    model.index(tokens(corpus.texts), show_progress=False)
    best = model.retrieve(tokens(corpus.questions), k=5, show_progress=False)[0]
    return [[corpus.ids[at] for at in row] for row in best]


def profile(corpus: Corpus) -> PageProfile:
    count = len(corpus.pages)
    text_bytes = sum(len(text.encode()) for text in corpus.texts) // count
    return PageProfile(sum(map(len, corpus.pages)) // count, corpus.pages[0].shape[1], 0, text_bytes)


def report_size(corpus: Corpus, folder: Path, compression: str) -> None:
    count = len(corpus.pages)
    float32 = sum(page.nbytes for page in corpus.pages) / count
    vectors = disk_bytes(folder / "pages" / "pages" / "segments", "*/vector_*-visual", "*/vector_*-codes") / count
    print(f"  vectors and codes {vectors / 1e3:.1f} kB a page ({float32 / vectors:.1f}x smaller than float32)")
    predicted = plan(count, profile(corpus))["sizes"][compression]
    actual = disk_bytes(folder.parent, folder.name)
    print(f"  {actual / 1e6:.0f} MB on disk; `plan` is off by {predicted['disk'] / actual - 1:+.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("work", type=Path, help="indexes are built here, and reused by later runs")
    parser.add_argument("--sizes-only", action="store_true", help="leave out the peers and fusion")
    parser.add_argument("--plaid-python", help="the interpreter of an environment that has fast-plaid")
    args = parser.parse_args()
    corpus = Corpus.load(args.corpus)
    work = args.work
    for compression in COMPRESSIONS:
        corpus.build(work / compression, compression)
    corpus.write_questions(work / "questions.csv")
    truth = corpus.exact_top(5)

    figures = {compression: measure(corpus, work / compression, truth) for compression in COMPRESSIONS}
    for compression, row in figures.items():
        print(f"{compression}: {row['ms']:.1f} ms, exact {row['exact_ms']:.1f} ms, heap {row['heap_mb']:.0f} MB")
        print(f"  {row['own_top5']:.1%} of its own exact top 5, {row['top5']:.1%} of float32's")
        print(f"  nDCG@5 {row['ndcg']:.4f}, exact {row['exact_ndcg']:.4f}")
        report_size(corpus, work / compression, compression)
    if args.sizes_only:
        return

    ours = figures["none"]["ms"]
    for name, median in peers(corpus, work, args.plaid_python, truth).items():
        print(f"{name}: {median:.1f} ms, {median / ours:.1f}x ours")
    print(f"bm25s: nDCG@5 {ndcg(rival_bm25(corpus), corpus.answers):.4f}")
    for mode, found in fusion(corpus, work / "none").items():
        print(f"{mode}: nDCG@5 {ndcg(found, corpus.answers):.4f}")
    scanned = frozenset(corpus.ids[::2])
    corpus.build(work / "scanned", "none", scanned)
    on_scans = [at for at, answer in enumerate(corpus.answers) if answer in scanned]
    for mode, found in fusion(corpus, work / "scanned").items():
        only = ndcg([found[at] for at in on_scans], [corpus.answers[at] for at in on_scans])
        print(f"{mode}, half the text removed: nDCG@5 {ndcg(found, corpus.answers):.4f}; {only:.4f} on those pages")


if __name__ == "__main__":
    main()
