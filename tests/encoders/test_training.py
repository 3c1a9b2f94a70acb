"""Each checkpoint is run as it was trained, and an index as it was built."""

import json

import numpy as np
import pytest

from colpali_rag import ModelError, PageIndex, load_encoder
from colpali_rag.encoders.checkpoint import Checkpoint
from colpali_rag.encoders.training import needs_bidirectional, prompts_of
from tests.support import INPUTS
from tests.support.checkpoints import edit_json, save_merged


def described(folder, name, adapter=None, **config):
    (folder / "config.json").write_text(json.dumps(config))
    if adapter:
        (folder / "adapter_config.json").write_text(json.dumps(adapter))
    return Checkpoint(name, folder, None, folder)


def on(base, **more):
    return {"adapter": {"base_model_name_or_path": base, **more}}


@pytest.mark.parametrize(
    ("name", "files", "prefix"),
    [
        ("vidore/colqwen2-v1.0", {}, "Query: "),
        ("vidore/colqwen2-v1.0-merged", {}, "Query: "),
        ("/cache/models--vidore--colqwen2-v1.0/snapshots/abc", {}, "Query: "),
        ("/models/renamed", on("vidore/colqwen2-base"), "Query: "),
        ("/models/renamed-merged", {"transformers_version": "4.46.3"}, "Query: "),
        ("me/tuned", on("vidore/colqwen2-v1.0-merged", target_parameters=None), "Query: "),
        ("me/tuned-merged", {"_name_or_path": "./colqwen2-v1.0"}, "Query: "),
        ("me/new", on("vidore/colqwen2-base", target_parameters=None), ""),
        ("me/new-merged", {"transformers_version": "4.57.1"}, ""),
        ("me/own-recipe", {"transformers_version": "4.46.3", **on("Qwen/Qwen2-VL-2B")}, ""),
    ],
)
def test_the_query_prefix_follows_a_checkpoint(tmp_path, name, files, prefix):
    found = described(tmp_path, name, model_type="qwen2_vl", **files)
    assert prompts_of(found, found.family).query_prefix == prefix


def test_colsmol_gets_the_page_prompt_of_its_day(tmp_path):
    found = described(tmp_path, "vidore/colSmol-256M", model_type="idefics3")
    prompts = prompts_of(found, found.family)
    assert prompts.page == "<|im_start|>User: Describe the image.<image><end_of_utterance>"
    assert prompts.query_suffix.endswith("<end_of_utterance>\n")


@pytest.mark.parametrize(
    ("name", "config", "expected"),
    [
        ("a/b", {}, False),
        ("a/b", {"retrieval_attention_contract": "causal", "mrl_prefix": True}, False),
        ("a/b", {"retrieval_attention_contract": "bidirectional"}, True),
        ("a/b", {"text_config": {"retrieval_attention_contract": "bidirectional"}}, True),
        ("a/b", {"is_causal": False}, True),
        ("a/b", {"mrl_prefix": True}, True),
        ("tencent/EVIE-8B", {}, True),
    ],
)
def test_which_checkpoints_attend_both_ways(tmp_path, name, config, expected):
    assert needs_bidirectional(described(tmp_path, name, model_type="qwen3_5", **config)) is expected


@pytest.mark.parametrize("more", [{"retrieval_attention_contract": "prefix"}, {"is_causal": True}])
def test_an_unclear_attention_is_refused(tmp_path, more):
    text_config = {"retrieval_attention_contract": "bidirectional"}
    with pytest.raises(ModelError, match="retrieval_attention_contract"):
        needs_bidirectional(described(tmp_path, "a/b", model_type="qwen3_5", text_config=text_config, **more))


def sees_ahead(encoder):
    first, second = encoder.encode_queries(["harbour one", "harbour two"])
    return not np.allclose(first[0], second[0], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("given", [False, True], ids=["by name", "as an encoder"])
@pytest.mark.long
def test_an_index_keeps_the_prompts_and_attention_that_it_was_built_with(tmp_path, mocker, caplog, given):
    folder = tmp_path / "colqwen2-v1.0-merged"
    save_merged("qwen2_vl", folder)
    edit_json(folder / "config.json", retrieval_attention_contract="bidirectional")
    mocker.patch("colpali_rag.encoders.training._habit", return_value=None)
    mocker.patch("colpali_rag.encoders.local.loading.needs_bidirectional", return_value=False)
    with PageIndex(tmp_path / "old", model=folder) as index:
        index.add(INPUTS / "clean.pdf").raise_for_failures()
        before = index.search("harbour")[0].score
    mocker.stopall()

    today = load_encoder(folder)
    assert sees_ahead(today) and today.info.prompts["query_prefix"] == "Query: "
    with PageIndex(tmp_path / "old", model=today if given else None) as index:
        assert index.search("harbour")[0].score == pytest.approx(before, abs=1e-5)
        assert not sees_ahead(index.encoder) and "keeps the prompts and attention" in caplog.text
    with PageIndex(tmp_path / "new", model=today) as index:
        index.add(INPUTS / "clean.pdf").raise_for_failures()
    with PageIndex(tmp_path / "new") as index:
        assert index.encoder is today
