"""`load_reranker`, and what `reranker=` takes."""

import functools
import os
from typing import Any

from colpali_rag.encoders.local.installation import check_torch
from colpali_rag.encoders.rerankers.cross_encoder import CrossEncoderReranker
from colpali_rag.encoders.rerankers.server import ServerReranker
from colpali_rag.errors import InputError
from colpali_rag.types import Reranker
from colpali_rag.util.urls import is_url


def load_reranker(
    name_or_url: str | os.PathLike[str],
    *,
    images: bool | None = None,
    model: str | None = None,
    api_key: str | None = None,
    device: str | None = None,
    trust_remote_code: bool = False,
) -> Reranker:
    """Load a sentence-transformers `CrossEncoder`, or connect to a `/rerank` server such as vLLM's.

    Args:
        name_or_url: A hub name or a folder, which need the `st` extra; or a server's URL.
        images: Show it the pages' images, and not their text. By default a local model gets images if it takes
            them, and a server gets text.
        model: The model's name on the server, if it needs one.
        api_key: The server's key.
        device: Where a local model runs: "cpu", "mps", "cuda" or "cuda:N". By default, the best there is.
        trust_remote_code: Let a local model's repository run code.

    Returns:
        What to give as `reranker=` to a search.

    Raises:
        InputError: An argument does not apply to this kind of reranker.
        ModelError: The model cannot be loaded, or is no cross-encoder.

    Example:
        ```python
        from colpali_rag import PageIndex, load_reranker

        reranker = load_reranker("cross-encoder/ms-marco-MiniLM-L6-v2")
        with PageIndex("./index") as index:
            index.add("reports/annual.pdf")
            print(index.search("Which vessel runs on hydrogen?", k=1, reranker=reranker)[0].page.number)
            # 3
        ```
    """
    name = os.fspath(name_or_url)
    if is_url(name):
        if device or trust_remote_code:
            raise InputError("device and trust_remote_code are for a local reranker, and this is a server's URL.")
        return ServerReranker(name, model=model, api_key=api_key, images=bool(images))
    if model or api_key:
        raise InputError("model and api_key are for a rerank server. Give its URL, or leave them out.")

    check_torch()
    from colpali_rag.encoders.local.cross_encoder import load_cross_encoder

    return CrossEncoderReranker(load_cross_encoder(name, device, trust_remote_code), images)


def as_reranker(given: Any) -> Reranker:
    if isinstance(given, str):
        return _loaded(given)
    return given if hasattr(given, "score") else CrossEncoderReranker(given, None)


@functools.lru_cache(maxsize=2)
def _loaded(name: str) -> Reranker:
    return load_reranker(name)
