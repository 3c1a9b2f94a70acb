"""What lets `verify` tell that a stored value is still the one that was written."""

import json
import zlib

import numpy as np

from colpali_rag.util.vectors import Sparse, Vectors

_PROJECTIONS = 4
# Far above what decoding on another CPU moves a projection, and far below what a changed byte does.
_TOLERANCE = 1e-4
# No codebook uses it, so no query does.
_CHECK_CODE = 0


def checksum(*values: object) -> int:
    """Of JSON values without floats, which a server need not give back to the last bit."""
    return zlib.crc32(json.dumps(values).encode())


def exact_fingerprint(vectors: Vectors) -> int:
    return zlib.crc32(vectors.astype("<f2").tobytes())


def rounded_fingerprint(vectors: Vectors) -> list[float]:
    """Of vectors as they were read back."""
    waves = np.sqrt(np.arange(2.0, 2 + _PROJECTIONS))[:, None]
    rows = np.cos(waves * np.arange(len(vectors)))
    columns = np.cos(waves * np.arange(vectors.shape[1]) ** 2)
    return [float(total) for total in (rows @ vectors * columns).sum(axis=1)]


def fits(fingerprint: object, vectors: Vectors) -> bool:
    if not np.isfinite(vectors).all():
        return False
    if isinstance(fingerprint, list) and len(fingerprint) == _PROJECTIONS:
        return bool(np.allclose(fingerprint, rounded_fingerprint(vectors), rtol=0, atol=_TOLERANCE))
    return fingerprint == exact_fingerprint(vectors)


def sparse_checksum(vector: Sparse) -> int:
    order = np.argsort(vector.indices)
    indices = np.array(vector.indices, "<u4")[order]
    weights = np.array(vector.weights, "<f4")[order]
    return zlib.crc32(indices.tobytes() + weights.tobytes())


def signed(codes: Sparse) -> Sparse:
    """Codes change with each retraining. They carry their own checksum, so that one write changes both."""
    check = (sparse_checksum(codes) % 2**16 + 1) / 2**16
    return Sparse([_CHECK_CODE, *codes.indices], [check, *codes.weights])


def unsigned(codes: Sparse) -> Sparse:
    start = 1 if codes.indices[:1] == [_CHECK_CODE] else 0
    return Sparse(codes.indices[start:], codes.weights[start:])


def is_signed(codes: Sparse) -> bool:
    return sparse_checksum(codes) == sparse_checksum(signed(unsigned(codes)))
