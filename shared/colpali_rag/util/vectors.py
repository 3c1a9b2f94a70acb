"""The one shape that multi-vectors have inside the package."""

import base64
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from colpali_rag.errors import InputError

Vectors = NDArray[np.float32]

NO_VECTORS: Vectors = np.empty((0, 0), np.float32)


class Sparse(NamedTuple):
    """A sparse vector: a page's or a query's codes, or its words."""

    indices: list[int]
    weights: list[float]


def unit(rows: NDArray[Any]) -> Vectors:
    scaled: Vectors = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
    return scaled


def narrow(vectors: Vectors, dim: int | None) -> Vectors:
    """The first `dim` numbers of each vector, made unit length again."""
    return vectors if dim is None or dim >= vectors.shape[1] else unit(vectors[:, :dim])


def as_vectors(value: Any, what: str) -> Vectors:
    """Check an `(n, dim)` array, drop its padding rows and scale the rest to unit length."""
    if hasattr(value, "detach"):
        value = value.detach().float().cpu()
    try:
        given = np.asarray(value)
        if given.dtype.kind in "mMc":
            raise TypeError(f"it holds {given.dtype}, not real numbers.")
        with np.errstate(over="raise"):
            rows = given.astype(np.float32, copy=False)
    except (OverflowError, FloatingPointError):
        raise InputError(f"{what} holds a number past the range of float32 (3.4e38). Scale it down.") from None
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be an (n, dim) array of numbers: {error}") from None
    if rows.ndim != 2:
        raise InputError(f"{what} must be an (n, dim) array, but has shape {rows.shape}.")
    with np.errstate(all="ignore"):
        lengths = np.linalg.norm(np.ascontiguousarray(rows), axis=1, keepdims=True)
    if len(rows) and ((lengths > 1e-6) & (lengths < 1e6)).all():
        scaled: Vectors = np.divide(rows, lengths, order="C")
        return scaled

    if not np.isfinite(rows).all():
        raise InputError(f"{what} holds non-finite values (NaN or infinity). Compute it again in float32.")
    rows = rows[rows.any(axis=1)]
    if not len(rows):
        raise InputError(f"{what} holds no vectors other than zeros.")
    peaks = np.abs(rows).max(axis=1, keepdims=True)
    extreme = (peaks < 1e-10) | (peaks > 1e10)  # Their squares would vanish or overflow.
    return unit(rows / np.where(extreme, peaks, np.float32(1)))


def pack(vectors: Vectors, dtype: str = "<f2") -> str:
    return f"{vectors.shape[1]}:{base64.b64encode(vectors.astype(dtype).tobytes()).decode()}"


def unpack(text: str, dtype: str = "<f2") -> Vectors:
    dim, _, data = text.partition(":")
    return np.frombuffer(base64.b64decode(data), dtype).reshape(-1, int(dim)).astype(np.float32)
