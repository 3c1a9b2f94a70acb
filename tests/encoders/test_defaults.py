"""Which model is asked of the hub when none is named, and what is refused before its weights are."""

import json

import httpx
import numpy as np
import pytest

from colpali_rag import InputError, ModelError, PageIndex, download_model, load_encoder
from colpali_rag.encoders.options import DEFAULT_MODEL
from colpali_rag.evaluation.diagnosis import diagnose
from tests.support.checkpoints import save_merged
from tests.support.colours import pdf

pytestmark = pytest.mark.slow


@pytest.fixture
def refusing_hub(mocker):
    from huggingface_hub.errors import HfHubHTTPError

    response = httpx.Response(403, request=httpx.Request("GET", "http://127.0.0.1"))
    return mocker.patch("huggingface_hub.snapshot_download", side_effect=HfHubHTTPError("no", response=response))


def test_a_new_index_gets_neomme_and_no_fallback(refusing_hub, tmp_path, caplog):
    caplog.set_level("INFO")
    with PageIndex(tmp_path, device="cpu") as index, pytest.raises(ModelError, match=r"NeoMME-260M.*403.*--model"):
        index.add(pdf(1), name="a.pdf")
    assert refusing_hub.call_count == 1 and "on cpu, at resolution 1024" in caplog.text


def test_an_apple_gpu_gets_a_laptops_resolution(refusing_hub, tmp_path, mocker, caplog):
    caplog.set_level("INFO")
    mocker.patch("torch.backends.mps.is_available", return_value=True)
    with PageIndex(tmp_path, device="mps") as index, pytest.raises(ModelError, match="403"):
        index.add(pdf(1), name="a.pdf")
    assert "on mps, at resolution 1024" in caplog.text


def test_the_default_is_pinned_unless_a_revision_is_named(refusing_hub, tmp_path):
    def asked(work):
        with pytest.raises(ModelError, match="403"):
            work()
        return refusing_hub.call_args.kwargs["revision"]

    with PageIndex(tmp_path / "index") as index:
        pinned = asked(lambda: index.add(pdf(1), name="a.pdf"))
    assert len(pinned or "") == 40
    assert asked(lambda: download_model(DEFAULT_MODEL, tmp_path / "model")) == pinned
    assert asked(lambda: diagnose(None)) == asked(lambda: load_encoder(DEFAULT_MODEL.lower())) == pinned
    assert asked(lambda: load_encoder(DEFAULT_MODEL, revision="main")) == "main"
    assert asked(lambda: load_encoder("someone/model")) is None


def test_an_index_keeps_the_revision_of_the_default_that_it_has(tmp_path, mocker, monkeypatch):
    monkeypatch.setenv("COLPALI_RAG_SKIP_CHECK", "1")
    save_merged("neomme", tmp_path / "earlier")
    hub = mocker.patch("huggingface_hub.snapshot_download", return_value=tmp_path / "earlier")
    with PageIndex(tmp_path / "index", resolution=64) as index:
        index.add(pdf(1), name="a.pdf").raise_for_failures()
    hub.reset_mock()
    with PageIndex(tmp_path / "index") as index:
        assert index.search("sheet")
    assert {call.kwargs["revision"] for call in hub.call_args_list} == {"earlier"}


def test_load_encoder_keeps_its_first_default(refusing_hub, caplog):
    with pytest.raises(ModelError, match="Cannot download vidore/colSmol-256M"):
        load_encoder(device="cpu")
    assert "using vidore/colSmol-256M on cpu, at resolution 1024" in caplog.text


def test_vectors_of_no_named_model_are_searched_with_the_first_default(refusing_hub, tmp_path, caplog):
    with PageIndex(tmp_path, device="cpu") as index:
        index.add_vectors("a", [np.ones((2, 128))])
        with pytest.raises(ModelError, match="Cannot download vidore/colSmol-256M"):
            index.search("harbour")
        assert "using vidore/colSmol-256M" in caplog.text
        with pytest.raises(ModelError, match="never told"):
            index.add(pdf(1), name="a.pdf")


LORA = {"peft_type": "LORA", "base_model_name_or_path": "someone/base"}


@pytest.mark.parametrize(
    ("config", "adapter", "words"),
    [
        ({"model_type": "internvl"}, None, "unknown family"),
        ({"model_type": "qwen2_vl", "quantization_config": {"bits": 4}}, LORA, "quantized"),
        ({"model_type": "qwen2_vl"}, {**LORA, "use_dora": True}, "plain LoRA"),
        ({"model_type": "own", "architectures": ["OwnForRetrieval"], "auto_map": {"a": "b"}}, None, "trust_remote"),
        ({"model_type": "colpali", "architectures": ["ColPaliForRetrieval"]}, None, "Omit resolution"),
        ({"model_type": "idefics3", "retrieval_attention_contract": "bidirectional"}, None, "bidirectional"),
    ],
)
def test_what_the_configs_show_is_refused_before_any_weights_are_asked_for(tmp_path, mocker, config, adapter, words):
    (tmp_path / "config.json").write_text(json.dumps(config))
    if adapter:
        (tmp_path / "adapter_config.json").write_text(json.dumps(adapter))
    hub = mocker.patch("huggingface_hub.snapshot_download", return_value=tmp_path)
    with pytest.raises((ModelError, InputError), match=words):
        load_encoder("someone/model", resolution=512)
    assert {name[-5:] for call in hub.call_args_list for name in call.kwargs["allow_patterns"]} == {".json"}
