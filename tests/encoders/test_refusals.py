import shutil
import subprocess
import sys

import pytest

from colpali_rag import InputError, ModelError, load_encoder
from tests.support.checkpoints import edit_json, edit_weights

pytestmark = pytest.mark.slow


def without(word):
    return lambda weights: {key: value for key, value in weights.items() if word not in key}


def test_renamed_adapter_keys(adapter):
    edit_weights(
        adapter / "adapter_model.safetensors", lambda w: {k.replace(".layers.", ".blocks."): v for k, v in w.items()}
    )
    with pytest.raises(ModelError, match=r"match nothing in the model: .*blocks\.0"):
        load_encoder(adapter)


@pytest.mark.parametrize("lost", ["layers.1.self_attn.q_proj", "layers.1.self_attn.q_proj.lora_B", "custom_text_proj"])
def test_missing_adapter_tensors(adapter, lost):
    edit_weights(adapter / "adapter_model.safetensors", without(lost))
    with pytest.raises(ModelError, match=f"lacks adapter tensors for .*{lost.removesuffix('.lora_B')}"):
        load_encoder(adapter)


def test_a_base_with_no_projection_and_no_adapter(merged):
    edit_weights(merged / "model.safetensors", without("custom_text_proj"))
    with pytest.raises(ModelError, match="no retrieval projection"):
        load_encoder(merged)


def test_a_base_that_lacks_a_weight_under_a_whole_adapter(adapter):
    edit_weights(adapter.with_name("adapter-base") / "model.safetensors", without("layers.0.mlp.up_proj"))
    with pytest.raises(ModelError, match=r"no weights for .*layers\.0\.mlp\.up_proj"):
        load_encoder(adapter)


def test_weights_that_the_config_has_no_place_for(merged):
    edit_weights(merged / "model.safetensors", lambda w: {**w, "extra.weight": w["custom_text_proj.bias"].clone()})
    with pytest.raises(ModelError, match=r"does not use: extra\.weight"):
        load_encoder(merged)


@pytest.mark.parametrize("file", ["adapter/adapter_model.safetensors", "adapter-base/model.safetensors"])
def test_a_truncated_weights_file(adapter, file):
    path = adapter.parent / file
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ModelError, match=f"{path.name} is missing, truncated or damaged"):
        load_encoder(adapter)


def test_an_unknown_family_whatever_its_name(merged):
    folder = shutil.copytree(merged, merged.with_name("colqwen2-v1.0"))
    edit_json(folder / "config.json", model_type="internvl")
    with pytest.raises(ModelError, match="'internvl', an unknown family"):
        load_encoder(folder)


def test_pickled_weights(merged):
    (merged / "model.safetensors").rename(merged / "pytorch_model.bin")
    with pytest.raises(ModelError, match="never loaded"):
        load_encoder(merged)


def test_remote_code_needs_asking_for(merged):
    (merged / "trap.py").write_text(f"open({str(merged / 'ran')!r}, 'w')")
    auto_map = {"AutoConfig": "trap.Config", "AutoModel": "trap.Model"}
    edit_json(merged / "config.json", model_type="own", auto_map=auto_map, architectures=["OwnForRetrieval"])
    with pytest.raises(ModelError, match="trust_remote_code=True"):
        load_encoder(merged)
    assert not (merged / "ran").exists()


def test_an_untrained_vidore_base():
    with pytest.raises(ModelError, match="ranks at random"):
        load_encoder("vidore/colqwen2-base")


@pytest.mark.parametrize(
    "option", [{"device": "tpu"}, {"dtype": "int4"}, {"max_gpu_memory": "lots"}, {"resolution": 5}]
)
def test_a_wrong_option_is_named(merged, option):
    with pytest.raises(InputError, match=next(iter(option))):
        load_encoder(merged, **option)


def test_a_mismatched_torchvision(tmp_path):
    (tmp_path / "torchvision.py").write_text("raise RuntimeError('operator torchvision::nms does not exist')")
    script = "import colpali_rag; colpali_rag.load_encoder('any')"
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert "do not work together" in result.stderr and "pip install --force-reinstall" in result.stderr
