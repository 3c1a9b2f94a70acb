"""Index a ViDoRe data set, in its v1 layout (one table) or its BEIR layout (corpus, queries and qrels)."""

import hashlib
import itertools
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from colpali_rag import InputError, PageIndex
from colpali_rag.errors import needs_extra
from colpali_rag.evaluation.questions import Label

logger = logging.getLogger(__name__)

_BATCH = 64


def fetch(name: str) -> Path:
    """A local folder or parquet file as it is, or a data set from the hub."""
    if Path(name).exists():
        return Path(name)
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, repo_type="dataset", allow_patterns="*.parquet"))
    except Exception as error:  # The hub's errors and those of its HTTP library.
        reason = str(error).strip().splitlines()[0]
        raise InputError(f"{name} is neither a local path nor a data set that the hub serves ({reason}).") from error


def load_vidore(folder: Path, index: PageIndex) -> list[Label]:
    """Add the data set's pages to the index, and return its labels."""
    labels: list[Label] = []
    pages = _beir(folder, labels) if (folder / "qrels").is_dir() else _v1(folder, labels)
    done = 0
    while batch := list(itertools.islice(pages, _BATCH)):
        index.add(batch).raise_for_failures()
        done += len(batch)
        logger.info("%d pages indexed.", done)
    return labels


def _v1(folder: Path, labels: list[Label]) -> Iterator[tuple[str, bytes]]:
    seen = set()
    for row in _rows(folder, "query", "image"):
        image = row["image"]["bytes"]
        name = f"page-{row.get('image_filename') or hashlib.sha256(image).hexdigest()}"
        if (row["query"] or "None").strip() not in ("", "None"):  # Rows without one are distractors.
            labels.append(Label(row["query"], name, 1))
        if name not in seen:
            seen.add(name)
            yield name, image


def _beir(folder: Path, labels: list[Label]) -> Iterator[tuple[str, bytes]]:
    queries = {str(row["query_id"]): row["query"] for row in _rows(folder / "queries", "query_id", "query")}
    for row in _rows(folder / "qrels", "query_id", "corpus_id", "score"):
        query = queries.get(str(row["query_id"]))
        if query and row["score"] > 0:
            labels.append(Label(query, f"page-{row['corpus_id']}", 1, max(round(row["score"]), 1)))
    for row in _rows(folder / "corpus", "corpus_id", "image"):
        yield f"page-{row['corpus_id']}", row["image"]["bytes"]


def _rows(folder: Path, *needed: str) -> Iterator[dict[str, Any]]:
    with needs_extra("eval"):
        from pyarrow import ArrowException, parquet
    files = [folder] if folder.is_file() else sorted(folder.rglob("*.parquet"))
    if not files:
        raise InputError(f"{folder} holds no parquet files, so it is not a ViDoRe data set.")
    test_split = [path for path in files if "test" in (path.stem.split("-")[0], path.parent.name)]
    for path in test_split or files:
        try:
            for batch in parquet.ParquetFile(path).iter_batches(_BATCH):
                # v2 writes "corpus-id" and v3 "corpus_id".
                names = [name.replace("-", "_") for name in batch.schema.names]
                if missing := set(needed) - set(names):
                    raise InputError(f"{path} lacks the columns {sorted(missing)}; it has {names}.")
                yield from batch.rename_columns(names).to_pylist()
        except ArrowException as error:
            raise InputError(f"{path} is not a readable parquet file: {error}") from None
