"""What user metadata may hold, and the keys that are ours."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from colpali_rag.errors import InputError
from colpali_rag.util.strings import shown, storable_text

Metadata = dict[str, Any]

RESERVED_KEYS = ("page_id", "source", "file_name", "page_number", "page_label", "score")
# LangChain documents carry their image under these.
IMAGE_KEYS = ("image_base64", "image_mime_type")
# Nodes and documents carry `Page.file_digest` under this.
FILE_KEY = "colpali_rag_file_sha256"
# Those whose text is from OCR have this.
OCR_KEY = "colpali_rag_ocr"
LAZY_KEY = "colpali_rag_lazy_image"
MAX_DEPTH = 16
MAX_KEY_CHARS = 1024
# Every page stores its document's metadata, and a tag for each value.
_LIMITS = {"bytes as JSON": 1_000_000, "values": 100_000, "keys": 10_000}


def check_metadata(metadata: object, limited: bool = True) -> Metadata:
    """Return a plain JSON copy, or refuse and name the key. What was stored before the limits is not `limited`."""
    if not isinstance(metadata, Mapping):
        raise InputError(f"metadata must be a dictionary, not {type(metadata).__name__}.")
    taken = [key for key in (*RESERVED_KEYS, *IMAGE_KEYS) if key in metadata]
    if taken:
        raise InputError(f"The metadata keys {taken} are reserved and set by the index. Rename them.")
    checked: Metadata = _Copier(limited).copy(metadata, "metadata", 0)
    # These are not refused, since programs copy a node's metadata less the keys above.
    checked.pop(FILE_KEY, None)
    checked.pop(OCR_KEY, None)
    return checked


def plain_scalar(value: Any) -> Any:
    """A NumPy scalar as Python's own. Times stay as they are, since `item` turns some into bare integers."""
    if not isinstance(value, np.generic) or isinstance(value, np.datetime64 | np.timedelta64):
        return value
    if isinstance(value, np.void) and value.dtype.names:
        return [value[name] for name in value.dtype.names]
    return float(value) if isinstance(value, np.floating) else value.item()


class _Copier:
    """Counts as it goes, so that it stops at a limit however much lies beyond."""

    def __init__(self, limited: bool) -> None:
        self._limited = limited
        self._used = dict.fromkeys(_LIMITS, 0)

    def copy(self, value: Any, path: str, depth: int) -> Any:
        value = plain_scalar(value)
        if depth > MAX_DEPTH:
            raise InputError(f"{path} is nested more than {MAX_DEPTH} deep. Flatten it.")
        if isinstance(value, str):
            self._count_text(value)
            if storable_text(value) != value:
                raise InputError(f"{path} is not valid Unicode: {shown(value)}. Decode it properly first.")
            return storable_text(value)
        if isinstance(value, list | tuple):
            self._count_items(len(value))
            return [self.copy(item, f"{path}[{at}]", depth + 1) for at, item in enumerate(value)]
        if isinstance(value, Mapping):
            self._count("keys", len(value))
            self._count_items(len(value))
            for key in value:
                self._check_key(key, path)
            return {key: self.copy(item, f"{path}[{shown(key)}]", depth + 1) for key, item in value.items()}
        constant = _constant(value, path)
        self._count("bytes as JSON", len(str(constant)))
        return constant

    def _check_key(self, key: Any, path: str) -> None:
        if self._limited and isinstance(key, str) and len(key) > MAX_KEY_CHARS:
            raise InputError(f"{path} has the key {shown(key)}; the limit is {MAX_KEY_CHARS:,} characters. Shorten it.")
        if not isinstance(key, str) or not key or key.startswith("$") or storable_text(key) != key:
            raise InputError(f"{path} has the key {shown(key)}. Keys are strings that do not start with $.")
        self._count_text(key)

    def _count_items(self, count: int) -> None:
        self._count("values", count)
        self._count("bytes as JSON", count + 1)

    def _count_text(self, text: str) -> None:
        self._count("bytes as JSON", len(text) + 2)  # First, so that a huge text is never encoded.
        self._count("bytes as JSON", len(text.encode(errors="replace")) - len(text))

    def _count(self, what: str, count: int) -> None:
        self._used[what] += count
        if self._limited and self._used[what] > _LIMITS[what]:
            raise InputError(
                f"The metadata is over the limit of {_LIMITS[what]:,} {what}. Store what you filter by, and keep "
                "the rest elsewhere under an id."
            )


def _constant(value: Any, path: str) -> int | float | None:
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        if not -(2**63) <= value < 2**63:
            raise InputError(f"{path} does not fit in 64 bits: {shown(int(value))}. Store it as a string.")
        return int(value)
    if isinstance(value, float):
        if not math.isfinite(value):
            raise InputError(f"{path} is {value}, which cannot be stored. Use None.")
        return float(value)
    raise InputError(
        f"{path} is a {type(value).__name__}, which cannot be stored. Use strings, numbers, booleans, "
        "None, lists and dictionaries; for a date, .isoformat(), or str() for NumPy's."
    )
