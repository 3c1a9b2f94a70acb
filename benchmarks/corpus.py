"""An embedded corpus on disk (see docs/benchmarks.md for its layout), and distractor pages made from it."""

import csv
import gzip
import itertools
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from colpali_rag import PageIndex
from colpali_rag.util.vectors import Vectors, unit

MODEL = Path(__file__).parents[1] / "examples" / "tiny-colsmol"
_RUNS = 8
_NOISE = 0.02
_PAGES_A_DOCUMENT = 100


class Document(NamedTuple):
    name: str
    pages: list[Vectors]
    texts: list[str] | None


@dataclass
class Corpus:
    ids: list[str]
    pages: list[Vectors]
    texts: list[str]
    questions: list[str]
    answers: list[str]
    queries: list[Vectors]

    @classmethod
    def load(cls, folder: Path) -> "Corpus":
        parts = [np.load(path) for path in sorted(folder.glob("pages-*.npz"))]
        keys = [key for part in parts for key in part["ids"].tolist()]
        texts = json.loads(gzip.decompress((folder / "texts.json.gz").read_bytes()))
        asked = np.load(folder / "queries.npz")
        return cls(
            [key.replace("#", "#page=") for key in keys],
            [page for part in parts for page in _arrays(part)],
            [texts[key] for key in keys],
            asked["texts"].tolist(),
            [key.replace("#", "#page=") for key in asked["answers"].tolist()],
            _arrays(asked),
        )

    def documents(self, total: int, scanned: frozenset[str] = frozenset()) -> Iterator[Document]:
        """The real documents, then distractors up to `total` pages. Pages in `scanned` lose their text."""
        rows = zip(self.ids, self.pages, self.texts, strict=True)
        for name, group in itertools.groupby(rows, lambda row: row[0].split("#")[0]):
            ids, pages, texts = zip(*group, strict=True)
            kept = ["" if page_id in scanned else text for page_id, text in zip(ids, texts, strict=True)]
            yield Document(name, list(pages), kept)
        for start in range(len(self.pages), total, _PAGES_A_DOCUMENT):
            random = np.random.default_rng(start)
            count = min(_PAGES_A_DOCUMENT, total - start)
            yield Document(f"mix-{start}", [mixed_page(self.pages, random) for _ in range(count)], texts=None)

    def build(self, folder: Path, total: int, compression: str, scanned: frozenset[str] = frozenset()) -> None:
        """Index `total` pages, unless an earlier run has."""
        with PageIndex(folder, model=MODEL, resolution=1536, compression=compression) as index:
            if index.count() < total:
                for name, pages, texts in self.documents(total, scanned):
                    index.add_vectors(name, pages, texts=texts)

    def exact_top(self, total: int, k: int) -> list[set[str]]:
        """Each query's true top `k`, by float32 MaxSim in numpy."""
        ids = []
        scores = []
        for name, pages, _ in self.documents(total):
            ids += [f"{name}#page={number}" for number in range(1, len(pages) + 1)]
            scores.append(maxsim_table(pages, self.queries))
        return [{ids[at] for at in best} for best in np.argsort(-np.concatenate(scores), axis=0)[:k].T]

    def write_questions(self, path: Path) -> None:
        """In the form that `colpali-rag eval` reads."""
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file)
            writer.writerow(["question", "file", "page"])
            for question, answer in zip(self.questions, self.answers, strict=True):
                writer.writerow([question, *answer.split("#page=")])


def mixed_page(pages: list[Vectors], random: np.random.Generator) -> Vectors:
    """Runs of vectors from several pages, perturbed."""
    runs = []
    for at in random.integers(len(pages), size=_RUNS):
        length = len(pages[at]) // _RUNS
        start = random.integers(len(pages[at]) - length)
        runs.append(pages[at][start : start + length])
    page = np.concatenate(runs)
    return unit(page + _NOISE * random.standard_normal(page.shape, dtype=np.float32))


def maxsim_table(pages: Iterable[Vectors], queries: list[Vectors]) -> Vectors:
    """A row for each page, with its float32 MaxSim for each query."""
    flat = np.concatenate(queries).T
    starts = np.cumsum([0] + [len(query) for query in queries[:-1]])
    return np.array([np.add.reduceat((page @ flat).max(axis=0), starts) for page in pages])


def _arrays(archive: Any) -> list[Vectors]:
    return np.split(unit(archive["vectors"].astype(np.float32)), np.cumsum(archive["lengths"])[:-1])
