"""An embedded corpus on disk (see docs/benchmarks.md for its layout)."""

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


class Document(NamedTuple):
    name: str
    pages: list[Vectors]
    texts: list[str]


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

    def documents(self, scanned: frozenset[str] = frozenset()) -> Iterator[Document]:
        """Pages in `scanned` lose their text."""
        rows = zip(self.ids, self.pages, self.texts, strict=True)
        for name, group in itertools.groupby(rows, lambda row: row[0].split("#")[0]):
            ids, pages, texts = zip(*group, strict=True)
            kept = ["" if page_id in scanned else text for page_id, text in zip(ids, texts, strict=True)]
            yield Document(name, list(pages), kept)

    def build(self, folder: Path, compression: str, scanned: frozenset[str] = frozenset()) -> None:
        """Index the pages, unless an earlier run has."""
        with PageIndex(folder, model=MODEL, resolution=1536, compression=compression) as index:
            if index.count() < len(self.pages):
                for name, pages, texts in self.documents(scanned):
                    index.add_vectors(name, pages, texts=texts)

    def exact_top(self, k: int) -> list[set[str]]:
        """Each query's true top `k`, by float32 MaxSim in numpy."""
        scores = maxsim_table(self.pages, self.queries)
        return [{self.ids[at] for at in best} for best in np.argsort(-scores, axis=0)[:k].T]

    def write_questions(self, path: Path) -> None:
        """In the form that `colpali-rag eval` reads."""
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file)
            writer.writerow(["question", "file", "page"])
            for question, answer in zip(self.questions, self.answers, strict=True):
                writer.writerow([question, *answer.split("#page=")])


def maxsim_table(pages: Iterable[Vectors], queries: list[Vectors]) -> Vectors:
    """A row for each page, with its float32 MaxSim for each query."""
    flat = np.concatenate(queries).T
    starts = np.cumsum([0] + [len(query) for query in queries[:-1]])
    return np.array([np.add.reduceat((page @ flat).max(axis=0), starts) for page in pages])


def _arrays(archive: Any) -> list[Vectors]:
    return np.split(unit(archive["vectors"].astype(np.float32)), np.cumsum(archive["lengths"])[:-1])
