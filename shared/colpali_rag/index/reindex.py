"""The settings of an index that is built from another, and whether the old vectors will do for it."""

from dataclasses import replace
from typing import NamedTuple

from colpali_rag.encoders.base import BaseEncoder
from colpali_rag.index.auto_compression import AUTO, compression_for, compression_for_family
from colpali_rag.index.drift import is_recorded_model
from colpali_rag.index.identity import Model, named_model
from colpali_rag.index.settings import Choices
from colpali_rag.ingest.inputs.stored import Reuse
from colpali_rag.quantization.pooling import COMPRESSIONS
from colpali_rag.store.models import Settings
from colpali_rag.util.vectors import narrow, pack, unpack


class Plan(NamedTuple):
    """The settings of the new index, and how the old vectors can be reused in it, if they can."""

    settings: Settings
    reuse: Reuse | None


def plan_reindex(old: Settings, model: Model, choices: Choices) -> Plan:
    """What is not chosen is as in the old index, but for what belongs to a model that is replaced."""
    if isinstance(model, BaseEncoder):
        choices = replace(
            choices, resolution=choices.resolution or model.info.resolution, dim=choices.dim or model.info.dim
        )

    if choices.compression == AUTO:
        family = old.model.family if old.model else None
        chosen = compression_for_family(family) if model is None else compression_for(named_model(model))
        choices = replace(choices, compression=chosen)

    if not _is_same(model, old):
        return Plan(
            choices.over(replace(old, model=None, probe=None, dim=None, resolution=None, truncate_dim=None)), None
        )

    new = choices.over(replace(old, probe=None, dim=None))
    reuse = _reuse(old, new)
    if reuse is None or old.dim is None:
        return Plan(new, None)

    probe = {name: pack(narrow(unpack(packed), new.truncate_dim)) for name, packed in (old.probe or {}).items()}
    info = replace(old.model, dim=new.truncate_dim) if old.model else None
    return Plan(replace(new, dim=new.truncate_dim or old.dim, probe=probe or None, model=info), reuse)


def _is_same(model: Model, old: Settings) -> bool:
    named = named_model(model)
    same_name = old.model is not None and old.model.name == named.name
    if named.encoder is None:
        return model is None or same_name
    # A user's encoder is probed by a query alone, which says nothing of its pages.
    return (same_name or isinstance(model, BaseEncoder)) and is_recorded_model(named.encoder, old)


def _reuse(old: Settings, new: Settings) -> Reuse | None:
    before = COMPRESSIONS[old.compression]
    after = COMPRESSIONS[new.compression]
    dim = new.truncate_dim or old.dim or 0
    if new.resolution != old.resolution or dim > (old.dim or 0):
        return None
    if before.pooling == 1:
        return Reuse(new.truncate_dim, after.pooling)
    # Pooled vectors cannot be cut or pooled again to what the model's own would give.
    if dim == old.dim and after.pooling == before.pooling and after.bits <= before.bits:
        return Reuse(None, 1)
    return None
