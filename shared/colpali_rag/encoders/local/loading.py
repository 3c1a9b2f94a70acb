"""Load a checkpoint into this process, sharing the weights that are already here."""

import logging
import os
import threading
import weakref
from collections.abc import Hashable
from dataclasses import dataclass

import torch

from colpali_rag.encoders.base import BaseEncoder
from colpali_rag.encoders.checkpoint import Checkpoint, find_checkpoint
from colpali_rag.encoders.families import FAMILIES, Family
from colpali_rag.encoders.local import devices
from colpali_rag.errors import ColPaliRagError, ModelError
from colpali_rag.types import ModelInfo

logger = logging.getLogger(__name__)

# Weak, so that a model's memory comes back when its last user has gone.
_encoders: weakref.WeakValueDictionary[Hashable, BaseEncoder] = weakref.WeakValueDictionary()
_models: weakref.WeakValueDictionary[Hashable, torch.nn.Module] = weakref.WeakValueDictionary()
_lock = threading.RLock()


@dataclass(frozen=True)
class _Options:
    device: torch.device
    dtype: torch.dtype
    resolution: int | None
    batch_size: int | None
    trust_remote_code: bool


def load_local(
    model: str | os.PathLike[str] | None,
    *,
    revision: str | None,
    base_revision: str | None,
    device: str | None,
    dtype: object,
    resolution: int | None,
    batch_size: int | None,
    max_gpu_memory: float | str | None,
    trust_remote_code: bool,
) -> BaseEncoder:
    """`load_encoder` describes the arguments."""
    where = devices.choose_device(device)
    asked_dtype = devices.parse_dtype(dtype)  # Now, so that a misspelling does not wait for a download.
    devices.limit_memory(where, max_gpu_memory)
    if model is None:
        model, suggested = devices.default_model(where)
        resolution = resolution or suggested
        logger.info("No model was named: using %s on %s, at resolution %s.", model, where, resolution or "native")
    found = find_checkpoint(model, revision, base_revision, trust_remote_code)
    float16_safe = found.family is None or found.family.float16_safe
    precision = asked_dtype or devices.default_dtype(where, float16_safe)
    options = _Options(where, precision, resolution, batch_size, trust_remote_code)
    key = (found.name, found.files(), options)
    with _lock:
        encoder = _encoders.get(key)
        if encoder is None:
            try:
                encoder = _build(found, options)
            except ColPaliRagError:
                raise
            except Exception as error:  # transformers raises anything for a broken folder.
                advice = "Use a smaller model" if devices.is_out_of_memory(error) else "Download it again"
                raise ModelError(f"Cannot load {found.name} ({type(error).__name__}: {error}). {advice}.") from error
            _encoders[key] = encoder
            logger.info("Loaded %s on %s in %s.", found.name, where, encoder.info.dtype)
    return encoder


def _build(found: Checkpoint, options: _Options) -> BaseEncoder:
    """Through colpali-engine where it can, and otherwise through sentence-transformers."""
    # transformers takes seconds to import, which a wrong name or option should not cost.
    from colpali_rag.encoders.local import sentence, weights

    info = ModelInfo(
        found.name,
        origin=found.origin,
        revision=found.revision,
        base=found.base_name,
        base_revision=found.base_revision,
        resolution=options.resolution,
    )
    portable = sentence.is_retriever(found)
    has_own_code = portable and found.config.get("auto_map")
    if found.family and not has_own_code:
        try:
            return _build_on_engine(found, found.family, info, options)
        except weights.MissingHeadError:
            if not portable:
                raise
    if not portable:
        raise ModelError(
            f"{found.name} has the model type {found.config.get('model_type')!r}, an unknown family. Known: "
            f"{', '.join(FAMILIES)}, and what sentence-transformers saves as a MultiVectorEncoder. For "
            "another, pass your own encoder object."
        )
    return sentence.SentenceEncoder(
        found, info, options.device, options.dtype, options.batch_size, options.trust_remote_code
    )


def _build_on_engine(found: Checkpoint, family: Family, info: ModelInfo, options: _Options) -> BaseEncoder:
    from colpali_rag.encoders.local import engine, processors, queries, speedups, weights

    key = (found.files(), options.device, options.dtype)
    model = _models.get(key)
    if model is None:
        model = weights.load_model(found, family, options.device, options.dtype)
        speedups.speed_up(model, family)
        _models[key] = model
    if weights.head_differs(found, model.get_submodule(family.head)):
        logger.warning(
            "%s has a projection in 1_Dense/ unlike the one in its weights. Using the latter, as "
            "colpali-engine does. Check retrieval with `colpali-rag check`.",
            found.name,
        )
    processor = processors.load_processor(found, family)
    query_model = queries.query_model(model, family)
    return engine.EngineEncoder(model, query_model, processor, family, found.prompts(family), info, options.batch_size)
