"""A checkpoint shows that it retrieves before it embeds its first page on a machine."""

import gc

import pytest

from colpali_rag import ModelError, PageIndex, load_encoder
from colpali_rag.encoders import self_test
from colpali_rag.encoders.options import DEFAULT_MODEL
from colpali_rag.evaluation.diagnosis import diagnose
from tests.support import INPUTS
from tests.support.checkpoints import edit_json, edit_weights, save_merged

pytestmark = pytest.mark.slow


@pytest.fixture
def blind(merged):
    """It gives every page the same vectors."""
    edit_weights(
        merged / "model.safetensors", lambda w: {k: v * (k != "custom_text_proj.weight") for k, v in w.items()}
    )
    return merged


def test_a_pass_is_remembered_until_the_checkpoint_changes(merged, images, mocker):
    retrieve = mocker.patch.object(self_test, "_retrieve", return_value=self_test.Trial(3, 3, 1, 1, 1))
    load_encoder(merged).encode_queries(["harbour"])
    assert not retrieve.called
    for _ in range(2):
        gc.collect()
        load_encoder(merged).encode_pages(images[3:])
    assert retrieve.call_count == 1
    edit_json(merged / "config.json", note="changed")
    load_encoder(merged).encode_pages(images[3:])
    assert retrieve.call_count == 2


def test_a_failure_is_a_warning_each_time_the_model_is_loaded(blind, images, caplog):
    for _ in range(2):
        gc.collect()
        assert len(load_encoder(blind).encode_pages(images[2:])) == 2
    assert caplog.text.count("FAILED its check") == 2


def test_our_default_is_refused_unless_the_user_insists(blind, tmp_path, monkeypatch):
    edit_json(blind / "colpali_rag.json", origin=DEFAULT_MODEL)
    with PageIndex(tmp_path / "index", model=blind) as index:
        for _ in range(2):
            with pytest.raises(ModelError, match=r"FAILED.*colSmol-256M.*COLPALI_RAG_SKIP_CHECK=1"):
                index.add(INPUTS / "clean.pdf")
        assert index.count() == 0
        monkeypatch.setenv("COLPALI_RAG_SKIP_CHECK", "1")
        assert index.add(INPUTS / "clean.pdf").added


@pytest.mark.parametrize("family", ["neomme", "qwen2_vl", "idefics3"])
def test_the_users_resolution_does_not_decide_the_check(family, tmp_path, images, mocker):
    save_merged(family, tmp_path)
    retrieve = mocker.spy(self_test, "_retrieve")
    mocker.patch.object(self_test.FirstUseCheck, "_has_passed", return_value=False)
    small, large = (len(load_encoder(tmp_path, resolution=edge).encode_pages(images[:1])[0]) for edge in (64, 600))
    first, second = retrieve.spy_return_list
    assert small < first.vectors_per_page == second.vectors_per_page and small < large


def test_check_still_measures_at_the_users_resolution(merged):
    small, large = (diagnose(str(merged), resolution=edge) for edge in (64, 600))
    assert small["vectors_per_page"] < large["vectors_per_page"] and small["resolution"] == 64
    assert small["retrieved"] == large["retrieved"] and small["retrieved_at_resolution"].endswith("of 3")


@pytest.mark.long
def test_the_trained_model_passes(tiny, embed_once):
    with embed_once():
        assert self_test.run_trial(tiny).passed
