"""Batches of pages where the model left them, so that they can be pooled before they cross to the host."""

import numpy as np
import torch

from colpali_rag.util.arrays import Batch, Reducer
from colpali_rag.util.vectors import Vectors


class TorchArrays:
    """`Arrays` for one of torch's devices."""

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def of(self, values: np.ndarray) -> Batch:
        return torch.from_numpy(values).to(self._device)

    def as_stored(self, values: Batch) -> Batch:
        return values.half().float()

    def join(self, parts: list[Batch]) -> Batch:
        return torch.cat(parts, dim=1)

    def where(self, condition: Batch, chosen: Batch, other: Batch) -> Batch:
        return torch.where(condition, chosen, other)

    def largest(self, values: Batch, count: int) -> Batch:
        return values.topk(count, dim=1, sorted=False).indices.sort(dim=1).values

    def best(self, values: Batch) -> tuple[Batch, Batch]:
        found = values.max(dim=-1)
        return found.values, found.indices

    def sum_by(self, rows: Batch, owners: Batch, count: int) -> Batch:
        # On a GPU, `index_add_` sums in another order each time.
        members = rows.new_zeros(len(rows), count, rows.shape[1])
        return members.scatter_(1, owners[:, None, :], 1) @ rows


def reduced(output: torch.Tensor, mask: torch.Tensor, reducer: Reducer) -> list[Vectors]:
    """The model's output for a batch, without its padding and its rows of zeros, through `reducer`."""
    kept = mask & output.any(dim=-1)
    unit = torch.nn.functional.normalize(output, dim=-1)
    batches = [unit] if kept.all() else [page[rows][None] for page, rows in zip(unit, kept, strict=True)]
    arrays = TorchArrays(output.device)
    return [page for batch in batches for page in reducer(batch, arrays).cpu().numpy()]
