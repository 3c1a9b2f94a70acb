"""A sentence-transformers model that gives one vector for a text, as ordinary text RAG uses."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from colpali_rag.encoders.checkpoint import Checkpoint, find_checkpoint, read_json
from colpali_rag.encoders.local.devices import choose_device, is_out_of_memory
from colpali_rag.encoders.local.sentence import check_loaded_whole
from colpali_rag.errors import ColPaliRagError, ModelError, needs_extra
from colpali_rag.util.vectors import Vectors

with needs_extra("st"):
    from sentence_transformers import SentenceTransformer

logger = logging.getLogger(__name__)

_LONGEST_CHUNK = 512  # A model with a long window would otherwise blur a whole page into one vector.
_OVERLAP = 8  # Neighbours share this fraction of a chunk.
_LONGEST_WORD = 16  # In tokens. A longer run without a space is cut anywhere.


class TextModel:
    def __init__(self, name: str, device: str | None = None, trust_remote_code: bool = False) -> None:
        where = choose_device(device)
        found = _find(name, trust_remote_code)
        try:
            self._model = _load(found, trust_remote_code).to(where)
        except ColPaliRagError:
            raise
        except Exception as error:  # transformers raises anything for a broken folder.
            raise ModelError(f"Cannot load the text model {found.name} ({type(error).__name__}: {error}).") from error
        self.name = found.name
        self.query_prompt = self._prompt("query")
        self.document_prompt = self._prompt("document", "passage", "corpus")
        self.chunk_tokens = min(self._window("document"), _LONGEST_CHUNK)
        self._room = self.chunk_tokens - self._length(self.document_prompt)
        self._batch_size = 8 if where.type == "cpu" else 64
        if self._room < _OVERLAP:
            raise ModelError(f"{self.name} reads {self.chunk_tokens} tokens, which leaves no room after its prompt.")
        self.encode_question("Does it run?")  # Fails now if it does not, and keeps warming up out of the timings.

    def chunks(self, text: str) -> list[str]:
        """Overlapping pieces that cover the text. Each fits the model, with its prompt and special tokens."""
        text = " ".join(text.split())
        tokens = self._model.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        starts = [start for start, _ in tokens["offset_mapping"]]
        count = len(starts)
        edges = [0, *starts[1:], len(text)]

        def word_start(at: int, after: int) -> int:
            for each in range(at, max(at - _LONGEST_WORD, after), -1):
                if each == count or " " in text[max(edges[each] - 1, 0) : edges[each] + 1]:
                    return each
            return at

        chunks = []
        first = 0
        while first < count:
            end = word_start(min(first + self._room, count), first)
            # A piece can take more tokens alone than it did in its place.
            while end > first + 1 and not self._fits(text[edges[first] : edges[end]].strip()):
                end -= 1
            chunks.append(text[edges[first] : edges[end]].strip())
            if end == count:
                break
            first = word_start(end - (end - first) // _OVERLAP, first)
        return chunks

    def encode_chunks(self, chunks: Sequence[str]) -> Vectors:
        """A unit vector for each."""
        return self._encode(self._model.encode_document, chunks, self.document_prompt)

    def encode_question(self, question: str) -> Vectors:
        window = self._window("query")
        if self._length(self.query_prompt + question) > window:
            logger.warning("%s reads only the first %d tokens of %r.", self.name, window, question[:60] + "...")
        vector: Vectors = self._encode(self._model.encode_query, [question], self.query_prompt)[0]
        return vector

    def _encode(self, encode: Any, texts: Sequence[str], prompt: str) -> Vectors:
        # As dictionaries, or a text that looks like a path or URL may be fetched as an image.
        inputs = [{"text": text} for text in texts]
        while True:
            try:
                output = encode(
                    inputs,
                    prompt=prompt,
                    batch_size=self._batch_size,
                    normalize_embeddings=True,
                    show_progress_bar=False,
                )
                break
            except (RuntimeError, ValueError, KeyError) as error:
                if not is_out_of_memory(error) or self._batch_size == 1:
                    raise ModelError(f"{self.name} failed on a text: {error}") from error
                self._batch_size //= 2
        vectors = np.asarray(output, dtype=np.float32)
        if not np.isfinite(vectors).all():
            raise ModelError(f"{self.name} gave vectors that are not numbers. Try another text model or device.")
        return vectors

    def _prompt(self, *names: str) -> str:
        # The library's own choice lets an empty "document" hide a stated "passage".
        stated = (self._model.prompts.get(name) for name in (*names, self._model.default_prompt_name))
        return next(filter(None, stated), "")

    def _window(self, task: str) -> int:
        return int(getattr(self._model[0], f"{task}_length", None) or self._model.max_seq_length)

    def _length(self, text: str) -> int:
        return len(self._model.tokenizer(text, verbose=False)["input_ids"])

    def _fits(self, chunk: str) -> bool:
        return self._length(self.document_prompt + chunk) <= self.chunk_tokens


def _find(name: str, trust_remote_code: bool) -> Checkpoint:
    try:
        found = find_checkpoint(name, code=trust_remote_code)
    except ModelError as error:  # Its advice names the page model's option.
        raise ModelError(str(error).replace("model= or --model", "--text-model")) from error
    kind = read_json(found.folder / "config_sentence_transformers.json").get("model_type", "SentenceTransformer")
    # To anything else the library would add a pooling that the model was not trained with.
    if kind != "SentenceTransformer" or not (found.folder / "modules.json").exists():
        raise ModelError(
            f"{found.name} is not a sentence-transformers model that gives one vector for a text. Name one such as "
            "sentence-transformers/all-MiniLM-L6-v2."
        )
    if found.config.get("auto_map") and not trust_remote_code:
        raise ModelError(f"{found.name} needs code from its repository. If you trust it, pass --trust-remote-code.")
    for pickled in found.folder.glob("**/pytorch_model.bin"):
        if not any(pickled.parent.glob("model*.safetensors")):
            raise ModelError(f"{pickled} is a pickle, which is never loaded. Convert it to safetensors.")
    return found


def _load(found: Checkpoint, trust_remote_code: bool) -> Any:
    model = SentenceTransformer(
        str(found.folder),
        device="cpu",
        trust_remote_code=trust_remote_code,
        model_kwargs={"dtype": torch.float32, "use_safetensors": True},
    )
    if not getattr(model.tokenizer, "is_fast", False):
        raise ModelError(f"The tokenizer of {found.name} cannot say where its tokens lie, which chunking needs.")
    network = model[0].auto_model
    if getattr(network, "pooler", None) is not None:  # Unused, so many checkpoints leave its weights out.
        network.pooler = None
    check_loaded_whole(model, found)
    return model
