"""Which model an index means: the one that the caller named, and the one that it has recorded."""

import os
from dataclasses import dataclass

from colpali_rag.encoders.base import BaseEncoder, Encoder, ForeignEncoder
from colpali_rag.encoders.checkpoint import canonical_name
from colpali_rag.encoders.options import FIRST_DEFAULTS_DIM
from colpali_rag.errors import InputError, ModelError
from colpali_rag.store.models import Settings
from colpali_rag.types import ModelInfo
from colpali_rag.util.urls import is_url

Model = str | os.PathLike[str] | Encoder | None

_NEVER_TOLD = "a model that it was never told"


@dataclass(frozen=True)
class NamedModel:
    """The model as the caller gave it: by name, as an encoder with its name, or not at all."""

    name: str | None = None
    encoder: BaseEncoder | None = None

    def has_moved_from(self, old: ModelInfo) -> bool:
        return os.path.isabs(old.name) and not os.path.exists(old.name) and os.path.isabs(self.name or "")

    def may_be(self, old: ModelInfo, has_probe: bool) -> bool:
        """Whether this could be the recorded model under another name, as a folder, service or object can."""
        name = str(self.name)
        is_on_hub = not (self.encoder or os.path.isabs(name) or is_url(name))
        if is_on_hub and name != old.origin:
            return False
        return has_probe or (self.has_moved_from(old) and os.path.basename(name) == os.path.basename(old.name))


def named_model(model: Model) -> NamedModel:
    if model is None:
        return NamedModel()
    if isinstance(model, str | os.PathLike):
        return NamedModel(canonical_name(model))
    if not isinstance(model, Encoder):
        raise InputError("model is a hub name, a folder, a URL, or has encode_pages and encode_queries.")
    encoder = model if isinstance(model, BaseEncoder) else ForeignEncoder(model)
    return NamedModel(encoder.info.name, encoder)


def require_recorded(settings: Settings) -> None:
    """Refuse to guess the model of an index that has vectors, where the caller has named none."""
    if settings.dim and not settings.model:
        raise _unnamed(_NEVER_TOLD)


def require_loadable(settings: Settings) -> None:
    """Refuse where the caller must name the index's model."""
    old = settings.model
    if old and old.kind == "service":
        # An index may come from anyone, and must not decide where queries and keys are sent.
        raise ModelError(f"This index was built through the service {old.name}. Name it with model= or --model.")
    if old and old.kind == "object":
        raise _unnamed(f"the encoder object {old.name}")
    if old is None and settings.dim != FIRST_DEFAULTS_DIM:
        raise _unnamed(_NEVER_TOLD)


def _unnamed(made_by: str) -> ModelError:
    return ModelError(
        f"This index's vectors come from {made_by}. Pass that as model= to search with text or to add files."
    )
