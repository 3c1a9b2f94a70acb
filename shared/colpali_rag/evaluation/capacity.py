"""Predict an index's size, and the time and cost of building it."""

import logging
import statistics
import tempfile
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from colpali_rag import ColPaliRagError, InputError, PageIndex, load_encoder
from colpali_rag.encoders.options import DEFAULT_MODEL
from colpali_rag.index.auto_compression import compression_for_family
from colpali_rag.quantization.pooling import COMPRESSIONS, pooled_count
from colpali_rag.quantization.training import TRAIN_AT

logger = logging.getLogger(__name__)

_TIMED_QUERIES = 8
_OWN_EDGE = 2048  # The default model's resolution.
# Bytes, fitted to embedded indexes; docs/benchmarks.md has the check.
_PER_CODE = 14.5
_PER_TEXT_BYTE = 1.7
_PER_PAGE = 1300
_CODEBOOK = 9_000_000
_FIRST_LOG = 32 << 20
_LOG = 14_000_000  # Once its first file is full, the write-ahead log swings between 8 and 16 MiB.
_BALLAST = 16 << 20
_ENGINE_HEAP = 150_000_000
_HEAP_PER_PAGE = 2000


@dataclass(frozen=True)
class PageProfile:
    """The defaults are a letter-size report under the default model on a GPU, stored as images."""

    vectors: int = 3266
    dim: int = 128
    image_bytes: int = 240_000
    text_bytes: int = 2500
    pages_per_second: float | None = None
    original_bytes: int = 0
    # What a new index of this model gets.
    compression: str = "compact"
    queries_per_second: float | None = None


def profile_of(model: str | None, resolution: int | None, device: str | None) -> PageProfile:
    """The default model's is known. Any other is loaded, and embeds one empty page."""
    if model in (None, DEFAULT_MODEL):
        return PageProfile(vectors=round(PageProfile.vectors * ((resolution or _OWN_EDGE) / _OWN_EDGE) ** 2))
    try:
        encoder = load_encoder(model, resolution=resolution, device=device)
    except ColPaliRagError as error:
        logger.warning("This plan is for the default model, since that one did not load. %s", error)
        return PageProfile()
    (encoded,) = encoder.encode_pages(
        [Image.new("RGB", (round(encoder.page_edge * 8.5 / 11), encoder.page_edge), "white")]
    )
    return PageProfile(len(encoded), encoded.shape[1], compression=compression_for_family(encoder.info.family))


def plan(pages: int, page: PageProfile, price_per_hour: float | None = None) -> dict[str, Any]:
    """Sizes are in bytes. `memory` is what search needs; `cached` also keeps every vector off the disk."""
    sizes = {}
    for name, compression in COMPRESSIONS.items():
        per_vector = 2 * page.dim if compression.bits == 16 else page.dim * compression.bits / 8 + 4
        stored = pages * pooled_count(page.vectors, compression.pooling)
        vectors = stored * per_vector
        codes = 0.0
        if pages >= TRAIN_AT:
            codes = pages * compression.codes_for(stored // pages) * _PER_CODE + _CODEBOOK
        logged = stored * page.dim * 5
        log = logged if logged < _FIRST_LOG else _LOG
        rest = codes + log + _BALLAST + pages * (_PER_PAGE + _PER_TEXT_BYTE * page.text_bytes)
        memory = _ENGINE_HEAP + pages * _HEAP_PER_PAGE + codes / 2
        row = {
            "vectors": vectors,
            "images": pages * page.image_bytes,
            "originals": pages * page.original_bytes,
            "other": rest,
        }
        row |= {"disk": sum(row.values()), "memory": memory, "cached": memory + vectors}
        sizes[name] = {key: round(value) for key, value in row.items()}
    hours = pages / page.pages_per_second / 3600 if page.pages_per_second else None
    cost = None if hours is None or price_per_hour is None else hours * price_per_hour
    return {"pages": pages, "page": vars(page), "sizes": sizes, "hours": hours, "cost": cost}


def measure(
    sample: str,
    *,
    model: str | None = None,
    resolution: int | None = None,
    device: str | None = None,
    originals: bool | None = None,
) -> PageProfile:
    """Index a sample into a temporary folder. Loading the model is not timed."""
    with (
        tempfile.TemporaryDirectory(prefix="colpali-rag-") as folder,
        PageIndex(folder, model=model, resolution=resolution, device=device, originals=originals) as index,
    ):
        index.encoder.probe  # noqa: B018 (loads and warms the model)
        index.encoder.encode_prepared([])  # Its first use on a machine runs a check.
        start = time.perf_counter()
        report = index.add(sample)
        seconds = time.perf_counter() - start
        pages = [page for entry in report.added for page in index.pages(entry.source)]
        if not pages:
            raise InputError(f"Nothing in {sample} could be indexed ({report}), so there is nothing to measure.")
        encoded = index.encoder.encode_pages([page.image() for page in pages[:: len(pages) // 4 + 1]])
        return PageProfile(
            vectors=round(statistics.mean(map(len, encoded))),
            dim=encoded[0].shape[1],
            image_bytes=_size(Path(folder).rglob("*.jpg")) // len(pages),
            # As stored: a copy counts once, and an Office file with its PDF.
            original_bytes=_size(Path(folder).glob("**/originals/**/*")) // len(pages),
            text_bytes=round(statistics.mean(len(page.text.encode()) for page in pages)),
            pages_per_second=len(pages) / seconds,
            compression=index.info()["compression"],
            queries_per_second=_query_rate(index),
        )


def _query_rate(index: PageIndex) -> float:
    """One at a time, with their encoding. Each is new, since an encoder remembers its last ones."""
    start = time.perf_counter()
    for number in range(_TIMED_QUERIES):
        index.search(f"What was the total revenue of each region in {2000 + number}?")
    return _TIMED_QUERIES / (time.perf_counter() - start)


def _size(paths: Iterable[Path]) -> int:
    return sum(path.stat().st_size for path in paths if path.is_file())
