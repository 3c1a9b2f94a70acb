"""Load a checkpoint's processor, and give it its prompts."""

from dataclasses import asdict
from typing import Any, NamedTuple

from colpali_engine import models

from colpali_rag.encoders.checkpoint import Checkpoint
from colpali_rag.encoders.families import Family, Prompts
from colpali_rag.encoders.local.neomme import TemplateProcessor
from colpali_rag.errors import ModelError


class Prompting(NamedTuple):
    added: Prompts  # By us, before the processor sees a query.
    recorded: Prompts


def load_processor(found: Checkpoint, family: Family) -> Any:
    if family.model_type == "neomme":
        return TemplateProcessor(found)
    return getattr(models, family.processor_class).from_pretrained(found.processor_folder, trust_remote_code=False)


def set_prompts(processor: Any, prompts: Prompts, name: str) -> Prompting:
    if not isinstance(processor, TemplateProcessor):
        if prompts.page:
            processor.visual_prompt_prefix = prompts.page
        return Prompting(prompts, prompts)
    for part, stated in asdict(prompts).items():
        yielded = getattr(processor.prompts, part)
        if stated and stated != yielded:
            raise ModelError(
                f"{name} takes its prompts from its chat template, whose {part} is {yielded!r}, but {stated!r} was "
                "asked for. Change the template, or remove the stated prompt."
            )
    return Prompting(Prompts(), processor.prompts)
