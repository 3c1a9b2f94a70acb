"""Turn prepared pages into a model's input tensors.

Pages travel as uint8 and are normalised on the device. That shortcut is compared with the stock processor
before it is used, and the stock processor does the work wherever the two differ.
"""

import copy
import logging
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from colpali_rag.encoders.base import Prepared, probe_page
from colpali_rag.encoders.families import Family
from colpali_rag.encoders.local.inputs.geometry import Dynamic, Fixed, Geometry, Padded, Preparer, Size, Tiled
from colpali_rag.encoders.locks import ForkSafeLock
from colpali_rag.errors import InputError, ModelError

logger = logging.getLogger(__name__)

Inputs = dict[str, torch.Tensor]
_NEOMME_RESOLUTION = 2048  # That of its published scores, for a checkpoint that names none.
# A model is tried at these, whatever its user chose. Tiles cost the most, and one is enough.
_TRIAL_RESOLUTIONS = {"fixed": None, "tiled": 512, "dynamic": 1024, "padded": 1024}


class _Fit(NamedTuple):
    geometry: Geometry
    resolution: int | None
    page_edge: int  # The longest edge at which to render.


class PageInputs:
    def __init__(
        self, processor: Any, family: Family, resolution: int | None, device: torch.device, pinned: bool
    ) -> None:
        self._processor = processor
        self._family = family
        self._device = device
        self._pinned = pinned
        # Fast tokenizers are not thread-safe.
        self._lock = ForkSafeLock()
        self._is_compared = False
        self._prepare: Preparer | None = None
        self._templates: dict[tuple[int, ...], Inputs] = {}
        fit = _configure(processor.image_processor, family, resolution)
        self.geometry = fit.geometry
        self.resolution = fit.resolution
        self.page_edge = fit.page_edge

    @property
    def prepare(self) -> Callable[[Image.Image], Prepared] | None:
        """The torch-free resize, if it gives what the installed processor does."""
        if not self._is_compared:
            self._prepare = self._checked_preparer()
            self._is_compared = True
        return self._prepare

    def for_trial(self) -> "PageInputs":
        resolution = _TRIAL_RESOLUTIONS[self._family.layout]
        if resolution in (None, self.resolution):
            return self

        with self._lock:
            processor = copy.deepcopy(self._processor)
        return PageInputs(processor, self._family, resolution, self._device, self._pinned)

    def _checked_preparer(self) -> Preparer | None:
        try:
            for size in ((600, 777), (800, 450)):
                image = probe_page().resize(size)
                ours = self._pixel_values(torch.from_numpy(self.geometry(image).copy())[None])
                theirs = self.stock(image)["pixel_values"]
                if ours.shape != theirs.shape or (ours - theirs).abs().mean() > 2e-3:
                    raise ValueError("the pixels differ")
        except (ValueError, RuntimeError, AttributeError, TypeError) as error:
            logger.warning("Using the stock image processor, which is slower, because %s.", error)
            return None
        return Preparer(self.geometry)

    def stock(self, image: Image.Image, small: bool = False) -> Inputs:
        """With `small`, a tiled model is given one tile."""
        geometry = self.geometry
        if isinstance(geometry, Dynamic) and geometry.edge:
            image = image.resize(geometry.canvas(image.size), geometry.resample)
        with self._lock:
            processor = self._processor
            if small and isinstance(geometry, Tiled):
                processor = copy.copy(processor)
                processor.image_processor = copy.deepcopy(processor.image_processor)
                processor.image_processor.size["longest_edge"] = geometry.tile
            inputs = processor.process_images([image])
        return {key: value for key, value in inputs.items() if torch.is_tensor(value) and key != "labels"}

    def batch(self, pages: Sequence[Any]) -> Inputs:
        """Inputs for pages that all have the same `shape_of`."""
        if isinstance(pages[0], Image.Image):
            return {key: value.to(self._device) for key, value in _join([self.stock(page) for page in pages]).items()}
        shape = pages[0].pixels.shape
        if shape not in self._templates:
            # The tokens depend on the shape alone, so the stock processor makes them once for each.
            stock = self.stock(Image.new("RGB", pages[0].size, "white"))
            ours = self._pixel_values(torch.zeros(1, *shape, dtype=torch.uint8, device="meta"))
            if ours.shape != stock["pixel_values"].shape:
                raise ModelError(f"The processor fits a {pages[0].size} image unexpectedly. Please report this.")
            # No tile is padded, so the pixel mask says nothing.
            self._templates[shape] = {k: v.to(self._device) for k, v in stock.items() if "pixel_" not in k}
        pixels = torch.from_numpy(np.stack([page.pixels for page in pages]))
        pixels = (pixels.pin_memory() if self._pinned else pixels).to(self._device, non_blocking=self._pinned)
        tokens = _join([self._templates[shape]] * len(pages))
        return {**tokens, "pixel_values": self._pixel_values(pixels)}

    def locate(self, size: Size, image_token: int) -> tuple[NDArray[np.int64], int]:
        ids = self.stock(Image.new("RGB", size, "white"))["input_ids"][0].numpy()
        try:
            return self.geometry.grid(size, np.flatnonzero(ids == image_token)), len(ids)
        except ValueError:
            raise ModelError("This checkpoint lays pages out unlike its family, so it has no heat maps.") from None

    def extent(self, size: Size) -> tuple[float, float]:
        return self.geometry.extent(size) if isinstance(self.geometry, Padded) else (1.0, 1.0)

    def _pixel_values(self, pixels: torch.Tensor) -> torch.Tensor:
        settings = self._processor.image_processor
        geometry = self.geometry
        count, height, width, _ = pixels.shape
        mean = torch.tensor(settings.image_mean, device=pixels.device)
        spread = torch.tensor(settings.image_std, device=pixels.device)
        if isinstance(geometry, Tiled):
            side = geometry.tile
            tiles = pixels.view(count, height // side, side, width // side, side, 3).transpose(2, 3).flatten(1, 2)
            pixels = tiles[:, : tiles.shape[1] - (width // side - 1)]  # The thumbnail's row is otherwise empty.
        values: torch.Tensor = (pixels.float() * settings.rescale_factor - mean) / spread
        if isinstance(geometry, Padded):
            cell = geometry.cell
            cells = values.view(count, height // cell, cell, width // cell, cell, 3).transpose(2, 3)
            return cells.reshape(-1, cell * cell * 3)
        if not isinstance(geometry, Dynamic):
            return values.movedim(-1, -3).contiguous()
        patch = settings.patch_size
        merge = settings.merge_size
        frames = settings.temporal_patch_size
        values = values.view(count, height // geometry.cell, merge, patch, width // geometry.cell, merge, patch, 3)
        values = values.permute(0, 1, 4, 2, 5, 7, 3, 6).reshape(count, -1, 3, 1, patch * patch)
        return values.expand(-1, -1, -1, frames, -1).flatten(2)


def shape_of(page: Any) -> tuple[int, ...]:
    return tuple(page.size if isinstance(page, Image.Image) else page.pixels.shape)


def _join(pages: list[Inputs]) -> Inputs:
    """Positions have their two axes first, and the page second."""
    return {key: torch.cat([page[key] for page in pages], dim=1 if key == "position_ids" else 0) for key in pages[0]}


def _configure(settings: Any, family: Family, resolution: int | None) -> _Fit:
    """Apply `resolution` to the processor."""
    size = settings.size
    resample = int(settings.resample)
    if family.layout == "fixed":
        side = size["height"]
        if resolution not in (None, side):
            raise InputError(f"{family.name} sees every page at {side} pixels, not {resolution}. Omit resolution.")
        return _Fit(Fixed(side, resample), resolution=side, page_edge=2 * side)
    if family.layout == "tiled":
        edge = resolution or size["longest_edge"]
        size["longest_edge"] = edge
        return _Fit(Tiled(edge, settings.max_image_size["longest_edge"], resample), resolution=edge, page_edge=edge)
    if family.layout == "padded":
        edge = resolution or settings.max_side or _NEOMME_RESOLUTION
        settings.max_side = edge
        settings.do_resize = True
        least, most = (size["min_pixels"], size["max_pixels"]) if size else (0, math.inf)
        return _Fit(Padded(settings.patch_size, edge, least, most, resample), resolution=edge, page_edge=edge)
    cell = settings.patch_size * settings.merge_size
    if resolution:  # It replaces the checkpoint's budget of pixels.
        size["longest_edge"] = (resolution + cell) ** 2
    budget = size["longest_edge"]
    edge = resolution or min(round(1.4 * math.sqrt(budget)), 2048)
    return _Fit(Dynamic(cell, size["shortest_edge"], budget, resolution, resample), resolution, page_edge=edge)
