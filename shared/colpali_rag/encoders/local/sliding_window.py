"""NeoMME's attention, without a score for every pair of tokens in memory.

In a layer with a window, the stock code scores every pair, and then hides most of them with a square mask. In the
others it asks torch to share keys among heads, which on CUDA is fused only in half precision on sm_80 or later.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional
from transformers.masking_utils import create_bidirectional_sliding_window_mask
from transformers.models.neomme.modeling_neomme import apply_rotary_pos_emb

_BLOCK = 128  # Tokens that attend in one call. Fewer waste less of the band's edges, but run less efficiently.


def defer_masks(backbone: Any) -> list[Any]:
    """For pages, build a layer's mask only if its stock attention runs. Returns the attentions that have a window."""
    backbone.register_forward_pre_hook(_without_masks, with_kwargs=True)
    windowed = [layer.self_attn for layer in backbone.layers if layer.self_attn.is_local_attention]
    for module in windowed:
        module.forward = functools.partial(_masked_attention, module, module.forward)
    return windowed


def banded_attention(
    module: Any,
    stock: Any,
    hidden_states: torch.Tensor,
    position_embeddings: Any,
    attention_mask: torch.Tensor | None = None,
    value_embeds: torch.Tensor | None = None,
    **_: Any,
) -> Any:
    if not _is_deferred(module, hidden_states, attention_mask):
        return None
    attend = functools.partial(_attend, reach=_reach(module))
    return _layer(module, attend, hidden_states, position_embeddings, value_embeds)


def whole_attention(
    module: Any,
    stock: Any,
    hidden_states: torch.Tensor,
    position_embeddings: Any,
    attention_mask: torch.Tensor | None = None,
    value_embeds: torch.Tensor | None = None,
    **_: Any,
) -> Any:
    """For a layer with no window, or with one that covers the whole page."""
    if attention_mask is not None or (module.is_local_attention and _is_deferred(module, hidden_states, None)):
        return None
    return _layer(module, _attend_all, hidden_states, position_embeddings, value_embeds)


def _layer(
    module: Any,
    attend: Callable[..., torch.Tensor],
    hidden_states: torch.Tensor,
    position_embeddings: Any,
    value_embeds: torch.Tensor | None,
) -> Any:
    count, length, _width = hidden_states.shape
    query, key, value = (
        projection(hidden_states).view(count, length, -1, module.head_dim)
        for projection in (module.q_proj, module.k_proj, module.v_proj)
    )
    query, key = apply_rotary_pos_emb(module.q_norm(query), module.k_norm(key), *position_embeddings, unsqueeze_dim=2)
    if value_embeds is not None:
        value = value + value_embeds.view_as(value)

    # The heads that share a key become extra rows, so that no key is copied.
    grouped = query.unflatten(2, (key.shape[2], -1)).transpose(1, 2)
    key = key.transpose(1, 2).contiguous()
    value = value.transpose(1, 2).contiguous()
    attended = module.exclusive_self_attention(attend(grouped, key, value).flatten(2, 3), value)
    return module.output_projection(attended.flatten(2), hidden_states), None


def _attend_all(
    grouped: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: torch.Tensor | None = None
) -> torch.Tensor:
    """`grouped` is (page, key's head, token, head of that group, width). The result has the token second."""
    rows = functional.scaled_dot_product_attention(grouped.flatten(2, 3), key, value, mask)
    return torch.unflatten(rows, 2, (-1, grouped.shape[3])).transpose(1, 2)


def _attend(grouped: torch.Tensor, key: torch.Tensor, value: torch.Tensor, reach: int) -> torch.Tensor:
    length, group = grouped.shape[2:4]
    rows = torch.arange(_BLOCK, device=key.device).repeat_interleave(group)
    columns = torch.arange(-reach, _BLOCK + reach, device=key.device)
    band = key.new_zeros(len(rows), len(columns)).masked_fill((rows[:, None] - columns).abs() > reach, -torch.inf)
    blocks = []
    for start in range(0, length, _BLOCK):
        first = max(start - reach, 0)
        last = min(start + _BLOCK + reach, length)
        block = grouped[:, :, start : start + _BLOCK]
        mask = band[: block.shape[2] * group, first - start + reach : last - start + reach].contiguous()
        blocks.append(_attend_all(block, key[:, :, first:last], value[:, :, first:last], mask))
    return torch.cat(blocks, dim=1)


def _without_masks(backbone: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    padding = kwargs.get("attention_mask")
    if kwargs.get("pixel_values") is None or (padding is not None and not padding.all()):
        return None
    return args, {**kwargs, "attention_mask": dict.fromkeys(range(len(backbone.layers)))}


def _masked_attention(
    module: Any, stock: Any, hidden_states: torch.Tensor, attention_mask: torch.Tensor | None = None, **kwargs: Any
) -> Any:
    if _is_deferred(module, hidden_states, attention_mask):
        config = module.config.per_layer_config[module.layer_idx]
        attention_mask = create_bidirectional_sliding_window_mask(
            config=config, inputs_embeds=hidden_states, attention_mask=None
        )
    return stock(hidden_states, attention_mask=attention_mask, **kwargs)


def _is_deferred(module: Any, hidden_states: torch.Tensor, mask: torch.Tensor | None) -> bool:
    return mask is None and hidden_states.shape[1] > _reach(module) + 1


def _reach(module: Any) -> int:
    """How many tokens each one sees on either side."""
    return int(module.sliding_window) - 1
