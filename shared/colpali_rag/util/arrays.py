"""The few operations on batches that numpy and torch spell differently, so that one algorithm runs on either."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

# An array of either library. Its first axis is the batch, and its second the rows.
Batch = Any

# These are bits of a float32. Below 2**-14, float16's steps get no finer.
_EXPONENT = np.uint32(0x7F800000)
_LEAST_EXPONENT = np.uint32((127 - 14) << 23)
_THIRTEEN_BITS_UP = np.uint32((13 << 23) + (1 << 22))


class Arrays(Protocol):
    """One array library, on one device."""

    def of(self, values: np.ndarray) -> Batch:
        """A copy on the device, or the array itself."""

    def as_stored(self, values: Batch) -> Batch:
        """Rounded to float16, as float32."""

    def join(self, parts: list[Batch]) -> Batch:
        """Each item's rows from all the parts."""

    def where(self, condition: Batch, chosen: Batch, other: Batch) -> Batch: ...
    def largest(self, values: Batch, count: int) -> Batch:
        """The places of each item's largest values, in rising order of place."""

    def best(self, values: Batch) -> tuple[Batch, Batch]:
        """The largest value along the last axis, and its place."""

    def sum_by(self, rows: Batch, owners: Batch, count: int) -> Batch:
        """For each item, the sums of the rows that each of `count` owners has."""


# Makes each of a batch of pages shorter, on the device where they are.
Reducer = Callable[[Batch, Arrays], Batch]


class NumpyArrays:
    """`Arrays` for the host."""

    def of(self, values: np.ndarray) -> Batch:
        return values

    def as_stored(self, values: Batch) -> Batch:
        # Adding and taking away a large number rounds to float16's grid, several times as fast as `astype` does.
        exponents = values.view(np.uint32) & _EXPONENT
        np.maximum(exponents, _LEAST_EXPONENT, out=exponents)
        exponents += _THIRTEEN_BITS_UP
        large = exponents.view(np.float32)
        rounded = values + large
        rounded -= large
        return rounded

    def join(self, parts: list[Batch]) -> Batch:
        return np.concatenate(parts, axis=1)

    def where(self, condition: Batch, chosen: Batch, other: Batch) -> Batch:
        return np.where(condition, chosen, other)

    def largest(self, values: Batch, count: int) -> Batch:
        return np.sort(np.argpartition(values, -count, axis=1)[:, -count:], axis=1)

    def best(self, values: Batch) -> tuple[Batch, Batch]:
        places = values.argmax(axis=-1)
        rows = values.reshape(-1, values.shape[-1])
        return rows[np.arange(len(rows)), places.ravel()].reshape(places.shape), places

    def sum_by(self, rows: Batch, owners: Batch, count: int) -> Batch:
        # It is slow to import, and only writers need it.
        from scipy.sparse import csc_array

        items, length, width = rows.shape
        total = items * length
        flat_owners = (owners + count * np.arange(items)[:, None]).ravel()
        members = csc_array((np.ones(total, rows.dtype), flat_owners, np.arange(total + 1)), (items * count, total))
        return (members @ rows.reshape(total, width)).reshape(items, count, width)


NUMPY = NumpyArrays()
