"""Remove waste from the forward pass.

A `Speedup` reaches into a model's internals, so each runs beside the stock code the first time that it
applies, and is dropped for good if it fails or disagrees.
"""

import functools
import logging
import math
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional
from transformers.modeling_outputs import BaseModelOutput

from colpali_rag.encoders.families import Family
from colpali_rag.encoders.local import sliding_window
from colpali_rag.encoders.local.devices import is_out_of_memory

logger = logging.getLogger(__name__)

_SLICE = 512  # Tokens.


class Speedup:
    """`fast` returns None for a call that it does not apply to.

    With `by_page`, only a batch's first page is compared, since the stock code may need too much memory for all.
    """

    def __init__(self, name: str, fast: Callable[..., Any], by_page: bool = False) -> None:
        self._sample = _first_page if by_page else lambda value: value
        self.name = name
        self._fast = fast
        self.verified: bool | None = None

    def install(self, modules: list[Any]) -> None:
        for module in modules:
            module.forward = functools.partial(self.run, module, module.forward)

    def run(self, module: Any, stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self.verified is False:
            return stock(*args, **kwargs)
        try:
            result = self._fast(module, stock, *args, **kwargs)
            if result is not None and not self.verified:
                if not _agree(self._sample(result), stock(*self._sample(args), **self._sample(kwargs))):
                    raise ValueError("its result differs from the stock one")
                self.verified = True
        except Exception as error:
            if is_out_of_memory(error):
                raise
            logger.warning("Not using %s with the installed libraries: %s", self.name, error)
            self.verified = False
            result = None
        return stock(*args, **kwargs) if result is None else result


def speed_up(model: Any, family: Family) -> None:
    if family.model_type == "paligemma":
        # Its 257,000 logits a token are computed and thrown away. The weights were never loaded.
        model.model.lm_head = torch.nn.Identity()
    _keep_no_hidden_states(model)
    if model.device.type == "cpu" and model.dtype == torch.float32 and _has_onednn():
        linears = [module for module in model.modules() if type(module) is torch.nn.Linear]
        Speedup("oneDNN matrix products", _onednn_linear).install(linears)
    if family.layout == "dynamic":
        blocks = [module for module in model.modules() if type(module).__name__.endswith("VisionAttention")]
        Speedup("batched vision attention", _batched_attention).install(blocks)
        convolutions = [module for module in model.modules() if type(module) is torch.nn.Conv3d]
        Speedup("patch embedding as a matrix product", _patch_product).install(convolutions)
    if family.model_type == "idefics3":
        towers = [module for name, module in model.named_modules() if name == "model.vision_model"]
        if model.device.type == "cpu":
            Speedup("one tile at a time", _tile_by_tile).install(towers)
        Speedup("the blank tile cache", _BlankTiles()).install(towers)
    if family.model_type == "neomme":
        windowed = sliding_window.defer_masks(model.model)
        Speedup("banded attention", sliding_window.banded_attention, by_page=True).install(windowed)
        attentions = [layer.self_attn for layer in model.model.layers]
        Speedup("heads as rows", sliding_window.whole_attention, by_page=True).install(attentions)
        if model.device.type == "cpu":
            mlps = [layer.mlp for layer in model.model.layers]
            Speedup("a slice of tokens at a time", _slice_by_slice).install(mlps)


def _keep_no_hidden_states(model: Any) -> None:
    """colpali-engine asks both towers for every layer's output, which takes gigabytes, and reads the last at most."""
    for name, module in model.named_modules():
        if name.rpartition(".")[2] in ("visual", "vision_tower", "language_model"):
            module.forward = functools.partial(_last_state_only, module.forward)


def _last_state_only(stock: Any, *args: Any, output_hidden_states: bool | None = None, **kwargs: Any) -> Any:
    output = stock(*args, **kwargs)
    if output_hidden_states:
        output["hidden_states"] = (output.last_hidden_state,)
    return output


def _first_page(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_first_page, value))
    if isinstance(value, dict):
        return {name: _first_page(each) for name, each in value.items()}
    return value[:1] if torch.is_tensor(value) else value


def _agree(ours: Any, theirs: Any) -> bool:
    ours = ours if torch.is_tensor(ours) else ours[0]
    theirs = theirs if torch.is_tensor(theirs) else theirs[0]
    tolerance = 1e-3 if ours.dtype == torch.float32 else 5e-2
    error = (ours.float() - theirs.float()).norm() if ours.shape == theirs.shape else torch.inf
    return bool(error <= tolerance * theirs.float().norm())


def _has_onednn() -> bool:
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() in (
        "AVX2",
        "AVX512",
    )


def _onednn_linear(module: Any, stock: Any, values: torch.Tensor) -> Any:
    """torch's default, MKL, leaves AMD's wide vector units idle. The arithmetic is still float32."""
    return torch.ops.mkldnn._linear_pointwise(values, module.weight, module.bias, "none", [], "")


def _patch_product(module: Any, stock: Any, patches: torch.Tensor) -> Any:
    """A convolution whose kernel is the whole input is a matrix product, which has far faster kernels."""
    if patches.shape[1:] != module.weight.shape[1:]:
        return None
    return functional.linear(patches.flatten(1), module.weight.flatten(1), module.bias)[..., None, None, None]


def _batched_attention(
    module: Any,
    stock: Any,
    hidden_states: torch.Tensor,
    cu_seqlens: torch.Tensor,
    position_embeddings: Any,
    **_: Any,
) -> Any:
    """One attention call for all windows of a length, where the stock code makes one for each window."""
    tokens = len(hidden_states)
    query, key, value = module.qkv(hidden_states).view(tokens, 3, module.num_heads, -1).unbind(1)
    cos, sin = (angle[:, None].float() for angle in position_embeddings)

    def rotate(heads: torch.Tensor) -> torch.Tensor:
        first, second = heads.chunk(2, dim=-1)
        return (heads * cos + torch.cat((-second, first), dim=-1) * sin).to(heads.dtype)  # type: ignore[no-any-return]

    query = rotate(query)
    key = rotate(key)
    output = torch.empty_like(value)
    for rows in _windows(cu_seqlens):
        queries, keys, values = (each[rows].transpose(1, 2) for each in (query, key, value))
        attended = functional.scaled_dot_product_attention(queries, keys, values)
        output[rows] = attended.transpose(1, 2)
    return module.proj(output.reshape(tokens, -1))


def _windows(bounds: Any) -> list[torch.Tensor]:
    """The rows of the windows of each length. Kept on the tensor, which every layer is handed."""
    if not hasattr(bounds, "window_rows"):
        starts = bounds[:-1].long()
        lengths = bounds.diff()
        bounds.window_rows = [
            starts[lengths == length, None] + torch.arange(length, device=bounds.device)
            for length in lengths.unique().tolist()
            if length
        ]
    return list(bounds.window_rows)


def _tile_by_tile(module: Any, stock: Any, pixel_values: Any, patch_attention_mask: Any, **kwargs: Any) -> Any:
    """One tile fills a CPU. A whole page's activations are so large that each layer pays for fresh memory."""
    if len(pixel_values) == 1:
        return None
    tiles = zip(pixel_values.split(1), patch_attention_mask.split(1), strict=True)
    features = [stock(pixel_values=tile, patch_attention_mask=mask, **kwargs)[0] for tile, mask in tiles]
    return BaseModelOutput(last_hidden_state=torch.cat(features))


def _slice_by_slice(module: Any, stock: Any, states: torch.Tensor) -> Any:
    """An MLP treats each token alone. A whole page's activations are so large that each pays for fresh memory."""
    count = math.ceil(states.shape[1] / _SLICE)
    if count == 1:
        return None
    return torch.cat([stock(each) for each in states.chunk(count, dim=1)], dim=1)


class _BlankTiles:
    """White paper always gives the same vision features."""

    def __init__(self) -> None:
        self._features: torch.Tensor | None = None

    def __call__(self, module: Any, stock: Any, pixel_values: Any, patch_attention_mask: Any, **kwargs: Any) -> Any:
        blank = (pixel_values.flatten(1).amin(1) > 0.999) & patch_attention_mask.flatten(1).all(1)
        blank &= pixel_values.flatten(1).amax(1) < 1.001
        if not blank.any():
            return None

        def run(rows: torch.Tensor) -> Any:
            return stock(pixel_values=pixel_values[rows], patch_attention_mask=patch_attention_mask[rows], **kwargs)[0]

        if self._features is None:
            self._features = run(blank.nonzero()[0])
        features = self._features.repeat(len(blank), 1, 1)
        if not blank.all():
            features[~blank] = run(~blank)
        return BaseModelOutput(last_hidden_state=features)
