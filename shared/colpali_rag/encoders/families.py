"""The model families, and how each is built and prompted."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Prompts:
    """A query is `query_prefix + text + query_suffix`. An empty `page` leaves it to the processor."""

    page: str = ""
    query_prefix: str = ""
    query_suffix: str = ""


@dataclass(frozen=True)
class Family:
    name: str
    model_type: str  # As in the checkpoint's config.json.
    model_class: str
    processor_class: str
    prompts: Prompts
    # What `resolution` means and where vectors lie; see geometry.py.
    layout: Literal["fixed", "tiled", "dynamic", "padded"]
    head: str = "custom_text_proj"
    # Older and exported weight names, as (prefix, today's prefix). The first that names a real weight wins.
    renames: tuple[tuple[str, str], ...] = ()
    bidirectional: bool = False
    float16_safe: bool = True
    # Its makers have published that it loses under 1% when pooled and rounded as `compact` does.
    pools_well: bool = False


_QWEN = Prompts(
    page="<|im_start|>user\n<|vision_start|><|image_pad|><|vision_end|>Describe the image.<|im_end|><|endoftext|>",
    query_suffix="<|endoftext|>" * 10,
)
_QWEN_RENAMES = (("model.", ""), ("model.", "language_model."))
_SMOL_PAGE = "User:<image>Describe the image.<end_of_utterance>\nAssistant:"
_SMOL_SUFFIX = "<end_of_utterance>" * 10


def _qwen(name: str, model_type: str, model: str, processor: str) -> Family:
    return Family(name, model_type, model, processor, _QWEN, "dynamic", renames=_QWEN_RENAMES)


FAMILIES = {
    family.model_type: family
    for family in (
        Family(
            "ColPali",
            "paligemma",
            "ColPali",
            "ColPaliProcessor",
            Prompts(page="<image><bos>Describe the image.", query_suffix="<pad>" * 10),
            "fixed",
            renames=(
                ("model.language_model.model.", "model.model.language_model."),
                ("model.vision_tower.vision_model.", "model.model.vision_tower."),
                ("model.model.vision_tower.vision_model.", "model.model.vision_tower."),
                ("model.", "model.model."),
                ("language_model.model.", "model.model.language_model."),
                ("vision_tower.vision_model.", "model.model.vision_tower."),
                ("", "model.model."),
            ),
            bidirectional=True,
        ),
        _qwen("ColQwen2", "qwen2_vl", "ColQwen2", "ColQwen2Processor"),
        _qwen("ColQwen2.5", "qwen2_5_vl", "ColQwen2_5", "ColQwen2_5_Processor"),
        _qwen("ColQwen3", "qwen3_vl", "ColQwen3", "ColQwen3Processor"),
        _qwen("ColQwen3.5", "qwen3_5", "ColQwen3_5", "ColQwen3_5Processor"),
        Family(
            "ColSmol",
            "idefics3",
            "ColIdefics3",
            "ColIdefics3Processor",
            Prompts(page=f"<|im_start|>{_SMOL_PAGE}", query_suffix=_SMOL_SUFFIX),
            "tiled",
            head="linear",
        ),
        Family(
            "ColModernVBert",
            "modernvbert",
            "ColModernVBert",
            "ColModernVBertProcessor",
            Prompts(page=f"<|begin_of_text|>{_SMOL_PAGE}", query_suffix=_SMOL_SUFFIX),
            "tiled",
            renames=(("model.vision_model.vision_model.", "model.vision_model."), ("base_model.model.", "")),
            float16_safe=False,
        ),
        Family(
            "ColGemma3",
            "gemma3",
            "ColGemma3",
            "ColGemmaProcessor3",
            Prompts(),  # Its processor wraps both sides in the checkpoint's chat template.
            "fixed",
            renames=(
                ("language_model.model.", "language_model."),
                ("vision_tower.vision_model.", "vision_tower."),
                ("model.vision_tower.vision_model.", "vision_tower."),
                ("model.", ""),
            ),
            float16_safe=False,
        ),
        Family(
            "NeoMME",
            "neomme",
            "NeoMMEForRetrieval",
            "NeoMMEProcessor",
            Prompts(),  # They come from the checkpoint's chat template.
            "padded",
            head="multi_vector_head.proj",
            pools_well=True,
            float16_safe=False,
        ),
    )
}
