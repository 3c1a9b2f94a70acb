"""An encoder whose batches follow the memory that is free."""

import logging

from colpali_rag.encoders.base import BaseEncoder

logger = logging.getLogger(__name__)


class ElasticEncoder(BaseEncoder):
    """It halves `batch_size` when memory runs out, and takes each halving back once enough batches have fitted."""

    _earlier_sizes: tuple[int, ...] = ()
    _fitted = 0
    _patience = 16
    _has_just_grown = False

    def _shrink(self, failed: int) -> None:
        if self._has_just_grown:
            # The shortage lasts, and each try wastes a batch.
            self._patience *= 2
        self._earlier_sizes += (self.batch_size,)
        self._fitted = 0
        self._has_just_grown = False
        self.batch_size = max(min(failed, self.batch_size) // 2, 1)
        logger.warning("Out of memory; going on with batches of %d pages.", self.batch_size)

    def _note_fit(self) -> None:
        self._fitted += 1
        if self._fitted < self._patience:
            return

        self._fitted = 0
        self._has_just_grown = bool(self._earlier_sizes)
        if self._earlier_sizes:
            self.batch_size = self._earlier_sizes[-1]
            self._earlier_sizes = self._earlier_sizes[:-1]
