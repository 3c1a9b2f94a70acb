from colpali_rag.encoders.families import FAMILIES
from colpali_rag.encoders.training import default_prompts


def test_checkpoints_trained_with_a_prefix_keep_it():
    family = FAMILIES["idefics3"]
    assert default_prompts(family, "vidore/colSmol-256M").query_prefix == "Query: "
    assert default_prompts(family, "someone/newer").query_prefix == ""
