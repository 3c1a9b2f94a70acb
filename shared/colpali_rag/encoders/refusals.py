"""What a checkpoint's configs alone show that it cannot do, so that no one downloads gigabytes to hear it."""

from importlib.util import find_spec

from colpali_rag.encoders.checkpoint import Checkpoint
from colpali_rag.encoders.families import FAMILIES
from colpali_rag.encoders.options import DEFAULT_MODEL
from colpali_rag.encoders.training import needs_bidirectional
from colpali_rag.errors import InputError, ModelError, needs_extra

_NOT_PLAIN_LORA = ("use_dora", "fan_in_fan_out", "alora_invocation_tokens")


def refuse_by_config(found: Checkpoint, trust_remote_code: bool) -> None:
    if not found.family and not found.is_portable:
        raise ModelError(
            f"{found.name} has the model type {found.config.get('model_type')!r}, an unknown family. Known: "
            f"{', '.join(FAMILIES)}, and what sentence-transformers saves as a MultiVectorEncoder. For "
            "another, pass your own encoder object."
        )
    if found.config.get("model_type") == "neomme" and not found.adapter and not found.is_portable:
        raise ModelError(
            f"{found.name} gives no vectors for late interaction. Name a retriever, such as {DEFAULT_MODEL}."
        )
    if found.has_own_code and not trust_remote_code:
        raise ModelError(
            f"{found.name} needs code from its repository to run. If you trust it, pass "
            "trust_remote_code=True or --trust-remote-code."
        )
    if found.config.get("quantization_config"):
        raise ModelError(f"{found.name} is quantized, which is not supported. Use its full-precision original.")
    if found.adapter and found.family and not found.has_own_code and not _is_plain_lora(found):
        raise ModelError(f"{found.name} is not a plain LoRA adapter. Merge it with peft, and load the result.")
    if needs_bidirectional(found) and not found.config["model_type"].startswith("qwen"):
        raise ModelError(
            f"{found.name} asks for bidirectional attention, which its family cannot be run with here. Pass your "
            "own encoder object."
        )


def refuse_for_sentence_transformers(found: Checkpoint, resolution: int | None) -> None:
    if resolution:
        raise InputError(f"{found.name} loads through sentence-transformers at its own size. Omit resolution.")
    with needs_extra("st"):
        if not find_spec("sentence_transformers"):
            raise ModuleNotFoundError(name="sentence_transformers")


def _is_plain_lora(found: Checkpoint) -> bool:
    config = found.adapter
    keeps_base = str(config.get("init_lora_weights")).lower() in ("true", "false", "none", "gaussian")
    return config.get("peft_type") == "LORA" and keeps_base and not any(map(config.get, _NOT_PLAIN_LORA))
