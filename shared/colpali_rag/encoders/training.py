"""How a checkpoint was trained: its prompts and its attention. Imports no torch.

Few checkpoints state either, and colpali-engine has changed its prompts twice. So the rest is told from
where a checkpoint comes from, and from the libraries that wrote its files.
"""

import logging
import re
from dataclasses import replace
from typing import NamedTuple

from colpali_rag.encoders.checkpoint import MANIFEST, Checkpoint, read_json
from colpali_rag.encoders.families import Family, Prompts
from colpali_rag.errors import ModelError
from colpali_rag.types import ModelInfo

logger = logging.getLogger(__name__)


class _Habit(NamedTuple):
    """How training differed from today's colpali-engine."""

    query_prefix: str = "Query: "
    query_ending: str = ""
    page: str | None = None


_SMOL = _Habit(query_ending="\n", page="<|im_start|>User: Describe the image.<image><end_of_utterance>")
_PUBLISHED = {
    "paligemma": {"colpali-v1.2": _Habit("Question: ", "\n"), "colpali-v1.3": _Habit(query_ending="\n")},
    "qwen2_vl": {"colqwen2-v1.0": _Habit()},
    "qwen2_5_vl": {"colqwen2.5-v0.1": _Habit(), "colqwen2.5-v0.2": _Habit()},
    "idefics3": {"colsmol-256m": _SMOL, "colsmol-500m": _SMOL, "colsmolvlm-v0.1": _SMOL},
}
# colpali-engine from 0.3.4 to 0.3.12, which ran on transformers from 4.46 to 4.53 and peft before 0.17.
_OLD_ENGINE = {"paligemma": _Habit(query_ending="\n"), "qwen2_vl": _Habit(), "qwen2_5_vl": _Habit(), "idefics3": _SMOL}
_OLD_TRANSFORMERS = re.compile(r"4\.(4[6-9]|5[0-3])\..*")
_ENGINE_BASE = re.compile(r"col.*-base")
_BIDIRECTIONAL = re.compile(r"evie-[\d.]+b|colqwen3\.5-4\.5b-v3")
_CAUSAL = ("qwen", "gemma3", "idefics3")
_CONTRACTS = {"causal": False, "bidirectional": True}


def prompts_of(found: Checkpoint, family: Family, recorded: ModelInfo | None = None) -> Prompts:
    """What the folder states, over what an index recorded, over what is known of the checkpoint."""
    is_ours_to_choose = family.model_type != "neomme"  # Its template states them.
    if recorded and recorded.family == family.name and is_ours_to_choose:
        prompts = Prompts(**recorded.prompts)
    else:
        prompts = _trained_prompts(found, family)
    stated = read_json(found.folder / "config_sentence_transformers.json").get("prompts") or {}
    if stated.get("query"):
        prompts = replace(prompts, query_prefix=stated["query"])
    try:
        return replace(prompts, **found.manifest.get("prompts", {}))
    except TypeError:
        raise ModelError(f"The prompts in {found.folder / MANIFEST} may be only {list(vars(prompts))}.") from None


def needs_bidirectional(found: Checkpoint) -> bool:
    """Whether it was trained to attend both ways, and transformers would run it causally."""
    model_type = found.config.get("model_type", "")
    text_config = found.config.get("text_config") or {}
    if not model_type.startswith(_CAUSAL):
        return False
    # An adapter's own config speaks before its base's, which may be a plain generative model.
    for config in (read_json(found.folder / "config.json"), found.config):
        stated = _stated_attention(found, [config, config.get("text_config") or {}])
        if stated is not None:
            return stated and text_config.get("is_causal") is not False
    # EVIE's code turns it on after loading. Its config has no flag, but has the keys of its nested widths.
    return model_type == "qwen3_5" and ("mrl_prefix" in found.config or any(map(_BIDIRECTIONAL.search, _names(found))))


def needs_grid_positions(found: Checkpoint) -> bool:
    """transformers' ColQwen2 numbers a page's patches in one line. It was trained on their rows and columns."""
    return found.config.get("model_type") == "colqwen2"


def _stated_attention(found: Checkpoint, sections: list[dict[str, object]]) -> bool | None:
    stated = set()
    for section in sections:
        contract = section.get("retrieval_attention_contract")
        if contract is not None:
            if str(contract) not in _CONTRACTS:
                raise ModelError(
                    f"{found.name} declares the attention {contract!r}, which cannot be run here. Its "
                    f"retrieval_attention_contract must be {' or '.join(_CONTRACTS)}."
                )
            stated.add(_CONTRACTS[str(contract)])
        if section.get("is_causal") is not None:
            stated.add(not section["is_causal"])
    if len(stated) > 1:
        raise ModelError(
            f"The config.json of {found.name} says both that it is causal and that it is not. Make is_causal and "
            "retrieval_attention_contract agree with its model card."
        )
    return stated.pop() if stated else None


def _trained_prompts(found: Checkpoint, family: Family) -> Prompts:
    habit = _habit(found, family)
    if habit is None:
        return family.prompts
    return Prompts(
        page=habit.page or family.prompts.page,
        query_prefix=habit.query_prefix,
        query_suffix=family.prompts.query_suffix + habit.query_ending,
    )


def _habit(found: Checkpoint, family: Family) -> _Habit | None:
    for name in _names(found):
        for published, habit in _PUBLISHED.get(family.model_type, {}).items():
            if re.search(rf"{re.escape(published)}(?!\d)", name):
                return habit
    if family.model_type in _OLD_ENGINE and _is_from_the_old_engine(found):
        logger.info("The files of %s date from colpali-engine 0.3.12 or before, so it gets those prompts.", found.name)
        return _OLD_ENGINE[family.model_type]
    return None


def _is_from_the_old_engine(found: Checkpoint) -> bool:
    adapter = found.adapter
    if adapter:
        on_engine_base = any(map(_ENGINE_BASE.fullmatch, _names(found)))
        return on_engine_base and "target_parameters" not in adapter  # Every later peft writes that key.
    return bool(_OLD_TRANSFORMERS.fullmatch(str(found.config.get("transformers_version"))))


def _names(found: Checkpoint) -> list[str]:
    """Its own name, then those of what it was copied, merged or tuned from."""
    places = [
        found.origin,
        found.name,
        found.adapter.get("base_model_name_or_path"),
        found.config.get("_name_or_path"),
    ]
    return [_repository(str(place)) for place in places if place]


def _repository(place: str) -> str:
    parts = re.split(r"[/\\]+", place.lower().rstrip("/\\"))
    in_hub_cache = len(parts) > 2 and parts[-2] == "snapshots"
    return parts[-3].rpartition("--")[2] if in_hub_cache else parts[-1]
