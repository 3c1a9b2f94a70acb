"""What `compression="auto"` means for a model, found without loading its weights."""

import logging
import os
from pathlib import Path

from colpali_rag.encoders.checkpoint import read_json
from colpali_rag.encoders.families import FAMILIES
from colpali_rag.encoders.loading import load_encoder
from colpali_rag.encoders.options import DEFAULT_MODEL
from colpali_rag.errors import ModelError
from colpali_rag.index.identity import NamedModel
from colpali_rag.util.urls import is_url

logger = logging.getLogger(__name__)

AUTO = "auto"


def compression_for_family(name: str | None) -> str:
    pools_well = any(family.name == name and family.pools_well for family in FAMILIES.values())
    return "compact" if pools_well else "none"


def compression_for(model: NamedModel, ask_service: bool = True) -> str:
    return compression_for_family(_family_of(model, ask_service))


def _family_of(model: NamedModel, ask_service: bool) -> str | None:
    if model.encoder:
        return model.encoder.info.family

    name = model.name or DEFAULT_MODEL
    if is_url(name):
        return _served_family(name) if ask_service else None
    if os.path.isabs(name):
        family = (
            FAMILIES.get(read_json(Path(name, "config.json")).get("model_type", "")) if os.path.isdir(name) else None
        )
        return family.name if family else None
    # A hub model's files are not fetched for this, since adding text first needs no network.
    return "NeoMME" if name.casefold().startswith("hcompany/neomme-") else None


def _served_family(url: str) -> str | None:
    try:
        return load_encoder(url).info.family
    except ModelError as error:
        logger.warning("The service did not say what its model is, so a new index is not compressed. %s", error)
        return None
