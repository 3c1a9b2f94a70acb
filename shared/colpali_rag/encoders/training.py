"""How published checkpoints were trained, where their files do not say."""

from dataclasses import replace

from colpali_rag.encoders.families import Family, Prompts

# Trained while colpali-engine put "Query: " before a query and, for some, a newline after it. The engine
# has since dropped both. Keyed by the repository's own name, so that a clone is recognised too.
_TRAINED_WITH_PREFIX = {
    ("paligemma", "colpali-v1.3"): "\n",
    ("qwen2_vl", "colqwen2-v1.0"): "",
    ("qwen2_5_vl", "colqwen2.5-v0.2"): "",
    ("idefics3", "colsmol-256m"): "\n",
    ("idefics3", "colsmol-500m"): "\n",
}


def default_prompts(family: Family, name: str) -> Prompts:
    ending = _TRAINED_WITH_PREFIX.get((family.model_type, name.replace("\\", "/").split("/")[-1].lower()))
    if ending is None:
        return family.prompts
    return replace(family.prompts, query_prefix="Query: ", query_suffix=family.prompts.query_suffix + ending)
