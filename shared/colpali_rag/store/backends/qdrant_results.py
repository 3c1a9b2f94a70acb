"""Results of Qdrant Edge and of qdrant-client, which look alike, as our points."""

from typing import Any

import numpy as np

from colpali_rag.store.backends.base import VISUAL, Point
from colpali_rag.util.vectors import Sparse


def read_point(result: Any) -> Point:
    named = dict(result.vector or {})
    dense = np.array(named.pop(VISUAL), dtype=np.float32) if VISUAL in named else None
    sparse = {name: Sparse(vector.indices, vector.values) for name, vector in named.items()}
    return Point(str(result.id), result.payload or {}, dense, sparse, getattr(result, "score", 0.0))
