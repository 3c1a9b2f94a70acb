"""A young index's vectors, kept at hand for its first trainings. Reading them back costs more than writing them."""

import tempfile
import threading
import weakref
from collections.abc import Iterable
from contextlib import suppress
from typing import IO

import numpy as np

from colpali_rag.ipc.forks import watch_forks
from colpali_rag.util.vectors import Vectors

_MOST_BYTES = 320 << 20


class VectorCache:
    """In a file with no name, so that memory stays flat and a kill leaves nothing. A key never changes its vectors."""

    def __init__(self) -> None:
        self.forked()
        watch_forks(self)

    def forked(self) -> None:
        """A child would share the file's offset with its parent, so it gets a file of its own."""
        self._file: IO[bytes] | None = None
        self._offsets: dict[str, int] = {}
        self._lock = threading.Lock()

    def keep(self, pages: Iterable[tuple[str, Vectors]]) -> None:
        # With no room here, they are read from the store.
        with self._lock, suppress(OSError):
            if self._file is None:
                self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                self._close = weakref.finalize(self, self._file.close)
            for key, vectors in pages:
                offset = self._file.seek(0, 2)
                if offset < _MOST_BYTES:
                    np.save(self._file, vectors.astype(np.float16))
                    self._offsets[key] = offset

    def get(self, key: str) -> Vectors | None:
        with self._lock:
            if self._file is None or key not in self._offsets:
                return None
            self._file.seek(self._offsets[key])
            vectors: Vectors = np.load(self._file).astype(np.float32)
            return vectors

    def clear(self) -> None:
        with self._lock:
            if self._file:
                self._close()
            self._file = None
            self._offsets = {}
