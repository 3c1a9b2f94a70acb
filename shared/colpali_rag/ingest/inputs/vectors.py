"""A document that was embedded elsewhere."""

import hashlib
import io
import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from colpali_rag.errors import InputError
from colpali_rag.ingest.inputs.base import DocumentInput
from colpali_rag.quantization.pooling import COMPRESSIONS, pool
from colpali_rag.reading.render import Recipe, Renderer, finish
from colpali_rag.store.models import Settings, StoredPage
from colpali_rag.util.images import as_seen, check_image, opening
from colpali_rag.util.strings import check_source, shown, storable_text
from colpali_rag.util.vectors import as_vectors, narrow


@dataclass(kw_only=True)
class VectorsInput(DocumentInput):
    """Pages that already have their vectors."""

    content: str
    numbers: list[int]
    load: Callable[[int], StoredPage]
    needs_model = False

    def open(self, cleanup: ExitStack) -> str:
        return self.content

    def inspect(self, renderer: Renderer) -> tuple[list[int], list[str]]:
        return self.numbers, []

    def read(self, number: int, renderer: Renderer, recipe: Recipe) -> StoredPage:
        return self.load(number)


def vectors_input(
    source: str,
    vectors: Iterable[ArrayLike],
    texts: Sequence[str | None] | None,
    images: Sequence[Image.Image | bytes | None] | None,
    settings: Settings,
) -> VectorsInput:
    """Check everything first, so that a bad page writes nothing."""
    if not isinstance(source, str) or not source.strip():
        raise InputError(f"source must be a name such as 'report.pdf', not {shown(source)}.")
    source = check_source(source)
    arrays = [as_vectors(each, f"Page {at} of {source}") for at, each in enumerate(vectors, 1)]
    if len({array.shape[1] for array in arrays}) != 1:
        raise InputError(f"{source} needs one or more pages, all with vectors of one dimension.")
    arrays = [narrow(array, settings.truncate_dim) for array in arrays]
    settings.check_dim(arrays[0].shape[1], "These vectors have")
    for name, given in (("texts", texts), ("images", images)):
        if given is not None and (isinstance(given, str | bytes) or len(given) != len(arrays)):
            raise InputError(f"{name} must be a list with one item for each of the {len(arrays)} pages.")
    if not all(isinstance(text, str | None) for text in texts or ()):
        raise InputError("texts must be strings.")
    pages = []
    content = hashlib.sha256()
    for at, array in enumerate(arrays):
        page = StoredPage(at + 1, array, text=storable_text(texts[at] or "") if texts else "")
        image = images[at] if images else None
        if image is not None:
            rendered = finish(
                _picture(image, f"The image of page {at + 1}"), "", "", [], Recipe(0, settings.image_size)
            )
            page = replace(page, jpeg=rendered.jpeg, size=rendered.size)
        jpeg = page.jpeg or b""
        content.update(json.dumps([array.shape, page.text, len(jpeg)]).encode() + jpeg)
        content.update(np.ascontiguousarray(array).data)
        pages.append(page)

    def load(number: int) -> StoredPage:
        page = pages[number - 1]
        return replace(page, vectors=pool(page.vectors, COMPRESSIONS[settings.compression].pooling))

    numbers = [page.number for page in pages]
    return VectorsInput(source, content=content.hexdigest(), numbers=numbers, load=load)


def _picture(image: Image.Image | bytes, what: str) -> Image.Image:
    try:
        with opening(what):
            opened = image if isinstance(image, Image.Image) else Image.open(io.BytesIO(image))
    except (OSError, TypeError) as error:
        raise InputError(f"images must be PIL images or the bytes of image files: {error}") from None
    return as_seen(check_image(opened, what))
