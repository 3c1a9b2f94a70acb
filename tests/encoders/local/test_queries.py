import numpy as np
import pytest

from colpali_rag import load_encoder
from colpali_rag.encoders.families import FAMILIES
from tests.support.checkpoints import lively, save_merged

pytestmark = pytest.mark.slow

LEAN = ["idefics3", "neomme"]


def tokens(length, count=1):
    import torch

    ids = torch.randint(100, 300, (count, length), generator=torch.Generator().manual_seed(length))
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


def run(forward, inputs):
    import torch

    with torch.inference_mode():
        return forward(**inputs, use_cache=False).float().numpy()


def query_pass(model, model_type):
    """The pass, and a list that grows each time that the model itself is run."""
    from colpali_rag.encoders.local.queries import query_model

    calls = []
    model.register_forward_pre_hook(lambda *_: calls.append(1))
    return query_model(model, FAMILIES[model_type]), calls


@pytest.mark.parametrize("model_type", LEAN)
@pytest.mark.parametrize("intel", [True, False])
def test_a_query_gets_the_models_vectors_without_running_it(model_type, intel, mocker):
    mocker.patch("colpali_rag.encoders.local.lean._WEIGHT_FIRST", intel)
    model, _ = lively(model_type)
    queries = [tokens(length) for length in (12, 1, 7, 8, 43, 64)]  # NeoMME's windows reach 6 and 40 tokens.
    expected = [run(model, query) for query in queries]
    forward, calls = query_pass(model, model_type)
    found = [run(forward, query) for query in queries]
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    assert len(calls) == 1  # To check the first.
    np.testing.assert_array_equal(run(forward, queries[0]), found[0])
    np.testing.assert_array_equal(run(model, queries[0]), expected[0])


@pytest.mark.parametrize("case", ["a batch", "a long query", "padding", "bfloat16"])
def test_other_work_is_left_to_the_model(case, caplog):
    model, _ = lively("idefics3")
    inputs = tokens(65 if case == "a long query" else 9, count=2 if case == "a batch" else 1)
    if case == "padding":
        inputs["attention_mask"][0, :3] = 0
    if case == "bfloat16":
        model.bfloat16()
    expected = run(model, inputs)
    forward, _ = query_pass(model, "idefics3")
    run(forward, tokens(5))
    np.testing.assert_array_equal(run(forward, inputs), expected)
    assert "Not using" not in caplog.text


def test_a_model_that_computes_otherwise_is_run_as_it_is(caplog):
    model, _ = lively("idefics3")
    model.model.text_model.layers[0].self_attn.scaling = 3.0
    forward, _ = query_pass(model, "idefics3")
    for query in (tokens(9), tokens(12)):
        np.testing.assert_array_equal(run(forward, query), run(model, query))
    assert caplog.text.count("Not using the lean query pass") == 1


@pytest.mark.parametrize("model_type", LEAN)
def test_a_loaded_encoder_gives_a_query_the_same_vectors_alone_and_in_a_batch(model_type, tmp_path, caplog):
    save_merged(model_type, tmp_path)
    texts = ["total revenue", "what was the revenue by region in each quarter"]
    # Two encoders over one model, since each remembers its queries.
    single, batched = (load_encoder(tmp_path, device="cpu", batch_size=size) for size in (1, 2))
    together = batched.encode_queries(texts)
    calls = []
    single._model.register_forward_pre_hook(lambda *_: calls.append(1))
    for text, expected in zip(texts, together, strict=True):
        np.testing.assert_allclose(single.encode_queries([text])[0], expected, atol=1e-5)
    assert len(calls) == 1
    assert "Not using" not in caplog.text
