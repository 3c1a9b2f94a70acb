"""Results of Qdrant Edge and of qdrant-client, which look alike, as our points."""

import struct
from typing import Any

import numpy as np

from colpali_rag.store.backends.base import VISUAL, Point
from colpali_rag.util.vectors import Sparse, Vectors


def read_point(result: Any) -> Point:
    named = dict(result.vector or {})
    dense = _as_array(named.pop(VISUAL)) if VISUAL in named else None
    sparse = {name: Sparse(vector.indices, vector.values) for name, vector in named.items()}
    return Point(str(result.id), result.payload or {}, dense, sparse, getattr(result, "score", 0.0))


def _as_array(rows: list[list[float]]) -> Vectors:
    """Nearly three times as fast as `np.array`, and each compressed page is read back as it is written."""
    width = len(rows[0]) if rows else 0
    pack = struct.Struct(f"{width}f").pack
    return np.frombuffer(bytearray().join(pack(*row) for row in rows), np.float32).reshape(len(rows), width)
