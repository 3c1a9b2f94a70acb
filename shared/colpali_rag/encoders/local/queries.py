"""The forward pass that queries take."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from colpali_rag.encoders.families import Family
from colpali_rag.encoders.local.lean import BACKBONES
from colpali_rag.encoders.local.speedups import Speedup

# Beyond this many tokens, as in a batch, the model's own matrix products are as fast or faster.
_LONGEST = 64


def query_model(model: Any, family: Family) -> Callable[..., torch.Tensor]:
    """Called as the model is, with text inputs alone. The model is neither changed nor copied."""
    forward: Callable[..., torch.Tensor] = model
    backbone = next((module for module in model.modules() if type(module).__name__ in BACKBONES), None)
    if backbone is None or model.device.type != "cpu" or model.dtype != torch.float32:
        return forward
    lean = functools.partial(_one_query, model.get_submodule(family.head))
    return functools.partial(Speedup("the lean query pass", lean).run, backbone, forward)


def _one_query(
    head: Any, backbone: Any, stock: Any, input_ids: torch.Tensor, attention_mask: torch.Tensor, **_: Any
) -> torch.Tensor | None:
    count, length = input_ids.shape
    if count > 1 or length > _LONGEST or not attention_mask.all():
        return None
    hidden = BACKBONES[type(backbone).__name__](backbone, input_ids[0])
    return functional.normalize(head(hidden), dim=-1)[None]
