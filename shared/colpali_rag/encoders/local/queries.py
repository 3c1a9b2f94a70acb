"""The forward pass that queries take."""

from collections.abc import Callable
from typing import Any

import torch

from colpali_rag.encoders.families import Family


def query_model(model: Any, family: Family) -> Callable[..., torch.Tensor]:
    """Called as the model is, with text inputs alone."""
    forward: Callable[..., torch.Tensor] = model
    return forward
