"""Load a sentence-transformers `CrossEncoder`, with the care that a page model gets."""

from typing import Any

import torch

from colpali_rag.encoders.checkpoint import find_checkpoint, read_json
from colpali_rag.encoders.local.devices import choose_device
from colpali_rag.errors import ModelError, needs_extra

with needs_extra("st"):
    from sentence_transformers import CrossEncoder

_SCORING_HEADS = ("ForSequenceClassification", "ForRanking")


def load_cross_encoder(name: str, device: str | None, trust_remote_code: bool) -> Any:
    where = choose_device(device)
    try:
        found = find_checkpoint(name, code=trust_remote_code)
    except ModelError as error:
        # Its advice names the page model's option.
        raise ModelError(str(error).replace("model= or --model", "reranker= or --reranker")) from error

    # To anything else the library would add a head with random weights, and give random scores.
    saved_as = read_json(found.folder / "config_sentence_transformers.json").get("model_type")
    has_head = any(each.endswith(_SCORING_HEADS) for each in found.config.get("architectures") or ())
    if saved_as != "CrossEncoder" and not has_head:
        raise ModelError(f"{found.name} is not a cross-encoder. Name one such as cross-encoder/ms-marco-MiniLM-L6-v2.")

    options = {"dtype": torch.float32 if where.type == "cpu" else "auto", "use_safetensors": True}
    try:
        return CrossEncoder(
            str(found.folder), device=str(where), trust_remote_code=trust_remote_code, model_kwargs=options
        )
    except Exception as error:
        # transformers raises anything for a broken folder.
        raise ModelError(f"Cannot load the reranker {found.name} ({type(error).__name__}: {error}).") from error
