"""A small retrieval that any working model passes, and the guard that runs it before a checkpoint's first page."""

import hashlib
import logging
import os
import textwrap
import time
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from colpali_rag.encoders.base import BaseEncoder
from colpali_rag.encoders.checkpoint import Checkpoint
from colpali_rag.encoders.locks import ForkSafeLock
from colpali_rag.encoders.options import DEFAULT_MODEL
from colpali_rag.errors import ModelError
from colpali_rag.types import ModelInfo

logger = logging.getLogger(__name__)

_SKIP = "COLPALI_RAG_SKIP_CHECK"
_OTHER_MODEL = "vidore/colSmol-256M"
# Each query's page has headings and a paragraph, since a model may have been shown little of either size.
_PAGES = {
    "apple harvest in the orchard": (
        "Orchard harvest\nApple and pear trees\nPicking starts in autumn",
        "The apple harvest in the orchard begins in September. Pickers fill crates with ripe fruit from the trees, "
        "and the apples are then washed, sorted and stored for the winter.",
    ),
    "train timetable for the station": (
        "Railway timetable\nTrain departures\nCentral station platform",
        "The timetable lists every train that leaves the central station. Express trains depart from the first "
        "platform each hour, and passengers buy their tickets before boarding.",
    ),
    "hospital budget for nurses": (
        "Hospital budget\nDoctors and nurses\nAnnual salary costs",
        "The hospital budget pays for doctors and nurses on every ward. Salaries for nurses are the largest cost, "
        "followed by medicines, beds and the care of patients.",
    ),
}


@dataclass(frozen=True)
class Trial:
    found: int
    asked: int
    vectors_per_page: int
    seconds_per_page: float
    seconds_per_query: float
    resolution: int | None = None

    @property
    def passed(self) -> bool:
        return self.found == self.asked


def run_trial(encoder: BaseEncoder) -> Trial:
    """Run it whatever is remembered, and refuse nothing. A checkpoint is tried at a fixed resolution."""
    guard = encoder._guard
    return guard.run(encoder) if isinstance(guard, FirstUseCheck) else _retrieve(encoder)


def run_trial_as_loaded(encoder: BaseEncoder) -> Trial:
    """The same at the encoder's own resolution, where a failure says nothing against the model."""
    # An encoder's own `_for_trial` would change the resolution.
    return _retrieve(BaseEncoder._for_trial(encoder))


class FirstUseCheck:
    """Called before each batch of pages. A pass is remembered on the machine, and a warning in the process."""

    def __init__(self, found: Checkpoint, info: ModelInfo) -> None:
        libraries = [metadata.version(name) for name in ("torch", "transformers", "colpali-engine")]
        device = str(info.device).partition(":")[0]
        facts = (found.files(), libraries, device, info.dtype, info.prompts, info.attention, info.positions)
        self._key = hashlib.sha256(repr(facts).encode()).hexdigest()
        self._is_default = DEFAULT_MODEL.lower() in (found.name.lower(), str(found.origin).lower())
        self._lock = ForkSafeLock()
        self._is_done = False
        self._trial: Trial | None = None

    def __call__(self, encoder: BaseEncoder) -> None:
        with self._lock:
            if self._is_done or os.environ.get(_SKIP) == "1":
                return
            if self._trial is None and not self._has_passed():
                logger.info("Checking, once on this machine, that %s retrieves.", encoder.info.name)
                self.run(encoder)
            if self._trial and not self._trial.passed:
                self._object(encoder.info, self._trial)
            self._is_done = True

    def run(self, encoder: BaseEncoder) -> Trial:
        with self._lock:
            self._trial = _retrieve(encoder._for_trial())
            self._remember(self._trial.passed)
            return self._trial

    def _object(self, info: ModelInfo, trial: Trial) -> None:
        problem = (
            f"{info.name} FAILED its check on {info.device} in {info.dtype}: it found {trial.found} of "
            f"{trial.asked} easy test pages, so its search results may be noise."
        )
        if self._is_default:
            raise ModelError(
                f"{problem} Please report what `colpali-rag check` prints. Use another model, such as "
                f"model={_OTHER_MODEL!r} or --model {_OTHER_MODEL}, or set {_SKIP}=1 to go on regardless."
            )
        logger.warning("%s Try dtype='float32' or another model. %s=1 skips this.", problem, _SKIP)

    def _has_passed(self) -> bool:
        try:
            return self._mark().exists()
        except OSError:
            return False

    def _remember(self, passed: bool) -> None:
        try:
            if passed:
                self._mark().touch()
            else:
                self._mark().unlink(missing_ok=True)
        except OSError as error:
            logger.warning("The model's check runs at each start, since %s. Make HF_HOME writable.", error)

    def _mark(self) -> Path:
        from huggingface_hub import cached_assets_path

        return cached_assets_path("colpali-rag", subfolder="passed") / self._key


def _retrieve(encoder: BaseEncoder) -> Trial:
    start = time.perf_counter()
    pages = encoder.encode_pages([_draw(*texts) for texts in _PAGES.values()])
    encoded = time.perf_counter()
    queries = [encoder.encode_queries([query])[0] for query in _PAGES]
    asked = time.perf_counter()
    found = 0
    for at, query in enumerate(queries):
        scores = [float((query @ page.T).max(axis=1).mean()) for page in pages]
        found += scores.pop(at) > max(scores)
    count = len(_PAGES)
    return Trial(
        found, count, len(pages[0]), (encoded - start) / count, (asked - encoded) / count, encoder.info.resolution
    )


def _draw(headings: str, paragraph: str) -> Image.Image:
    page = Image.new("RGB", (1024, 768), "white")
    pen = ImageDraw.Draw(page)
    pen.multiline_text((80, 120), headings, "black", ImageFont.load_default(60), spacing=70)
    pen.multiline_text((80, 540), textwrap.fill(paragraph, 80), "black", ImageFont.load_default(20), spacing=12)
    return page
