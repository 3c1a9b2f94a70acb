"""Tiny random checkpoints, saved as the hub holds them.

torch is imported on use, so that collecting the tests stays quick.
"""

import json
import re

from colpali_rag.encoders.families import FAMILIES

# The names that transformers 4 wrote, which the vidore repositories have.
_QWEN = [(r"^language_model\.", "model.")]
LEGACY = {
    "paligemma": [
        (r"^model\.model\.language_model\.", "model.language_model.model."),
        (r"^model\.model\.vision_tower\.", "model.vision_tower.vision_model."),
        (r"^model\.model\.", "model."),
    ],
    "qwen2_vl": _QWEN,
    "qwen2_5_vl": _QWEN,
}


def lively(model_type):
    """Stock initial weights are so small, or zero, that a page would hardly move its vectors."""
    import torch

    from benchmarks.random_models import build

    model, processor = build(model_type)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.08 * torch.randn_like(parameter)
    return model, processor


def save_merged(model_type, folder):
    """Returns the engine's model and processor, to compare with."""
    model, processor = lively(model_type)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, processor


def save_adapter(model_type, folder):
    """An adapter with no config.json in `folder`, and its base beside it."""
    from peft import LoraConfig, get_peft_model, get_peft_model_state_dict
    from safetensors.torch import save_file

    model, processor = lively(model_type)
    base = folder.with_name(f"{folder.name}-base")
    model.config.save_pretrained(base)
    weights = {_legacy(model_type, k): v.clone() for k, v in model.state_dict().items() if "lm_head" not in k}
    save_file(weights, base / "model.safetensors", {"format": "pt"})
    targets = rf"(.*(language|text)_model|model\.layers).*(q_proj|v_proj|down_proj|Wqkv)$|{FAMILIES[model_type].head}"
    model = get_peft_model(model, LoraConfig(r=4, lora_alpha=8, target_modules=targets, init_lora_weights=False))
    processor.save_pretrained(folder)
    prefix = "base_model.model."
    factors = get_peft_model_state_dict(model, save_embedding_layers=False)
    renamed = {prefix + _legacy(model_type, key.removeprefix(prefix)): value for key, value in factors.items()}
    save_file(renamed, folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": 4, "lora_alpha": 8, "target_modules": targets}
    (folder / "adapter_config.json").write_text(json.dumps({**config, "base_model_name_or_path": str(base)}))
    return model.eval(), processor


def edit_weights(path, change):
    from safetensors.torch import load_file, save_file

    save_file(change({key: value.clone() for key, value in load_file(path).items()}), path, {"format": "pt"})


def edit_json(path, **changes):
    path.write_text(json.dumps({**(json.loads(path.read_text()) if path.exists() else {}), **changes}))


def stock_vectors(model, inputs):
    import torch

    inputs = {key: value.to(model.device) for key, value in inputs.items() if key != "labels"}
    with torch.inference_mode():
        return model(**inputs)[0].float().cpu().numpy()


def _legacy(model_type, key):
    for old, new in LEGACY.get(model_type, ()):
        if re.match(old, key):
            return re.sub(old, new, key)
    return key
