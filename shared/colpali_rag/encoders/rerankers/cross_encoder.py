"""A sentence-transformers `CrossEncoder` as a reranker."""

import math
import threading
from collections.abc import Sequence
from typing import Any

from colpali_rag.errors import InputError, ModelError
from colpali_rag.text.cleanup import lacks_text
from colpali_rag.types import Page

_LONGEST_WINDOW = 2048
_SPECIAL_TOKENS = 8
# Neighbouring passages share this fraction of their tokens.
_OVERLAP = 8
_IMAGES_AT_ONCE = 2
_PASSAGES_AT_ONCE = 8
# A tokenizer cannot be used by two threads at once, and each search may wrap the same model anew.
_TURN = threading.Lock()


class CrossEncoderReranker:
    """It scores a page by its image, or by the best passage of its text, since most pages are longer than it reads."""

    def __init__(self, model: Any, images: bool | None) -> None:
        takes_images = "image" in getattr(model, "modalities", ())
        if images and not takes_images:
            raise InputError(
                "This reranker reads only text. Leave out images=True, or choose a model that takes images."
            )
        if getattr(model, "num_labels", 1) != 1:
            raise ModelError(f"This cross-encoder gives {model.num_labels} labels, and a reranker gives one score.")
        self._model = model
        self._images = takes_images if images is None else images

    def __deepcopy__(self, _: object) -> "CrossEncoderReranker":
        """Frameworks copy their retrievers, and the model must not be."""
        return self

    def score(self, query: str, pages: Sequence[Page]) -> list[float]:
        scores = [math.nan] * len(pages)
        with _TURN:
            pictures = [(at, page.image()) for at, page in enumerate(pages) if self._images and page.has_image]
            texts = [
                (at, self._as_text(passage))
                for at, page in enumerate(pages)
                if not (self._images and page.has_image) and not lacks_text(page.text)
                for passage in self._passages(query, page.text)
            ]
            for items, batch_size in ((pictures, _IMAGES_AT_ONCE), (texts, _PASSAGES_AT_ONCE)):
                for (at, _), score in zip(items, self._predict(query, items, batch_size), strict=True):
                    scores[at] = score if math.isnan(scores[at]) else max(score, scores[at])
        return scores

    def _predict(self, query: str, items: Sequence[tuple[int, Any]], batch_size: int) -> list[float]:
        if not items:
            return []
        pairs = [(self._as_text(query), item) for _, item in items]
        try:
            scores = [
                float(each) for each in self._model.predict(pairs, batch_size=batch_size, show_progress_bar=False)
            ]
        except (RuntimeError, ValueError) as error:
            raise ModelError(f"The reranker failed: {error}") from error
        if not all(map(math.isfinite, scores)):
            raise ModelError("The reranker gave scores that are not numbers. Try another device, or float32.")
        return scores

    def _as_text(self, text: str) -> str | dict[str, str]:
        """A model that takes more than text would fetch a string that looks like a URL. Others refuse a dictionary."""
        takes_more = any(each not in ("text", "message") for each in getattr(self._model, "modalities", ()))
        return {"text": text} if takes_more else text

    def _passages(self, query: str, text: str) -> list[str]:
        tokenizer = self._model.tokenizer
        window = min(self._model.max_seq_length or _LONGEST_WINDOW, _LONGEST_WINDOW)
        room = max(window - len(tokenizer(query, verbose=False)["input_ids"]) - _SPECIAL_TOKENS, window // 2)
        pieces = tokenizer(
            text,
            add_special_tokens=False,
            truncation=True,
            max_length=room,
            stride=room // _OVERLAP,
            return_overflowing_tokens=True,
            return_offsets_mapping=True,
        )
        return [text[offsets[0][0] : offsets[-1][1]] for offsets in pieces["offset_mapping"] if offsets]
