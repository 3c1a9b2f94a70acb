"""Build a model in which every parameter is accounted for.

`from_pretrained` fills what it cannot match with random numbers, and reports either the base's misses or
the adapter's, never both. So the tensors are matched here, by name and shape, before any is loaded.
"""

import math
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from accelerate import init_empty_weights
from colpali_engine import models
from safetensors import safe_open
from transformers import AutoConfig

from colpali_rag.encoders.checkpoint import Checkpoint, read_json
from colpali_rag.encoders.families import Family
from colpali_rag.encoders.local import neomme
from colpali_rag.encoders.local.devices import device_lock
from colpali_rag.encoders.options import DEFAULT_MODEL
from colpali_rag.errors import ModelError

# Parts of a generative backbone that retrieval never runs.
_UNUSED = re.compile(
    r"(^|\.)(lm_head|unembedding_projection|mtp|vision_(model|tower)\.head)\.|\.(inv_freq|position_ids)$"
)


class MissingHeadError(ModelError):
    """The weights hold no projection under colpali-engine's name for it."""


@dataclass(frozen=True)
class _Tensor:
    key: str
    file: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.file.get_slice(self.key).get_shape())

    def read(self) -> torch.Tensor:
        tensor: torch.Tensor = self.file.get_tensor(self.key)
        return tensor


@dataclass(frozen=True)
class _Lora:
    """The update to one weight: `scale * b @ a`."""

    a: _Tensor
    b: _Tensor
    scale: float

    @property
    def shape(self) -> tuple[int, int]:
        return self.b.shape[0], self.a.shape[1]

    def read(self, device: torch.device) -> torch.Tensor:
        return self.scale * (self.b.read().to(device).float() @ self.a.read().to(device).float())


def load_model(
    checkpoint: Checkpoint, family: Family, device: torch.device, dtype: torch.dtype, bidirectional: bool = False
) -> Any:
    """With `bidirectional`, a Qwen backbone's tokens see those after them too."""
    config = AutoConfig.from_pretrained(checkpoint.base_folder, trust_remote_code=False)
    if bidirectional:
        # Only the text model reads this flag. Qwen3.5's recurrent layers stay one-way, as in training.
        config.text_config.is_causal = False
    model_class: Any = neomme.Retriever if family.model_type == "neomme" else getattr(models, family.model_class)
    with init_empty_weights(include_buffers=False):
        model = model_class._from_config(config, dtype=dtype)
    names = {name for name in model.state_dict() if not _UNUSED.search(name)}

    def rename(key: str) -> str | None:
        for old, new in (("", ""), *family.renames):
            renamed = new + key.removeprefix(old)
            if key.startswith(old) and renamed in names:
                return renamed
        return None

    base = [tensor for tensor in _tensors(_base_files(checkpoint.base_folder)) if not _UNUSED.search(tensor.key)]
    sources = {}
    unknown = []
    for tensor in base:
        if name := rename(tensor.key):
            sources[name] = tensor
        else:
            unknown.append(tensor.key)
    deltas = _read_adapter(checkpoint, family, rename, names, sources) if checkpoint.adapter else {}
    if f"{family.head}.weight" not in sources:
        raise _missing_head(checkpoint, family)
    _refuse(checkpoint, "has no weights for", names - sources.keys())
    _refuse(checkpoint, f"has weights that {family.name} does not use:", unknown)

    # colpali-engine fixes each family's dimension, but checkpoints differ.
    model.dim = sources[f"{family.head}.weight"].shape[0]
    head = model.get_submodule(family.head)
    resized = torch.nn.Linear(head.in_features, model.dim, bias=head.bias is not None, device="meta", dtype=dtype)
    model.set_submodule(family.head, resized)
    empty = model.state_dict()
    _refuse(checkpoint, "has the wrong shape for", [n for n in names if sources[n].shape != empty[n].shape])
    fitted = [name for name, delta in deltas.items() if delta.shape == empty[name].shape]
    _refuse(checkpoint, "has adapter tensors of the wrong shape for", deltas.keys() - fitted)

    with device_lock(device):
        # What is never run still needs a place, but no memory.
        state = {name: torch.zeros((), device=device, dtype=dtype).expand(each.shape) for name, each in empty.items()}
        for name, source in sources.items():
            weight = source.read().to(device)
            if name in deltas:  # In float32, since half precision would round a small update away.
                weight = weight.float() + deltas[name].read(device)
            state[name] = weight.to(dtype if weight.is_floating_point() else weight.dtype, copy=True)
        model.load_state_dict(state, assign=True)
        return model.to(device).eval().requires_grad_(False)


def _missing_head(checkpoint: Checkpoint, family: Family) -> ModelError:
    problem = f"{checkpoint.name} has no retrieval projection ({family.head}.weight)"
    if family.model_type == "neomme" and not any(checkpoint.folder.glob("*_Dense")):
        return ModelError(f"{problem}. Name a retriever, such as {DEFAULT_MODEL}.")
    return MissingHeadError(
        f"{problem}, so it would rank at random. It looks like a base model: name the adapter that was trained on it."
    )


def _read_adapter(
    checkpoint: Checkpoint,
    family: Family,
    rename: Callable[[str], str | None],
    names: set[str],
    sources: dict[str, _Tensor],
) -> dict[str, _Lora]:
    """Put the adapter's whole tensors in `sources`, and return its LoRA factors and their scale."""
    config = checkpoint.adapter
    factors: dict[str, dict[str, _Tensor]] = {}
    unknown = []
    for tensor in _tensors([checkpoint.folder / "adapter_model.safetensors"]):
        key = re.sub(r"\.(base_layer|modules_to_save|default)(?=\.)", "", tensor.key.removeprefix("base_model.model."))
        lora = re.fullmatch(r"(.+)\.lora_([AB])\.weight", key)
        name = rename(f"{lora[1]}.weight" if lora else key)
        if not name:
            unknown.append(tensor.key)
        elif lora:
            factors.setdefault(name, {})[lora[2]] = tensor
        else:
            sources[name] = tensor
    _refuse(checkpoint, "has adapter tensors that match nothing in the model:", unknown)
    whole = {name for name, pair in factors.items() if len(pair) == 2}
    _refuse(
        checkpoint, "lacks adapter tensors for", (factors.keys() | _targets(config, names, whole, family.head)) - whole
    )
    return {name: _Lora(pair["A"], pair["B"], _scale(config, pair["A"])) for name, pair in factors.items()}


def _targets(config: dict[str, Any], names: set[str], adapted: set[str], head: str) -> set[str]:
    """The weights that the adapter's config promises to change."""
    target = config.get("target_modules") or []
    pattern = target if isinstance(target, str) else rf"(.*\.)?({'|'.join(map(re.escape, target))})"
    if config.get("layers_to_transform") is not None or config.get("exclude_modules"):
        return set()

    # A pattern written for older module names may now match a tower that it never did, so only the
    # towers that the adapter touches, and the head, are held to it.
    def tower(name: str) -> str:
        return re.split(r"\.\d+\.", name)[0]

    towers = {tower(name) for name in adapted}
    saved = config.get("modules_to_save") or []
    promised = set()
    for name in names:
        module = name.removesuffix(".weight")
        if module == name or module in saved or not re.fullmatch(pattern, module):
            continue
        if tower(name) in towers or module == head or not adapted:
            promised.add(name)
    return promised


def _scale(config: dict[str, Any], a: _Tensor) -> float:
    module = a.key.split(".lora_A")[0]
    rank = a.shape[0]
    alpha = config.get("lora_alpha", 8)
    for pattern, special in (config.get("alpha_pattern") or {}).items():
        if re.fullmatch(rf"(.*\.)?({pattern})", module):
            alpha = special
            break
    return float(alpha / (math.sqrt(rank) if config.get("use_rslora") else rank))


def _base_files(folder: Path) -> list[Path]:
    shards = read_json(folder / "model.safetensors.index.json").get("weight_map", {}).values()
    return [folder / name for name in sorted(set(shards)) or ["model.safetensors"]]


def _tensors(paths: list[Path]) -> list[_Tensor]:
    found = []
    for path in paths:
        try:
            file = safe_open(path, "pt")
        except Exception as error:  # safetensors' own error type.
            raise ModelError(f"{path} is missing, truncated or damaged ({error}). Download it again.") from None
        keys = file.keys()
        found += [_Tensor(key, file) for key in keys]
    return found


def head_differs(checkpoint: Checkpoint, head: Any) -> bool:
    """Whether the repository's sentence-transformers projection is another one than colpali-engine's."""
    dense = _tensors(list(checkpoint.folder.glob("1_Dense/*.safetensors")))
    with device_lock(head.weight.device):
        ours = head.weight.float().cpu()
    theirs = [tensor.read().float() for tensor in dense if tensor.shape == ours.shape]
    return any((weight - ours).norm() > 0.02 * ours.norm() for weight in theirs)


def _refuse(checkpoint: Checkpoint, problem: str, keys: Collection[str]) -> None:
    if keys:
        more = f" and {len(keys) - 6} more" if len(keys) > 6 else ""
        raise ModelError(
            f"{checkpoint.name} {problem} {', '.join(sorted(keys)[:6])}{more}. Loading it would give plausible "
            "nonsense. Download it again, or check that the adapter and its base belong together."
        )
