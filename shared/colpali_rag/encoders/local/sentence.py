"""An encoder over sentence-transformers' MultiVectorEncoder, for what colpali-engine cannot load."""

import copy
import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from colpali_rag.encoders.base import checked
from colpali_rag.encoders.checkpoint import Checkpoint
from colpali_rag.encoders.elastic import ElasticEncoder
from colpali_rag.encoders.local.devices import device_lock, dtype_name, is_out_of_memory
from colpali_rag.encoders.locks import ForkSafeLock
from colpali_rag.encoders.options import DEFAULT_MODEL
from colpali_rag.errors import ModelError, needs_extra
from colpali_rag.types import ModelInfo
from colpali_rag.util.strings import check_queries
from colpali_rag.util.vectors import Vectors

_NEOMME_QUERY = 12  # Its marker, a word and ten masks.


class SentenceEncoder(ElasticEncoder):
    def __init__(
        self,
        checkpoint: Checkpoint,
        info: ModelInfo,
        device: torch.device,
        dtype: torch.dtype,
        batch_size: int | None,
        trust_remote_code: bool,
    ) -> None:
        for pickled in checkpoint.folder.glob("*/pytorch_model.bin"):
            if not pickled.with_name("model.safetensors").exists():
                raise ModelError(f"{pickled} is a pickle, which is never loaded. Convert it to safetensors.")
        with needs_extra("st"):
            from sentence_transformers import MultiVectorEncoder
        self._model = MultiVectorEncoder(
            str(checkpoint.folder),
            device="cpu",
            trust_remote_code=trust_remote_code,
            model_kwargs={"dtype": dtype, "use_safetensors": True},
        )
        check_loaded_whole(self._model, checkpoint)
        with device_lock(device):
            self._model.to(device)
        if info.attention:
            _look_both_ways(self._model[0].auto_model)
        # The same weights under a second tokenizer, since one cannot serve two threads.
        shared = {id(tensor): tensor for tensor in (*self._model.parameters(), *self._model.buffers())}
        self._query_model = copy.deepcopy(self._model, shared)
        if info.positions:
            network = self._model[0].auto_model
            network.forward = functools.wraps(network.forward)(
                functools.partial(_on_the_grid, network, network.forward)
            )
        self._device = device
        self._page_lock = ForkSafeLock()
        self._query_lock = ForkSafeLock()
        self.batch_size = batch_size or (8 if device.type == "cuda" else 1)
        prompts = {key: value for key, value in self._model.prompts.items() if value}
        self.info = replace(
            info, family="sentence-transformers", prompts=prompts, device=str(device), dtype=dtype_name(dtype)
        )
        if checkpoint.config.get("model_type") == "neomme" and len(self.encode_queries(["a"])[0]) < _NEOMME_QUERY:
            raise ModelError(
                f"sentence-transformers gives the queries of {info.name} no template, so they would be wrong. Name "
                f"a checkpoint saved as NeoMMEForRetrieval, such as {DEFAULT_MODEL}."
            )

    def encode_prepared(self, pages: Sequence[Any]) -> list[Vectors]:
        self._before_pages()
        while True:
            try:
                with self._page_lock, device_lock(self._device):
                    output = self._model.encode_document(
                        list(pages), batch_size=self.batch_size, show_progress_bar=False
                    )
                self._note_fit()
                return checked(output, len(pages), self.info.name)
            except RuntimeError as error:
                if not is_out_of_memory(error) or self.batch_size == 1:
                    raise ModelError(f"{self.info.name} failed on a page: {error}") from error
                self._shrink(self.batch_size)

    def encode_queries(self, texts: Sequence[str]) -> list[Vectors]:
        # As dictionaries, or a query that looks like a path or URL is fetched as an image. One at a time,
        # since nothing is known of how these models treat padding.
        queries = [{"text": text} for text in check_queries(texts)]
        with self._query_lock, device_lock(self._device):
            output = self._query_model.encode_query(queries, batch_size=1, show_progress_bar=False)
        return checked(output, len(texts), self.info.name)


def _look_both_ways(network: Any) -> None:
    network.config.get_text_config().is_causal = False


def _on_the_grid(network: Any, forward: Any, **inputs: Any) -> Any:
    """Give `ColQwen2ForRetrieval` the positions that its backbone would find, if it were shown the tokens."""
    if inputs.get("image_grid_thw") is not None:
        is_patch = inputs["input_ids"] == network.config.vlm_config.image_token_id
        inputs["position_ids"], _ = network.vlm.get_rope_index(
            inputs["input_ids"],
            mm_token_type_ids=is_patch.int(),
            image_grid_thw=inputs["image_grid_thw"],
            attention_mask=inputs["attention_mask"],
        )
    return forward(**inputs)


def check_loaded_whole(model: Any, checkpoint: Checkpoint) -> None:
    """Refuse parameters that were initialised and not loaded.

    The library renames weights as it loads them and reports no misses, so they are matched by value.
    """
    from safetensors import safe_open

    def mark(tensor: torch.Tensor) -> tuple[int, bytes]:
        flat = tensor.detach().flatten()
        return len(flat), flat[:: len(flat) // 16 + 1].to(model.dtype).float().numpy().tobytes()

    loaded = {name: mark(parameter) for name, parameter in model.named_parameters()}
    stored = set()
    adapter: dict[str, tuple[int, bytes]] = {}
    for path in {*checkpoint.folder.glob("**/*.safetensors"), *checkpoint.base_folder.glob("*.safetensors")}:
        file = safe_open(path, "pt")
        marks = {key: mark(file.get_tensor(key)) for key in list(file.keys())}
        stored |= set(marks.values())
        if path.name.startswith("adapter_"):
            adapter |= marks
    used = set(loaded.values()) | {mark(buffer) for buffer in model.buffers()}
    # A LoRA on the projection is folded into the Dense module when such a repository is exported.
    unused = [key for key, each in adapter.items() if each not in used and "custom_text_proj" not in key]
    missing = [name for name, each in loaded.items() if each not in stored and "lm_head" not in name]
    if keys := missing + unused:
        raise ModelError(
            f"{checkpoint.name} did not load whole: {', '.join(keys[:6])} ({len(keys)} in all). It would "
            "give plausible nonsense. Download it again, or upgrade sentence-transformers."
        )
