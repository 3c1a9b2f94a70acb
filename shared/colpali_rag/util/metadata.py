"""What user metadata may hold, and the keys that are ours."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from colpali_rag.errors import InputError
from colpali_rag.util.text import storable_text

Metadata = dict[str, Any]

RESERVED_KEYS = ("page_id", "source", "file_name", "page_number", "page_label", "score")
# LangChain documents carry their image under these.
IMAGE_KEYS = ("image_base64", "image_mime_type")
MAX_DEPTH = 16


def check_metadata(metadata: object) -> Metadata:
    """Return a plain JSON copy, or refuse and name the key."""
    if not isinstance(metadata, Mapping):
        raise InputError(f"metadata must be a dictionary, not {type(metadata).__name__}.")
    taken = [key for key in (*RESERVED_KEYS, *IMAGE_KEYS) if key in metadata]
    if taken:
        raise InputError(f"The metadata keys {taken} are reserved and set by the index. Rename them.")
    checked: Metadata = _plain(metadata, "metadata", 0)
    return checked


def _plain(value: Any, path: str, depth: int) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if depth > MAX_DEPTH:
        raise InputError(f"{path} is nested more than {MAX_DEPTH} deep. Flatten it.")
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        if storable_text(value) != value:
            raise InputError(f"{path} is not valid Unicode: {value!r}. Decode it properly first.")
        return storable_text(value)
    if isinstance(value, int):
        if not -(2**63) <= value < 2**63:
            raise InputError(f"{path} does not fit in 64 bits: {value}. Store it as a string.")
        return int(value)
    if isinstance(value, float):
        if not math.isfinite(value):
            raise InputError(f"{path} is {value}, which cannot be stored. Use None.")
        return float(value)
    if isinstance(value, list | tuple):
        return [_plain(item, f"{path}[{at}]", depth + 1) for at, item in enumerate(value)]
    if isinstance(value, Mapping):
        for key in value:
            if not isinstance(key, str) or not key or key.startswith("$") or storable_text(key) != key:
                raise InputError(f"{path} has the key {key!r}. Keys are strings that do not start with $.")
        return {key: _plain(item, f"{path}[{key!r}]", depth + 1) for key, item in value.items()}
    raise InputError(
        f"{path} is a {type(value).__name__}, which cannot be stored. Use strings, numbers, booleans, "
        "None, lists and dictionaries; for a date, .isoformat()."
    )
