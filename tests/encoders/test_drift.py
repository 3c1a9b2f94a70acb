import shutil

import pytest

from colpali_rag import InputError, ModelError, PageIndex
from tests.support import INPUTS
from tests.support.checkpoints import edit_json, edit_weights, save_merged

pytestmark = pytest.mark.slow


@pytest.fixture
def built(adapter, tmp_path):
    with PageIndex(tmp_path / "index", model=adapter) as index:
        index.add(INPUTS / "clean.pdf").raise_for_failures()
    return tmp_path / "index"


def scale(word):
    return lambda weights: {key: value * (-2 if word in key else 1) for key, value in weights.items()}


CHANGES = {
    "adapter": lambda folder: edit_weights(folder / "adapter_model.safetensors", scale("lora_B")),
    "vision tower": lambda folder: edit_weights(
        folder.with_name("adapter-base") / "model.safetensors", scale("merger")
    ),
    "prompt": lambda folder: edit_json(folder / "config_sentence_transformers.json", prompts={"query": "Find: "}),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_model_changed_under_an_index_stops_searches_and_writes(built, adapter, change, tmp_path):
    CHANGES[change](adapter)
    with PageIndex(built) as index:
        for action in (lambda: index.search("harbour"), lambda: index.add(INPUTS / "clean3.pdf")):
            with pytest.raises(ModelError, match=r"does not compute what it did.*Restore"):
                action()
        assert index.count() == 1
        index.export(tmp_path / "rescue.zip")


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_another_dtype_is_the_same_model(built, dtype):
    with PageIndex(built, dtype=dtype) as index:
        assert len(index.search("harbour")) == 1


def test_a_moved_folder_is_the_same_model_and_is_remembered(built, adapter, tmp_path):
    shutil.move(adapter, tmp_path / "elsewhere")
    with PageIndex(built) as index, pytest.raises(ModelError, match="If it has moved"):
        index.search("harbour")
    PageIndex(built, model=tmp_path / "elsewhere").close()
    with PageIndex(built) as index:
        assert len(index.search("harbour")) == 1


def test_another_model_is_refused_with_both_names(built, tmp_path):
    save_merged("idefics3", tmp_path / "other")
    for other in (str(tmp_path / "other"), "someone/other"):
        with pytest.raises(ModelError, match=f"adapter, not {other}"):
            PageIndex(built, model=other)


@pytest.mark.parametrize("setting", [{"resolution": 256}, {"compression": "compact"}, {"image_size": None}])
def test_a_conflicting_setting_is_refused(built, setting):
    with pytest.raises(InputError, match=f"built with {next(iter(setting))}="):
        PageIndex(built, **setting)


def test_the_limit_can_be_set(built, adapter, monkeypatch):
    CHANGES["adapter"](adapter)
    monkeypatch.setenv("COLPALI_RAG_MIN_COSINE", "high")
    with PageIndex(built) as index:
        with pytest.raises(InputError, match="COLPALI_RAG_MIN_COSINE"):
            index.search("harbour")
        monkeypatch.setenv("COLPALI_RAG_MIN_COSINE", "-1")
        assert index.search("harbour")
