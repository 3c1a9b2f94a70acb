"""Load a checkpoint's processor."""

from typing import Any

from colpali_engine import models

from colpali_rag.encoders.checkpoint import Checkpoint
from colpali_rag.encoders.families import Family


def load_processor(found: Checkpoint, family: Family) -> Any:
    return getattr(models, family.processor_class).from_pretrained(found.processor_folder, trust_remote_code=False)
