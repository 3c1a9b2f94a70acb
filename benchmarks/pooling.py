"""What pooling costs in quality: on ordinary pages, at the default model's size, and for one figure in a dense page.

Scores are exact MaxSim in float32, so neither the first stage nor rounding has a part in them.
"""

import argparse
import random
import re
import runpy
import statistics
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.corpus import MODEL, Corpus, maxsim_table
from benchmarks.real_size import joined
from colpali_rag import load_encoder
from colpali_rag.quantization.pooling import COMPRESSIONS, pool
from colpali_rag.util.vectors import Vectors

Pooler = Callable[[Vectors], Vectors]

_FIGURE = re.compile(r"\d[\d,.]{2,}\d")
_ROW = re.compile(rf"^([A-Z][a-z]+(?: [A-Za-z]+){{1,6}})[ $.]+({_FIGURE.pattern})", re.MULTILINE)
_DENSE = 30
_ROWS_A_PAGE = 3


def detail_questions(corpus: Corpus) -> tuple[list[str], list[str]]:
    """Each names a row of a table and its figure, which no other page prints. With the id of that page."""
    figures = [set(_FIGURE.findall(text)) for text in corpus.texts]
    pages_with = Counter(figure for own in figures for figure in own)
    chance = random.Random(0)
    questions = []
    answers = []
    for page_id, text, own in zip(corpus.ids, corpus.texts, figures, strict=True):
        rows = [(label, figure) for label, figure in _ROW.findall(text) if pages_with[figure] == 1]
        if len(own) >= _DENSE:
            for label, figure in chance.sample(rows, min(len(rows), _ROWS_A_PAGE)):
                questions.append(f"Where is {label.lower()} given as {figure}?")
                answers.append(page_id)
    return questions, answers


def gains(pages: list[Vectors], queries: list[Vectors], answering: list[int]) -> np.ndarray:
    """Each query's nDCG@5."""
    scores = maxsim_table(pages, queries)
    ranks = (scores > scores[answering, np.arange(len(queries))]).sum(axis=0)
    return (ranks < 5) / np.log2(ranks + 2)


def report(title: str, shuffles: list[dict[str, np.ndarray]], ordinary_questions: int) -> None:
    for kind, part in (("ordinary", slice(ordinary_questions)), ("detail", slice(ordinary_questions, None))):
        whole = [each["none"][part].mean() for each in shuffles]
        print(f"{title}, {kind} questions: nDCG@5 {statistics.fmean(whole):.3f} unpooled")
        for name in list(shuffles[0])[1:]:
            kept = [each[name][part].mean() / base for each, base in zip(shuffles, whole, strict=True)]
            print(f"    {name} keeps {statistics.fmean(kept):.1%} ({min(kept):.1%} to {max(kept):.1%})", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("baseline", type=Path, help="a checkout of version 0.2")
    parser.add_argument("--shuffles", type=int, default=8, help="ordinary pages, which vary less, get half")
    args = parser.parse_args()
    their_pool = runpy.run_path(str(args.baseline / "shared/colpali_rag/quantization/pooling.py"))["pool"]
    ours = {name: partial(pool, factor=COMPRESSIONS[name].pooling) for name in ("none", "balanced", "compact")}

    corpus = Corpus.load(args.corpus)
    ordinary = len(corpus.queries)
    questions, answers = detail_questions(corpus)
    print(f"{ordinary} ordinary questions; {len(questions)} on a detail, from {len({*answers})} pages")
    corpus.queries += load_encoder(MODEL, device="cpu").encode_queries(questions)
    corpus.answers += answers

    def measure(poolers: Mapping[str, Pooler], pages: list[Vectors], answering: list[int]) -> dict[str, np.ndarray]:
        return {name: gains(list(map(pooler, pages)), corpus.queries, answering) for name, pooler in poolers.items()}

    report("Joined pages", [measure(ours, *joined(corpus, 0, seed)) for seed in range(args.shuffles)], ordinary)

    both = ours | {"version 0.2's compact": partial(their_pool, factor=7)}
    answering = [corpus.ids.index(answer) for answer in corpus.answers]
    # Pooling depends on the order of a page's vectors.
    turns = ([np.roll(page, 37 * turn, axis=0) for page in corpus.pages] for turn in range(-(-args.shuffles // 2)))
    report("Ordinary pages", [measure(both, pages, answering) for pages in turns], ordinary)


if __name__ == "__main__":
    main()
