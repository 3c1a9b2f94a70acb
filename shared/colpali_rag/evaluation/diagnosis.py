"""Try a model on a few generated pages, and gather the facts for a bug report."""

import platform
import sys
import time
from dataclasses import asdict
from importlib import metadata
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from colpali_rag import load_encoder

_PAGES = {
    "apple harvest in the orchard": "Orchard harvest\nApple and pear trees\nPicking starts in autumn",
    "train timetable for the station": "Railway timetable\nTrain departures\nCentral station platform",
    "hospital budget for nurses": "Hospital budget\nDoctors and nurses\nAnnual salary costs",
}
_LIBRARIES = (
    "colpali-rag",
    "colpali-engine",
    "torch",
    "torchvision",
    "transformers",
    "qdrant-edge-py",
    "pypdfium2",
)


def diagnose(
    model: str | None,
    *,
    resolution: int | None = None,
    device: str | None = None,
    dtype: str | None = None,
    trust_remote_code: bool = False,
) -> dict[str, Any]:
    start = time.perf_counter()
    encoder = load_encoder(
        model, resolution=resolution, device=device, dtype=dtype, trust_remote_code=trust_remote_code
    )
    dim = int(encoder.probe["query"].partition(":")[0])  # Also warms it up.
    loaded = time.perf_counter()
    pages = encoder.encode_pages([_draw(text) for text in _PAGES.values()])
    encoded = time.perf_counter()
    queries = [encoder.encode_queries([query])[0] for query in _PAGES]
    asked = time.perf_counter()
    scores = [[float((query @ page.T).max(axis=1).mean()) for page in pages] for query in queries]
    right = sum(row.index(max(row)) == at for at, row in enumerate(scores))
    return {
        "ok": right == len(pages),
        "retrieved": f"{right} of {len(pages)}",
        **{key: value for key, value in asdict(encoder.info).items() if value and key != "kind"},
        "dim": dim,
        "vectors_per_page": len(pages[0]),
        "load_seconds": round(loaded - start, 1),
        "pages_per_second": round(len(pages) / (encoded - loaded), 3),
        "query_ms": round(1000 * (asked - encoded) / len(queries), 1),
        **_memory(encoder.info.device if encoder.info.kind == "checkpoint" else None),
        "python": platform.python_version(),
        "platform": platform.platform(),
        **{name: metadata.version(name) for name in _LIBRARIES},
    }


def _draw(text: str) -> Image.Image:
    page = Image.new("RGB", (1024, 768), "white")
    ImageDraw.Draw(page).multiline_text((80, 120), text, "black", ImageFont.load_default(60), spacing=70)
    return page


def _memory(device: str | None) -> dict[str, int]:
    found = {}
    if sys.platform != "win32":
        import resource

        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        found["peak_memory_mb"] = peak >> (20 if sys.platform == "darwin" else 10)
    if device and device.startswith("cuda"):
        from colpali_rag.encoders.local.devices import peak_gpu_memory

        found["peak_gpu_memory_mb"] = peak_gpu_memory(device) >> 20
    return found
