"""Indexing and query encoding beside the usual loop, on real architectures with random weights. No download."""

import argparse
import itertools
import os
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pypdfium2
import torch
from torch.utils import flop_counter

from benchmarks.random_models import WORDS, build
from colpali_rag import PageIndex, load_encoder

ARCHITECTURES = {"neomme": "neomme", "colsmol": "idefics3", "colpali": "paligemma", "colqwen2.5": "qwen2_5_vl"}
_USUAL_BATCH = 8
_USUAL_PAGES = 48
_numbers = itertools.count()


def now() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def gather(pdfs: list[Path], pages: int, target: Path) -> None:
    """One PDF of that many pages, repeating the given ones if they are too few."""
    with pypdfium2.PdfDocument.new() as whole:
        for path in itertools.cycle(pdfs):
            with pypdfium2.PdfDocument(path) as part:
                whole.import_pages(part, list(range(min(len(part), pages - len(whole)))))
            if len(whole) == pages:
                return whole.save(target)


def usual_loop(model: Any, processor: Any, pdf: Path, pages: int) -> tuple[float, Any]:
    """As the tutorials have it, and storing nothing. Returns pages a second, and one page's image."""
    with pypdfium2.PdfDocument(pdf) as document:

        def step(first: int, last: int) -> Any:
            edge = getattr(processor.image_processor, "max_side", None)  # NeoMME never enlarges a page.
            sheets = [document[at] for at in range(first, last)]
            images = [each.render(scale=edge / max(each.get_size()) if edge else 150 / 72).to_pil() for each in sheets]
            model(**processor.process_images(images).to(model.device)).cpu().float().numpy().tolist()
            return images[0]

        image = step(0, 1)
        start = now()
        for first in range(0, pages, _USUAL_BATCH):
            step(first, min(first + _USUAL_BATCH, pages))
        return pages / (now() - start), image


def flop_floor(model: Any, inputs: Any) -> float:
    """Pages a second if a page's FLOPs ran as fast as this device's large matrix products."""
    # The stock formula refuses grouped-query attention.
    flop_counter.sdpa_flop_count = lambda q, k, v: 2 * q[0] * q[1] * q[2] * k[2] * (q[3] + v[3])
    with flop_counter.FlopCounterMode(display=False) as counter:
        model(**inputs)
    matrix = torch.randn(8192, 8192, device=model.device, dtype=model.dtype)
    seconds = min(timings(lambda _: (matrix @ matrix).sum().item(), lambda done: done < 10)) / 1000
    return 2 * 8192**3 / seconds / counter.get_total_flops()


def timings(encode: Callable[[str], Any], go_on: Callable[[int], bool], pause: float = 0) -> list[float]:
    """Milliseconds for queries that are all different, so that none is remembered."""
    found: list[float] = []
    while go_on(len(found)):
        query = f"{WORDS.split(': ')[-1]} {next(_numbers)}"
        start = time.perf_counter()
        encode(query)
        found.append(1000 * (time.perf_counter() - start))
        time.sleep(pause)
    return found


def spread(milliseconds: list[float]) -> str:
    return "p50 {:.1f} ms, p95 {:.1f} ms".format(*np.percentile(milliseconds, [50, 95]))


def run(name: str, pdf: Path, pages: int, resolution: int | None, dtype: str | None, work: Path) -> None:
    gpu = torch.cuda.is_available()
    if gpu:
        model, processor = build(ARCHITECTURES[name], full=True, device="cuda", dtype=torch.bfloat16)
    else:
        model, processor = build(ARCHITECTURES[name], full=True)
    for part in (model, processor):
        part.save_pretrained(work / "model")
    if resolution and name == "neomme":
        processor.image_processor.max_side = resolution
    elif resolution:
        processor.image_processor.size["longest_edge"] = resolution
    with torch.no_grad():
        usual, image = usual_loop(model, processor, pdf, min(pages, _USUAL_PAGES))
        eager = timings(lambda q: model(**processor.process_queries([q]).to(model.device)).cpu(), lambda n: n < 40)
        floor = flop_floor(model, processor.process_images([image]).to(model.device)) if gpu else None
    model = None  # Its memory must not count as ours.

    encoder = load_encoder(work / "model", resolution=resolution, dtype=dtype)
    encoder.encode_pages([image])
    assert encoder.probe
    with PageIndex(work / "index", model=encoder) as index:
        start = now()
        index.add(pdf).raise_for_failures()
        ours = pages / (now() - start)
    print(f"{name}: {ours:.3f} pages/s, usual loop {usual:.3f}: {ours / usual:.2f}x")
    idle = timings(lambda query: encoder.encode_queries([query]), lambda n: n < 40)
    print(f"  query, idle: {spread(idle)}; eager {spread(eager)}: {np.median(eager) / np.median(idle):.2f}x")
    with PageIndex(work / "busy", model=encoder) as index:
        adding = threading.Thread(target=index.add, args=(pdf,))
        adding.start()
        busy = timings(lambda query: encoder.encode_queries([query]), lambda _: adding.is_alive(), 0.05 if gpu else 0.5)
    print(f"  query, during indexing: {spread(busy)}; p95 is {np.percentile(busy, 95) * ours / 1000:.2f} of a page")
    if floor:
        print(f"  {ours / floor:.0%} of the FLOP floor of {floor:.0f} pages/s")
        for batch_size in (1, 4, 16, 32):
            encoder.batch_size = batch_size
            torch.cuda.reset_peak_memory_stats()
            encoder.encode_pages([image] * encoder.batch_size)
            print(f"  batch {encoder.batch_size}: peak {torch.cuda.max_memory_allocated() / 2**30:.1f} GiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pdfs", type=Path, nargs="+")
    parser.add_argument("--only", choices=ARCHITECTURES)
    parser.add_argument("--pages", type=int, default=1000)
    parser.add_argument("--resolution", type=int, help="for neomme and colsmol")
    parser.add_argument("--dtype", help="for ours alone")
    args = parser.parse_args()
    os.environ["COLPALI_RAG_SKIP_CHECK"] = "1"  # Random weights would fail it.
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else f"{torch.get_num_threads()} CPU threads"
    print(f"{device}; COLPALI_RAG_EXPERIMENTAL_GPU={os.environ.get('COLPALI_RAG_EXPERIMENTAL_GPU', '0')}")
    for name in [args.only] if args.only else ARCHITECTURES:
        with tempfile.TemporaryDirectory() as folder:
            pdf = Path(folder, "pages.pdf")
            gather(args.pdfs, args.pages, pdf)
            resolution = args.resolution if name in ("neomme", "colsmol") else None
            run(name, pdf, args.pages, resolution, args.dtype, Path(folder))


if __name__ == "__main__":
    main()
