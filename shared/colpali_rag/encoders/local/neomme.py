"""NeoMME's model and processor, which transformers provides, called as colpali-engine's are."""

from typing import Any

import torch
from PIL import Image
from transformers import NeoMMEForRetrieval, NeoMMEProcessor

from colpali_rag.encoders.checkpoint import Checkpoint
from colpali_rag.encoders.families import Prompts
from colpali_rag.errors import ModelError

_STAND_IN = "qzxj"  # For a query's text, to see what the template puts around it.


class Retriever(NeoMMEForRetrieval):  # type: ignore[misc]
    def forward(self, use_cache: bool = False, **inputs: Any) -> torch.Tensor:
        """The token vectors alone. An encoder has no cache."""
        embeddings: torch.Tensor = super().forward(**inputs, output_dense=False).embeddings
        return embeddings


class TemplateProcessor:
    """Each query goes through the checkpoint's chat template. `prompts` is what that yields."""

    def __init__(self, found: Checkpoint) -> None:
        self._stock: Any = NeoMMEProcessor.from_pretrained(found.processor_folder, trust_remote_code=False)
        self.tokenizer = self._stock.tokenizer
        self.image_processor = self._stock.image_processor
        own = found.folder / "chat_template.jinja"
        if own.exists():  # An adapter may bring a template, and leave the rest to its base.
            self._stock.chat_template = own.read_text(encoding="utf-8")
        advice = "Restore the chat_template.jinja that it was trained with."
        if not self._stock.chat_template:
            raise ModelError(f"{found.name} has no chat template, so the form of its queries is unknown. {advice}")
        try:
            self.prompts = self._read_template()
        except Exception as error:  # A template can raise anything.
            raise ModelError(f"The chat template of {found.name} is not a retriever's ({error}). {advice}") from error

    def process_texts(self, texts: list[str]) -> Any:
        chats = [_chat(text) for text in texts]
        options = {"padding": "longest", "return_tensors": "pt"}
        return self._stock.apply_chat_template(
            chats, task="query", tokenize=True, return_dict=True, processor_kwargs=options
        )

    def process_images(self, images: list[Image.Image]) -> Any:
        return self._stock(images=images, padding="longest", return_tensors="pt")

    def _read_template(self) -> Prompts:
        query = self._stock.apply_chat_template(_chat(_STAND_IN), task="query")
        if query.count(_STAND_IN) != 1:
            raise ValueError("it does not give the query's text once")
        self.process_texts([_STAND_IN])  # The stock processor has checks of its own.
        picture = [{"type": "image", "image": Image.new("RGB", (1, 1))}]
        page = self._stock.apply_chat_template(_chat(picture), task="document")
        if page != self.tokenizer.document_token + self.tokenizer.image_token:  # No other has positions.
            raise ValueError(f"it gives {page!r} for a page")
        prefix, suffix = query.split(_STAND_IN)
        return Prompts(page, prefix, suffix)


def _chat(content: Any) -> list[dict[str, Any]]:
    return [{"role": "user", "content": content}]
