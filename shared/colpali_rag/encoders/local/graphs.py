"""Encode queries by replaying CUDA graphs. Off unless COLPALI_RAG_EXPERIMENTAL_GPU=1: it has not met a GPU."""

from typing import Any, NamedTuple

import torch

from colpali_rag.encoders.families import Family

BUCKETS = (32, 64, 128)


class _Capture(NamedTuple):
    """A graph, and the tensors that each replay reads and writes."""

    graph: torch.cuda.CUDAGraph
    ids: torch.Tensor
    mask: torch.Tensor
    output: torch.Tensor


class QueryGraphs:
    """The text model over fixed shapes. On a CPU it runs the same steps without capturing them."""

    def __init__(self, model: Any, family: Family) -> None:
        self._text = model.get_submodule(family.text_model)
        self._head = model.get_submodule(family.head)
        self._bidirectional = family.bidirectional or not getattr(self._text.config, "is_causal", True)
        self._device = model.device
        self._graphs: dict[int, _Capture] = {}

    def __call__(self, module: Any, stock: Any, input_ids: torch.Tensor, attention_mask: torch.Tensor, **_: Any) -> Any:
        count, length = input_ids.shape
        bucket = next((size for size in BUCKETS if size >= length), None)
        if count > 1 or bucket is None:
            return None  # A batch already shares its launches.
        ids = torch.nn.functional.pad(input_ids, (0, bucket - length))
        mask = torch.nn.functional.pad(attention_mask, (0, bucket - length))
        if self._device.type != "cuda":
            return self._forward(ids, mask)[:, :length]
        with torch.cuda.device(self._device):
            if bucket not in self._graphs:
                self._graphs[bucket] = self._capture(ids, mask)
            capture = self._graphs[bucket]
            capture.ids.copy_(ids)
            capture.mask.copy_(mask)
            capture.graph.replay()
            return capture.output[:, :length].clone()

    def _capture(self, ids: torch.Tensor, mask: torch.Tensor) -> _Capture:
        self._forward(ids, mask)  # Libraries allocate on first use, which a capture forbids.
        graph = torch.cuda.CUDAGraph()
        # Thread-local, so that the page lane may go on launching work meanwhile.
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            output = self._forward(ids, mask)
        return _Capture(graph, ids, mask, output)

    def _forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        # A ready-made mask, since building one from the usual kind reads values back from the GPU.
        size = ids.shape[1]
        allowed = mask.bool()[:, None, None, :].expand(-1, 1, size, size)
        allowed = allowed.contiguous() if self._bidirectional else allowed.tril()
        positions = torch.arange(size, device=ids.device)[None]
        hidden = self._text(input_ids=ids, attention_mask=allowed, position_ids=positions, use_cache=False)[0]
        return torch.nn.functional.normalize(self._head(hidden), dim=-1)
