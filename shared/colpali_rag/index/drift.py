"""Whether a model is still the one that an index recorded."""

import os
from contextlib import suppress
from dataclasses import replace

import numpy as np

from colpali_rag.encoders.base import BaseEncoder
from colpali_rag.encoders.narrowed import narrowed
from colpali_rag.errors import InputError, ModelError
from colpali_rag.store.models import Settings
from colpali_rag.types import ModelInfo
from colpali_rag.util.vectors import unit, unpack

# Median cosine of the probe's vectors. Half precision moves them, so it gets room.
_SAME_IN_FLOAT32 = 0.9995
_SAME_IN_HALF = 0.97
_LIMIT = "COLPALI_RAG_MIN_COSINE"


def verify_model(encoder: BaseEncoder, settings: Settings) -> None:
    if settings.dim:
        settings.check_dim(unpack(encoder.probe["query"]).shape[1], f"{encoder.info.name} gives")
    old = settings.model
    change = _drift(settings, encoder.info, encoder.probe) if settings.probe else None
    if old and change:
        raise ModelError(
            f"The model {encoder.info.name} does not compute what it did when this index was built: "
            f"{change}. Its files or a library have changed. Restore {old.name} (revision "
            f"{old.revision}, base revision {old.base_revision}) and the library versions that "
            "built the index, or build a new index elsewhere. `export` still works."
        )


def is_recorded_model(encoder: BaseEncoder, settings: Settings) -> bool:
    if not settings.probe:
        return settings.model is not None and settings.model.name == encoder.info.name
    narrow = (
        narrowed(encoder, settings.truncate_dim)
        if unpack(encoder.probe["query"]).shape[1] >= (settings.truncate_dim or 0)
        else encoder
    )
    return _drift(settings, narrow.info, narrow.probe) is None


def check_archive(ours: Settings, theirs: Settings) -> None:
    # Until both have vectors, the model may still differ.
    embedded = ours.dim and theirs.dim
    for key in ("dim", "compression", "resolution", "image_size") if embedded else ("compression", "image_size"):
        if getattr(ours, key) != getattr(theirs, key):
            raise InputError(f"The archive has {key}={getattr(theirs, key)}, but the index {getattr(ours, key)}.")

    our_name = ours.model.name if ours.model else None
    their_name = theirs.model.name if theirs.model else None
    if ours.probe and theirs.probe and theirs.model:
        differs = _drift(ours, theirs.model, theirs.probe) is not None
    else:
        differs = our_name != their_name
    if differs and embedded:
        raise ModelError(f"The archive was built with {their_name}, but the index with {our_name}.")


def _drift(settings: Settings, model: ModelInfo, probe: dict[str, str]) -> str | None:
    """How a model differs from the recorded one, if it does."""
    old = settings.model
    assert old and settings.probe
    compared = probe.keys() & settings.probe.keys()
    if (old.family, model.family) == ("sentence-transformers", "NeoMME"):
        # Version 0.1 embedded its pages rightly, but gave its queries no template.
        old = replace(old, prompts={})
        compared.discard("query")
    if old.prompts and model.prompts and old.prompts != model.prompts:
        return f"its prompts were {old.prompts} and are now {model.prompts}"

    least = _least_cosine(old, model)
    for name in sorted(compared):
        then = unit(unpack(settings.probe[name]))
        now = unit(unpack(probe[name]))
        if then.shape != now.shape:
            return f"a fixed test {name} gave vectors of shape {then.shape} and now gives {now.shape}"
        cosine = float(np.median((then * now).sum(axis=1)))
        if cosine < least:
            return (
                f"the vectors of a fixed test {name} have cosine {cosine:.4f} to the recorded ones, and the "
                f"limit, which {_LIMIT} can set, is {least:g}"
            )
    return None


def _least_cosine(old: ModelInfo, new: ModelInfo) -> float:
    given = os.environ.get(_LIMIT)
    if not given:
        return _SAME_IN_FLOAT32 if old.dtype == new.dtype == "float32" else _SAME_IN_HALF
    with suppress(ValueError):
        if -1 <= float(given) <= 1:
            return float(given)
    raise InputError(f"{_LIMIT} must be a cosine such as 0.95, not {given!r}.")
