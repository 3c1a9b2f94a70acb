"""What a model takes of a GPU's memory, from its configuration alone."""

from typing import NamedTuple

import torch
from transformers import AutoConfig, AutoModel

from colpali_rag.encoders.checkpoint import find_configs
from colpali_rag.errors import ModelError

_HALF_BYTES = 2


class Footprint(NamedTuple):
    """In bytes, at half precision or at the bits that the weights were quantized to."""

    weights: int
    # The keys and values of all layers, which an answer model keeps.
    cache_a_token: int
    # What one layer holds at once.
    activations_a_token: int


def footprint(name: str) -> Footprint:
    found = find_configs(name)
    try:
        config = AutoConfig.from_pretrained(found.base_folder, trust_remote_code=False)
        with torch.device("meta"):
            parameters = sum(each.numel() for each in AutoModel.from_config(config).parameters())
        text = config.get_text_config()
        heads = getattr(text, "num_key_value_heads", None) or text.num_attention_heads
        head_width = getattr(text, "head_dim", None) or text.hidden_size // text.num_attention_heads
        inner = getattr(text, "intermediate_size", None) or 4 * text.hidden_size
    except Exception as error:
        # transformers raises anything for a configuration that it does not know.
        raise ModelError(
            f"Cannot size {found.name} from its config.json ({error}). Name a model that transformers knows."
        ) from error

    if not getattr(config, "tie_word_embeddings", True):
        parameters += text.vocab_size * text.hidden_size
    quantized = found.config.get("quantization_config") or {}
    bits = quantized.get("bits") or (8 if quantized.get("quant_method") == "fp8" else 8 * _HALF_BYTES)
    return Footprint(
        weights=parameters * bits // 8,
        cache_a_token=2 * text.num_hidden_layers * heads * head_width * _HALF_BYTES,
        activations_a_token=(4 * text.hidden_size + 3 * inner) * _HALF_BYTES,
    )
