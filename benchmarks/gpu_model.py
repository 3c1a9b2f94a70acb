"""One architecture's row of `gpu_check`: its speed beside the usual loop, and its vectors beside the stock code's."""

import gc
import logging
import pickle
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.encoding import ARCHITECTURES, now, timings, usual_loop
from benchmarks.fixtures import write_pdf
from benchmarks.random_models import build
from colpali_rag import PageIndex, load_encoder
from colpali_rag.encoders.families import FAMILIES
from colpali_rag.encoders.local.devices import default_dtype

_QUERY = "what was the total revenue by region"
_QUERIES = 20
_LEAST_COSINE = 0.98  # Of the mean token, which leaves room for half precision.
_INDEXING_SECONDS = 8  # At the usual loop's pace, so that a slow card gets fewer pages.
_MOST_PAGES = 200  # Short of the 256 at which a codebook is trained.


@dataclass
class Usual:
    pages_per_second: float
    query_ms: float
    image: Any
    page_vectors: Any
    query_vectors: Any


def measure_usual(name: str, work: Path, rehearse: bool) -> Usual:
    """Also saves the checkpoint."""
    device = "cpu" if rehearse else "cuda"
    dtype = default_dtype(torch.device(device), FAMILIES[ARCHITECTURES[name]].float16_safe)
    model, processor = build(ARCHITECTURES[name], full=not rehearse, device=device, dtype=dtype)
    for part in (model, processor):
        part.save_pretrained(work / "model")

    def vectors(inputs: Any) -> Any:
        return model(**inputs.to(device))[0].float().cpu().numpy()

    pages = 2 if rehearse else 16
    with torch.no_grad():
        speed, image = usual_loop(model, processor, write_pdf(work / "usual.pdf", pages), pages)
        page = vectors(processor.process_images([image]))
        query = vectors(processor.process_queries([_QUERY]))
        waits = timings(lambda text: vectors(processor.process_queries([text])), lambda done: done < _QUERIES)
    return Usual(speed, float(np.median(waits)), image, page, query)


def cosine(ours: Any, stock: Any) -> float:
    return float((ours * stock).sum(axis=1).mean()) if ours.shape == stock.shape else 0.0


def new_shape_ms(encoder: Any, image: Any) -> float:
    """How much longer a page takes the first time that its shape is seen, which pages of one size would hide."""
    extra = []
    for share in (0.85, 0.7, 0.55):
        page = image.crop((0, 0, round(image.width * share), image.height))
        start = now()
        encoder.encode_pages([page])
        first = now()
        encoder.encode_pages([page])
        extra.append((first - start) - (now() - first))
    return 1000 * float(np.median(extra))


def measure(name: str, work: Path, rehearse: bool) -> tuple[dict[str, float], list[str]]:
    """The figures, and what is wrong. A second call with the same `work` reuses the checkpoint and the baseline."""
    saved = work / "usual.pickle"
    if not saved.exists():
        saved.write_bytes(pickle.dumps(measure_usual(name, work, rehearse)))
    usual = pickle.loads(saved.read_bytes())
    gc.collect()  # The stock model's memory must not count as ours.
    if not rehearse:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    log = BufferingHandler(capacity=10_000)
    logging.getLogger("colpali_rag").addHandler(log)

    encoder = load_encoder(work / "model", device="cpu" if rehearse else "cuda")
    page_cosine = cosine(encoder.encode_pages([usual.image])[0], usual.page_vectors)
    assert encoder.probe  # Made now, to keep it out of the timings.

    def ask(text: str) -> Any:
        return encoder.encode_queries([text])[0]

    idle = float(np.median(timings(ask, lambda done: done < _QUERIES)))
    # After the timed ones, since a shortcut's first use is only its comparison with the stock code.
    query_cosine = cosine(ask(_QUERY), usual.query_vectors)
    pages = 4 if rehearse else int(np.clip(usual.pages_per_second * _INDEXING_SECONDS, 16, _MOST_PAGES))
    with tempfile.TemporaryDirectory() as folder, PageIndex(folder, model=encoder) as index:
        warming, timed, busy = (write_pdf(work / f"{n}.pdf", size, n) for n, size in enumerate((1, pages, pages // 2)))
        index.add(warming).raise_for_failures()
        start = now()
        index.add(timed).raise_for_failures()
        speed = pages / (now() - start)
        with ThreadPoolExecutor(1) as pool:
            adding = pool.submit(index.add, busy)
            waits = timings(ask, lambda done: not done or not adding.done(), pause=0.05)
        adding.result().raise_for_failures()

    figures = {
        "pages_per_second": speed,
        "page_ratio": speed / usual.pages_per_second,
        "new_shape_ms": new_shape_ms(encoder, usual.image),
        "query_ms": idle,
        "query_ratio": usual.query_ms / idle,
        "busy_query_ms": float(np.percentile(waits, 95)),
        "cosine": min(page_cosine, query_cosine),
    }
    if not rehearse:
        figures["peak_gib"] = torch.cuda.max_memory_allocated() / 2**30
    faults = [record.getMessage() for record in log.buffer if record.getMessage().startswith("Not using")]
    for kind, found in (("page", page_cosine), ("query", query_cosine)):
        if not found >= _LEAST_COSINE:
            faults.append(f"a {kind}'s vectors are not the stock code's")
    return figures, faults
