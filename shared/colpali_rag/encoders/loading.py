"""`load_encoder`: from a name to an encoder that is ready to use."""

import logging
import os
import threading
import weakref
from importlib import metadata
from typing import Any

from colpali_rag.encoders.base import BaseEncoder, ModelInfo
from colpali_rag.encoders.checkpoint import Checkpoint, canonical_name, find_checkpoint
from colpali_rag.encoders.families import FAMILIES
from colpali_rag.errors import ColPaliRagError, InputError, ModelError, require_positive

logger = logging.getLogger(__name__)

# Weak, so that a model's memory comes back when its last user has gone.
_shared: weakref.WeakValueDictionary[tuple[Any, ...], Any] = weakref.WeakValueDictionary()
_lock = threading.RLock()


def load_encoder(
    model: str | os.PathLike[str] | None = None,
    *,
    revision: str | None = None,
    device: str | None = None,
    dtype: Any = None,
    resolution: int | None = None,
    batch_size: int | None = None,
    max_gpu_memory: float | str | None = None,
    base_revision: str | None = None,
    trust_remote_code: bool = False,
    api_key: str | None = None,
) -> BaseEncoder:
    """Load a hub name, a folder, or the URL of `colpali-rag serve`. With none, choose a default.

    Calls that name the same weights, device and dtype share one copy of them.
    """
    for name, value in (("resolution", resolution), ("batch_size", batch_size)):
        if value is not None:
            require_positive(name, value)
    if model is not None and "://" in os.fspath(model):
        from colpali_rag.encoders.remote import RemoteEncoder

        remote = RemoteEncoder(canonical_name(model), api_key)
        if resolution not in (None, remote.info.resolution):
            raise InputError(f"{model} runs at resolution {remote.info.resolution}, not {resolution}.")
        return remote
    _check_torch()
    from colpali_rag.encoders.local import devices

    where = devices.choose_device(device)
    devices.limit_memory(where, max_gpu_memory)
    if model is None:
        model, suggested = devices.default_model(where)
        resolution = resolution or suggested
        logger.info("No model was named: using %s on %s, at resolution %s.", model, where, resolution or "native")
    found = find_checkpoint(model, revision, base_revision, trust_remote_code)
    precision = devices.choose_dtype(dtype, where, found.family.float16_safe if found.family else True)
    weights = (found.files(), str(where), precision)
    key = (*weights, found.name, resolution, batch_size, trust_remote_code)
    with _lock:
        if (encoder := _shared.get(key)) is None:
            info = ModelInfo(
                found.name,
                origin=found.origin,
                revision=found.revision,
                base=found.base_name,
                base_revision=found.base_revision,
                resolution=resolution,
            )
            try:
                encoder = _build(found, info, where, precision, batch_size, trust_remote_code, weights)
            except ColPaliRagError:
                raise
            except Exception as error:  # transformers raises anything for a broken folder.
                advice = "Use a smaller model" if devices.is_out_of_memory(error) else "Download it again"
                raise ModelError(f"Cannot load {found.name} ({type(error).__name__}: {error}). {advice}.") from error
            _shared[key] = encoder
            logger.info("Loaded %s on %s in %s.", found.name, where, encoder.info.dtype)
    assert isinstance(encoder, BaseEncoder)
    return encoder


def _build(
    found: Checkpoint,
    info: ModelInfo,
    device: Any,
    dtype: Any,
    batch_size: int | None,
    trust_remote_code: bool,
    weights_key: tuple[Any, ...],
) -> BaseEncoder:
    from colpali_engine import models

    from colpali_rag.encoders.local import engine, sentence, speedups, weights

    family, portable = found.family, sentence.is_retriever(found)
    if family and not (portable and found.config.get("auto_map")):
        try:
            if (model := _shared.get(weights_key)) is None:
                model = weights.load_model(found, family, device, dtype)
                speedups.speed_up(model, family)
                _shared[weights_key] = model
        except weights.MissingHeadError:
            if not portable:
                raise
        else:
            if weights.head_differs(found, model.get_submodule(family.head)):
                logger.warning(
                    "%s has a projection in 1_Dense/ unlike the one in its weights. Using the latter, as "
                    "colpali-engine does. Check retrieval with `colpali-rag check`.",
                    found.name,
                )
            processor_class = getattr(models, family.processor_class)
            processor = processor_class.from_pretrained(found.processor_folder, trust_remote_code=False)
            return engine.EngineEncoder(model, processor, family, found.prompts(family), info, batch_size)
    if not portable:
        raise ModelError(
            f"{found.name} has the model type {found.config.get('model_type')!r}, an unknown family. Known: "
            f"{', '.join(FAMILIES)}, and what sentence-transformers saves as a MultiVectorEncoder. For "
            "another, pass your own encoder object."
        )
    return sentence.SentenceEncoder(found, info, device, dtype, batch_size, trust_remote_code)


def _check_torch() -> None:
    try:
        import torchvision  # noqa: F401 (imported to see it fail)
    except (RuntimeError, ImportError, AttributeError, OSError) as error:
        installed = {each.name: each.version for each in metadata.distributions()}
        raise ModelError(
            f"torch {installed.get('torch')} and torchvision {installed.get('torchvision')} do not work "
            f"together ({error}). Install both in one command, from one source: "
            'pip install --force-reinstall "torch<2.14" torchvision'
        ) from error
