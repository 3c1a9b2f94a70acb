"""Load a checkpoint into this process, sharing the weights that are already here."""

import logging
import os
import weakref
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial

import torch

from colpali_rag.encoders.base import BaseEncoder
from colpali_rag.encoders.checkpoint import Checkpoint, find_checkpoint
from colpali_rag.encoders.families import Family, Prompts
from colpali_rag.encoders.local import devices
from colpali_rag.encoders.locks import ForkSafeLock
from colpali_rag.encoders.options import DEFAULT_MODEL, RESOLUTION_WITHOUT_CUDA, LoadOptions
from colpali_rag.encoders.refusals import refuse_by_config, refuse_for_sentence_transformers
from colpali_rag.encoders.self_test import FirstUseCheck
from colpali_rag.encoders.training import needs_bidirectional, needs_grid_positions, prompts_of
from colpali_rag.errors import ColPaliRagError, ModelError
from colpali_rag.types import ModelInfo

logger = logging.getLogger(__name__)

# Weak, so that a model's memory comes back when its last user has gone.
_encoders: weakref.WeakValueDictionary[Hashable, BaseEncoder] = weakref.WeakValueDictionary()
_models: weakref.WeakValueDictionary[Hashable, torch.nn.Module] = weakref.WeakValueDictionary()
_lock = ForkSafeLock()


@dataclass(frozen=True)
class _Run:
    """All that decides what an encoder does, but its files."""

    device: torch.device
    dtype: torch.dtype
    resolution: int | None
    batch_size: int | None
    trust_remote_code: bool
    prompts: Prompts | None
    bidirectional: bool
    grid_positions: bool


def load_local(model: str | os.PathLike[str] | None, options: LoadOptions, recorded: ModelInfo | None) -> BaseEncoder:
    device = devices.choose_device(options.device)
    asked_dtype = devices.parse_dtype(options.dtype)  # Now, so that a misspelling does not wait for a download.
    devices.limit_memory(device, options.max_gpu_memory)
    devices.avoid_planned_attention(device)
    if model is None:
        model, resolution = _default(device, options)
        options = replace(options, resolution=resolution)
    found = find_checkpoint(
        model, options.revision, options.base_revision, options.trust_remote_code, partial(_vet, options)
    )
    family = found.family
    run = _Run(
        device,
        asked_dtype or devices.default_dtype(device, family is None or family.float16_safe),
        options.resolution,
        options.batch_size,
        options.trust_remote_code,
        prompts_of(found, family) if family else None,
        needs_bidirectional(found),
        needs_grid_positions(found),
    )
    return _shared(found, _as_recorded(found, run, recorded))


def _default(device: torch.device, options: LoadOptions) -> tuple[str, int | None]:
    if options.first_default:
        model, resolution = devices.default_model(device)
        logger.warning(
            "No model was named: using %s on %s, at resolution %s, as version 0.1 did. Name the model that you "
            "mean with model= or --model. A new index would get %s, whose vectors do not mix with these.",
            model,
            device,
            options.resolution or resolution or "native",
            DEFAULT_MODEL,
        )
        return model, options.resolution or resolution
    resolution = options.resolution or (None if device.type == "cuda" else RESOLUTION_WITHOUT_CUDA)
    logger.info("No model was named: using %s on %s, at resolution %s.", DEFAULT_MODEL, device, resolution or "native")
    return DEFAULT_MODEL, resolution


def _vet(options: LoadOptions, found: Checkpoint) -> None:
    refuse_by_config(found, options.trust_remote_code)
    if not found.family or found.has_own_code:
        refuse_for_sentence_transformers(found, options.resolution)


def _as_recorded(found: Checkpoint, run: _Run, recorded: ModelInfo | None) -> _Run:
    """An index's pages and queries must agree, even where we now know better how the model was trained."""
    if recorded is None or recorded.family is None:  # With no family, only a name was recorded.
        return run
    kept = replace(
        run,
        prompts=prompts_of(found, found.family, recorded) if found.family else None,
        bidirectional=run.bidirectional and recorded.attention is not None,
        grid_positions=run.grid_positions and recorded.positions is not None,
    )
    if kept != run:
        logger.warning(
            "This index keeps the prompts and attention that it was built with, which are not those that %s was "
            "trained with. A new index may find more.",
            found.name,
        )
    return kept


def _reload(found: Checkpoint, run: _Run, encoder: weakref.ref[BaseEncoder], recorded: ModelInfo) -> BaseEncoder:
    kept = _as_recorded(found, run, recorded)
    return (encoder() if kept == run else None) or _shared(found, kept)


def _shared(found: Checkpoint, run: _Run) -> BaseEncoder:
    key = (found.name, found.files(), run)
    with _lock:
        encoder = _encoders.get(key)
        if encoder is None:
            try:
                encoder = _build(found, run)
            except ColPaliRagError:
                raise
            except Exception as error:  # transformers raises anything for a broken folder.
                advice = "Use a smaller model" if devices.is_out_of_memory(error) else "Download it again"
                raise ModelError(f"Cannot load {found.name} ({type(error).__name__}: {error}). {advice}.") from error
            encoder._guard = FirstUseCheck(found, encoder.info)
            encoder._as_recorded = partial(_reload, found, run, weakref.ref(encoder))
            _encoders[key] = encoder
            logger.info("Loaded %s on %s in %s.", found.name, run.device, encoder.info.dtype)
    return encoder


def _build(found: Checkpoint, run: _Run) -> BaseEncoder:
    """Through colpali-engine where it can, and otherwise through sentence-transformers."""
    # transformers takes seconds to import, which a wrong name or option should not cost.
    from colpali_rag.encoders.local import sentence, weights

    info = ModelInfo(
        found.name,
        origin=found.origin,
        revision=found.revision,
        base=found.base_name,
        base_revision=found.base_revision,
        resolution=run.resolution,
        attention="bidirectional" if run.bidirectional else None,
        positions="grid" if run.grid_positions else None,
    )
    if found.family and not found.has_own_code:
        try:
            return _build_family(found, found.family, info, run)
        except weights.MissingHeadError:
            if not found.is_portable:
                raise
            refuse_for_sentence_transformers(found, run.resolution)
    return sentence.SentenceEncoder(found, info, run.device, run.dtype, run.batch_size, run.trust_remote_code)


def _build_family(found: Checkpoint, family: Family, info: ModelInfo, run: _Run) -> BaseEncoder:
    from colpali_rag.encoders.local import encoder, speedups, weights
    from colpali_rag.encoders.local.inputs import processors

    key = (found.files(), run.device, run.dtype, run.bidirectional)
    model = _models.get(key)
    if model is None:
        model = weights.load_model(found, family, run.device, run.dtype, run.bidirectional)
        speedups.speed_up(model, family)
        _models[key] = model
    if weights.head_differs(found, model.get_submodule(family.head)):
        logger.warning(
            "%s has a projection in 1_Dense/ unlike the one in its weights. Using the latter, as "
            "colpali-engine does. Check retrieval with `colpali-rag check`.",
            found.name,
        )
    processor = processors.load_processor(found, family)
    return encoder.TorchEncoder(model, processor, family, run.prompts or family.prompts, info, run.batch_size)
