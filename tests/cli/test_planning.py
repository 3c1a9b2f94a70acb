import json

import pytest

from tests.support import MODEL
from tests.support.checkpoints import save_merged

# The shape of Qwen2.5-7B, which has 7,615,616,512 parameters.
SEVEN_BILLION = {
    "model_type": "qwen2",
    "hidden_size": 3584,
    "intermediate_size": 18944,
    "num_hidden_layers": 28,
    "num_attention_heads": 28,
    "num_key_value_heads": 4,
    "vocab_size": 152064,
    "tie_word_embeddings": False,
}


def figures(cli, *options):
    found = cli("plan", "--pages", 1000, *options, "--json")["figures"]
    return {name: (each["value"], each["basis"]) for name, each in found.items()}


def test_queries_are_priced_against_a_hosted_api(cli):
    options = ["--queries-per-second", 10, "--price-per-hour", 1.8]
    found = figures(cli, *options, "--api-price", 2)
    assert found["queries_per_second"] == (10, "given")
    assert found["cost_per_1000_queries"] == (pytest.approx(0.05), "computed")
    assert found["break_even_queries_a_month"] == (657_000, "computed")
    assert "API is cheaper" in cli("plan", "--pages", 10, *options, "--api-price", 0.04)
    assert "--price-per-hour" in cli("plan", "--pages", 10, "--api-price", 1, code=1)


@pytest.mark.slow
def test_a_page_is_as_the_model_makes_it(cli):
    default = cli("plan", "--pages", 10, "--json")["page"]
    named = cli("plan", "--pages", 10, "--model", MODEL, "--resolution", 512, "--json")["page"]
    assert (default["vectors"], default["compression"], named["compression"]) == (3266, "compact", "none")
    assert 64 <= named["vectors"] < 200


@pytest.mark.slow
def test_a_gpu_is_shared_by_the_configurations_alone(cli, tmp_path):
    save_merged("neomme", tmp_path / "retriever")
    (tmp_path / "answerer").mkdir()
    (tmp_path / "answerer" / "config.json").write_text(json.dumps(SEVEN_BILLION))
    options = ["--model", "retriever", "--vectors-per-page", 3266, "--dim", 128, "--answer-model", "answerer"]
    found = figures(cli, *options, "--gpu-gb", 48)
    assert found["answer_model_weights_bytes"] == (2 * 7_615_616_512, "computed")
    assert found["cache_for_one_conversation_bytes"][0] == 32_768 * 57_344
    assert 0.9 < found["vllm_gpu_memory_utilization"][0] <= 1 - found["retriever_total_bytes"][0] / 48e9
    assert "do not fit" in cli("plan", "--pages", 10, *options, "--gpu-gb", 16)


@pytest.mark.slow
def test_a_model_that_does_not_load_is_named(cli, tmp_path):
    assert cli("plan", "--pages", 10, "--model", tmp_path / "gone", "--json")["page"]["vectors"] == 3266
    assert "for the default model" in cli.stderr
