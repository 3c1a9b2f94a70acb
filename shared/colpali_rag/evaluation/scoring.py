"""Run labelled questions through each kind of search, and score the rankings."""

import logging
import statistics
import time
import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING

from colpali_rag import InputError, PageIndex
from colpali_rag.errors import needs_extra
from colpali_rag.evaluation import dense
from colpali_rag.evaluation.questions import Label
from colpali_rag.types import Reranker, SearchOptions

if TYPE_CHECKING:
    from colpali_rag.encoders.local.text_model import TextModel

with needs_extra("eval"):
    import ir_measures

logger = logging.getLogger(__name__)


RERANKED = "visual, reranked"
_DENSE_RERANKED = "dense text, reranked by MaxSim"
_DENSE_CANDIDATES = 20


@dataclass(frozen=True)
class Evaluation:
    questions: int
    k: int
    results: dict[str, dict[str, float]]
    share_of_exact: float  # Of the exact top k, how much the default search returned.
    query_encoding_ms: float
    unmatched: list[str]  # Labels that point to no indexed page. They are not scored.
    dense_text: dense.DenseReport | None = None


def evaluate(
    index: PageIndex,
    labels: list[Label],
    k: int = 5,
    text_model: "TextModel | None" = None,
    reranker: Reranker | None = None,
    candidates: int | None = None,
) -> Evaluation:
    searches = {
        "visual": SearchOptions(k=k),
        "visual, exact": SearchOptions(k=k, exact=True),
        "text": SearchOptions(k=k, mode="text"),
        "hybrid": SearchOptions(k=k, mode="hybrid"),
    }
    if reranker or candidates:
        searches[RERANKED] = SearchOptions(k=k, reranker=reranker, candidates=candidates)
    relevant, unmatched = _resolve(index, labels)
    if not relevant:
        raise InputError(f"No label points to an indexed page. {' '.join(unmatched[:3])}")
    pending = index.pending()
    if pending:  # They would be matched by their text, and scored as if by their images.
        logger.warning("%d pages are pending. They are embedded first, so that the scores are the model's.", pending)
        index.wait(progress=True)
    measures = {"ndcg": ir_measures.nDCG @ k, "recall": ir_measures.R @ k, "mrr": ir_measures.RR @ k}
    encoder = index.encoder
    encoding = []
    seconds: dict[str, list[float]] = defaultdict(list)
    runs: dict[str, dict[str, dict[str, float]]] = defaultdict(dict)
    for number, question in enumerate(relevant):
        start = time.perf_counter()
        encoder.encode_queries([question])  # It is remembered, so the searches below are timed without it.
        encoding.append(time.perf_counter() - start)
        for name, search in searches.items():
            start = time.perf_counter()
            hits = index.search(question, **search.keywords())
            seconds[name].append(time.perf_counter() - start)
            runs[name][str(number)] = _by_rank([hit.page.id for hit in hits])
    report = None
    if text_model:
        rankings, report = dense.search(index, text_model, list(relevant), max(k, _DENSE_CANDIDATES))
        for number, (question, ranking) in enumerate(zip(relevant, rankings, strict=True)):
            runs["dense text"][str(number)] = _by_rank(ranking.ids[:k])
            seconds["dense text"].append(ranking.seconds)

            start = time.perf_counter()
            reranked = index.rerank(question, ranking.ids, k) if ranking.ids else []
            runs[_DENSE_RERANKED][str(number)] = _by_rank([hit.page.id for hit in reranked])
            seconds[_DENSE_RERANKED].append(ranking.seconds + time.perf_counter() - start)
    qrels = {str(number): pages for number, pages in enumerate(relevant.values())}
    results = {}
    for name, run in runs.items():
        scores = ir_measures.calc_aggregate(list(measures.values()), qrels, run)
        results[name] = {key: scores[measure] for key, measure in measures.items()}
        results[name]["median_ms"] = 1000 * statistics.median(seconds[name])
    shared = [len(best.keys() & runs["visual"][key].keys()) / len(best) for key, best in runs["visual, exact"].items()]
    encoding_ms = 1000 * statistics.median(encoding)
    return Evaluation(len(relevant), k, results, statistics.mean(shared), encoding_ms, unmatched, report)


def _by_rank(ids: list[str]) -> dict[str, float]:
    """Ranks stand for the scores, since the library would break ties in those its own way."""
    return {page_id: float(len(ids) - rank) for rank, page_id in enumerate(ids)}


def _resolve(index: PageIndex, labels: list[Label]) -> tuple[dict[str, dict[str, int]], list[str]]:
    by_name = defaultdict(list)
    for document in index.documents():
        by_name[_fold(document.source).split("/")[-1]].append(document.source)
    numbers: dict[str, set[int]] = {}
    relevant: dict[str, dict[str, int]] = defaultdict(dict)
    unmatched = []
    for label in labels:
        sources = _sources_named(label.file, by_name)
        if len(sources) != 1:
            problem = f"could be any of {', '.join(sources)}" if sources else "is not in the index"
            unmatched.append(f"{label.file} {problem} (for {label.question!r}).")
            continue
        if sources[0] not in numbers:
            numbers[sources[0]] = {page.number for page in index.pages(sources[0])}
        if label.page in numbers[sources[0]]:
            relevant[label.question][f"{sources[0]}#page={label.page}"] = label.relevance
        else:
            unmatched.append(f"{label.file} has no page {label.page} (for {label.question!r}).")
    return relevant, unmatched


def _sources_named(file: str, by_name: dict[str, list[str]]) -> list[str]:
    """The source itself, or else those that end in this path, in any case and with or without `.pdf`."""
    path = _fold(file)
    name = path.split("/")[-1]
    namesakes = by_name.get(name) or by_name.get(f"{name}.pdf", [])
    if file in namesakes:
        return [file]
    return [source for source in namesakes if f"/{_fold(source)}".endswith((f"/{path}", f"/{path}.pdf"))]


def _fold(path: str) -> str:
    return unicodedata.normalize("NFC", path).replace("\\", "/").removeprefix("./").casefold()
