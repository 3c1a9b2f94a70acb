"""The small text backbones, for one unpadded query: the same float32 arithmetic in far fewer steps.

With these, transformers spends a quarter of a query's time between the matrix products. Activations are
(features, tokens) throughout, which lets a product read its weight where it lies.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_CPU: Any = getattr(torch.cpu, "get_capabilities", dict)()  # Older versions of torch do not say.
# MKL is slow on AMD, and other libraries are unmeasured, so there each layer keeps its own product.
_WEIGHT_FIRST = torch.backends.mkl.is_available() and "Intel" in _CPU.get("cpu_name", "")


def _llama(model: Any, ids: Tensor) -> Tensor:
    state = _columns(model.embed_tokens(ids))
    positions = torch.arange(len(ids))
    size = model.layers[0].self_attn.head_dim
    rotate = _Rotation(model.rotary_emb(state, positions[None]), size)
    mask = _mask(positions[:, None] > positions)
    for layer in model.layers:
        attention, mlp = layer.self_attn, layer.mlp
        normed = _normalize(state, layer.input_layernorm)
        query, key, value = _heads(attention, normed)
        state += _product(attention.o_proj, _attend(rotate(query), rotate(key), value, mask).flatten(0, 2))
        normed = _normalize(state, layer.post_attention_layernorm)
        inner = mlp.act_fn(_product(mlp.gate_proj, normed)).mul_(_product(mlp.up_proj, normed))
        state += _product(mlp.down_proj, inner)
    return _normalize(state, model.norm).T


def _neomme(model: Any, ids: Tensor) -> Tensor:
    state = initial = _normalize(_columns(model.embed_tokens(ids)), model.embedding_norm)
    positions = torch.arange(len(ids))
    size = model.layers[0].self_attn.head_dim
    kinds = {layer.attention_type for layer in model.layers}
    rotations = {kind: _Rotation(model.rotary_emb(state, positions[None], kind), size) for kind in kinds}
    windows = {layer.self_attn.sliding_window for layer in model.layers}
    masks = {window: _mask((positions[:, None] - positions).abs() >= (window or len(ids))) for window in windows}
    for number, layer in enumerate(model.layers):
        attention, mlp = layer.self_attn, layer.mlp
        kept, restored = layer.lambdas.tolist()
        normed = _normalize((state * kept).add_(initial, alpha=restored), layer.input_layernorm)
        query, key, value = _heads(attention, normed)
        rotate = rotations[layer.attention_type]
        query = rotate(_normalize(query, attention.q_norm))
        key = rotate(_normalize(key, attention.k_norm))
        if number in model.value_embedding_layers:
            value += model.value_embeddings(ids).T.reshape(value.shape)
        attended = _attend(query, key, value, masks[attention.sliding_window])

        # Exclusive self-attention: each head takes out some of what lies along the token's own value.
        share = attention.exclusive_self_attention.alpha.tanh().view(len(value), -1, 1, 1)
        own = value * value.square().sum(-2, keepdim=True).clamp_min_(1e-24).rsqrt_()
        attended.addcmul_((attended * own).sum(-2, keepdim=True).mul_(share), own, value=-1)

        output = attention.output_projection
        gated = _product(output.gate_proj, normed).sigmoid_().mul_(attended.flatten(0, 2))
        state = state.add(_product(output.o_proj, gated), alpha=layer.residual_multiplier)
        inner = mlp.act_fn(_product(mlp.up_proj, _normalize(state, layer.post_attention_layernorm)))
        state.add_(_product(mlp.down_proj, inner), alpha=layer.residual_multiplier)
    return _normalize(state, model.final_norm).T


# By transformers' class name. Each takes token ids, and gives the last hidden state as (tokens, features).
BACKBONES: dict[str, Callable[[Any, Tensor], Tensor]] = {"LlamaModel": _llama, "NeoMMEModel": _neomme}


def _columns(rows: Tensor) -> Tensor:
    """Laid out in memory as the products will be."""
    return rows.T.contiguous() if _WEIGHT_FIRST else rows.T


def _product(linear: Any, values: Tensor) -> Tensor:
    """The usual order repacks the whole weight on every call, which a few tokens do not repay."""
    if _WEIGHT_FIRST and linear.bias is None:
        return torch.mm(linear.weight, values)
    return _columns(linear.forward(values.T.contiguous()))


def _normalize(values: Tensor, norm: Any) -> Tensor:
    normed = values * (values * values).mean(-2, keepdim=True).add_(norm.variance_epsilon).rsqrt_()
    return normed.mul_(norm.weight[:, None]) if hasattr(norm, "weight") else normed


def _heads(attention: Any, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each is (key heads, heads that share the key, features, tokens)."""
    shape = (attention.head_dim, values.shape[1])
    query = _product(attention.q_proj, values).view(-1, attention.num_key_value_groups, *shape)
    key = _product(attention.k_proj, values).view(-1, 1, *shape)
    value = _product(attention.v_proj, values).view(-1, 1, *shape)
    return query, key, value


def _mask(hidden: Tensor) -> Tensor:
    return torch.where(hidden, -torch.inf, 0.0)


def _attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
    """`mask` is (keys, queries)."""
    scores = torch.add(mask, key.mT @ query, alpha=query.shape[-2] ** -0.5)
    return value @ scores.softmax(-2)


class _Rotation:
    """Rotary positions. Features beyond those that the angles cover stay as they are."""

    def __init__(self, angles: tuple[Tensor, Tensor], size: int) -> None:
        cos, sin = angles
        _, tokens, turned = cos.shape
        self._cos = torch.cat((cos[0].T, cos.new_ones(size - turned, tokens)))
        self._sin = torch.cat((sin[0].T, sin.new_zeros(size - turned, tokens)))
        self._sin[: turned // 2] *= -1
        self._partners = torch.cat((torch.arange(turned).roll(turned // 2), torch.arange(turned, size)))

    def __call__(self, heads: Tensor) -> Tensor:
        return (heads * self._cos).addcmul_(heads.index_select(-2, self._partners), self._sin)
