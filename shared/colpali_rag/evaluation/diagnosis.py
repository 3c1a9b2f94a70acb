"""Try a model on a few generated pages, and gather the facts for a bug report."""

import platform
import sys
import time
from dataclasses import asdict
from importlib import metadata
from typing import Any

from colpali_rag.encoders.loading import load
from colpali_rag.encoders.options import LoadOptions
from colpali_rag.encoders.self_test import run_trial, run_trial_as_loaded

_LIBRARIES = (
    "colpali-rag",
    "colpali-rag-light",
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
    encoder = load(
        model, LoadOptions(resolution=resolution, device=device, dtype=dtype, trust_remote_code=trust_remote_code)
    )
    dim = int(encoder.probe["query"].partition(":")[0])  # Also warms it up.
    loaded = time.perf_counter()
    trial = run_trial(encoder)
    as_loaded = trial if trial.resolution == encoder.info.resolution else run_trial_as_loaded(encoder)
    installed = {each.name.replace("_", "-").lower(): each.version for each in metadata.distributions()}
    return {
        "ok": trial.passed,
        "retrieved": f"{trial.found} of {trial.asked}",
        "retrieved_at_resolution": f"{as_loaded.found} of {as_loaded.asked}",
        **{key: value for key, value in asdict(encoder.info).items() if value and key != "kind"},
        "dim": dim,
        "vectors_per_page": as_loaded.vectors_per_page,
        "load_seconds": round(loaded - start, 1),
        "pages_per_second": round(1 / as_loaded.seconds_per_page, 3),
        "query_ms": round(1000 * trial.seconds_per_query, 1),
        **_memory(encoder.info.device if encoder.info.kind == "checkpoint" else None),
        "python": platform.python_version(),
        "platform": platform.platform(),
        **{name: installed[name] for name in _LIBRARIES if name in installed},
    }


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
