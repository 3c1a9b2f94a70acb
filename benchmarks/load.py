"""Many clients search the service, on loopback, before and during an upload. The model is left out."""

import argparse
import itertools
import multiprocessing
import socket
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import numpy as np
import psutil

from benchmarks.fixtures import ThumbnailEncoder, memory_samples, write_pdf
from colpali_rag import PageIndex
from colpali_rag.service import ServiceConfig, serve


def run_service(work: Path, port: int) -> None:
    with PageIndex(work / "index", model=ThumbnailEncoder()) as index:
        index.add(write_pdf(work / "first.pdf", 300))
        serve(index, ServiceConfig(), port=port)


def search_while(client: httpx.Client, clients: int, name: str, work: Callable[[], object]) -> Counter[int]:
    results: list[tuple[int, float]] = []
    numbers = itertools.count()
    running = True

    def search() -> None:
        while running:
            start = time.perf_counter()
            response = client.post("/search", json={"query": f"w{next(numbers)}"})
            results.append((response.status_code, time.perf_counter() - start))

    with ThreadPoolExecutor(clients) as pool:
        searchers = [pool.submit(search) for _ in range(clients)]
        try:
            work()
        finally:
            running = False
    for searcher in searchers:
        searcher.result()
    statuses = Counter(status for status, _ in results)
    p50, p95, worst = np.percentile([1000 * seconds for _, seconds in results], [50, 95, 100])
    print(f"{name}: statuses {dict(statuses)}, p50 {p50:.0f} ms, p95 {p95:.0f} ms, worst {worst:.0f} ms")
    return statuses


def upload(client: httpx.Client, pdf: Path) -> None:
    job = client.post("/documents", files={"files": (pdf.name, pdf.read_bytes())}).raise_for_status().json()
    while job["state"] != "done":
        assert job["state"] != "failed", job
        time.sleep(0.5)
        job = client.get(f"/jobs/{job['id']}").raise_for_status().json()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--pages", type=int, default=400, help="in the upload")
    args = parser.parse_args()
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with (
        tempfile.TemporaryDirectory() as folder,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as client,
    ):
        service = multiprocessing.get_context("spawn").Process(target=run_service, args=(Path(folder), port))
        service.start()
        try:
            pdf = write_pdf(Path(folder, "upload.pdf"), args.pages, seed=1)
            while service.is_alive():
                time.sleep(0.5)
                with suppress(httpx.ConnectError):
                    client.get("/health")
                    break
            statuses = search_while(client, args.clients, "idle", lambda: time.sleep(10))
            with memory_samples(psutil.Process(service.pid)) as samples:
                statuses += search_while(client, args.clients, "during the upload", lambda: upload(client, pdf))
        finally:
            service.terminate()
            service.join()
    quarters = [float(np.median(part)) for part in np.array_split(samples, 4)]
    print(f"memory by quarter of the upload: {np.round(quarters)} MB; last to first {quarters[3] / quarters[0]:.2f}x")
    return int(max(statuses) >= 500)


if __name__ == "__main__":
    sys.exit(main())
