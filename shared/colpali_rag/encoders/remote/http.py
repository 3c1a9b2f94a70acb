"""An encoder that calls `colpali-rag serve`, so that application servers need no GPU."""

import base64
import io
import os
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import httpx
import numpy as np
from numpy.typing import NDArray

from colpali_rag.encoders.base import BaseEncoder, QueryWord, checked
from colpali_rag.errors import InputError, ModelError
from colpali_rag.types import ModelInfo
from colpali_rag.util.retries import RETRY_STATUSES, TransientError, retrying
from colpali_rag.util.strings import check_queries
from colpali_rag.util.vectors import Vectors, unpack

_QUERY_BATCH = 32


class RemoteEncoder(BaseEncoder):
    def __init__(self, url: str, api_key: str | None = None) -> None:
        if "@" in url:  # Anywhere, since a password with a slash in it parses as part of the path.
            raise InputError("The index would record the credentials in this URL. Set COLPALI_RAG_API_KEY instead.")
        key = api_key or os.environ.get("COLPALI_RAG_API_KEY")
        self._url = url
        self._client = httpx.Client(headers={"Authorization": f"Bearer {key}"} if key else {}, timeout=600)
        described = self._call("GET", "model")
        known = {each.name: described["info"].get(each.name) for each in fields(ModelInfo)}
        self.info = replace(ModelInfo(**known), name=url, kind="service", origin=known["origin"] or known["name"])
        self.page_edge = described["page_edge"]
        self.probe = described["probe"]

    def encode_prepared(self, pages: Sequence[Any]) -> list[Vectors]:
        images = []
        for page in pages:
            buffer = io.BytesIO()
            page.save(buffer, "PNG", compress_level=1)  # Lossless, so that vectors equal a local model's.
            images.append(base64.b64encode(buffer.getvalue()).decode())
        return self._embed("images", images)

    def encode_queries(self, texts: Sequence[str]) -> list[Vectors]:
        texts = check_queries(texts)
        encoded = []
        for start in range(0, len(texts), _QUERY_BATCH):
            encoded += self._embed("queries", texts[start : start + _QUERY_BATCH])
        return encoded

    def locate(self, size: tuple[int, int]) -> tuple[NDArray[np.int64], int]:
        layout = self._layout(size)
        return np.array(layout["grid"]), layout["vectors"]

    def extent(self, size: tuple[int, int]) -> tuple[float, float]:
        width, height = self._layout(size).get("extent", (1.0, 1.0))  # Release 1 sends none.
        return width, height

    def words(self, query: str) -> list[QueryWord]:
        return [(word, rows) for word, rows in self._call("POST", "model/words", json={"query": query})]

    def _layout(self, size: tuple[int, int]) -> Any:
        return self._call("GET", "model/layout", params={"width": size[0], "height": size[1]})

    def _embed(self, kind: str, inputs: list[str]) -> list[Vectors]:
        reply = self._call("POST", "embeddings", json={kind: inputs})
        if reply["probe"] != self.probe["query"][-64:]:
            raise ModelError(f"The service at {self._url} restarted with another model. Open the index again.")
        return checked([unpack(each, "<f4") for each in reply["vectors"]], len(inputs), self._url)

    def _call(self, method: str, path: str, **request: Any) -> Any:
        def send() -> httpx.Response:
            try:
                response = self._client.request(method, f"{self._url}/{path}", **request)
            except httpx.TransportError as error:
                raise TransientError(f"{type(error).__name__}: {error}") from error
            if response.status_code in RETRY_STATUSES:
                raise TransientError(f"HTTP {response.status_code}", response.headers.get("retry-after"))
            return response

        try:
            response = retrying(5)(send)
            if response.status_code == 400:
                raise InputError(response.json()["detail"])
            if response.is_error:
                hint = " Set COLPALI_RAG_API_KEY to its key." if response.status_code == 401 else ""
                raise ModelError(f"{self._url} answered {response.status_code}: {response.text[:300]}{hint}")
            return response.json()
        except (TransientError, httpx.InvalidURL) as error:
            raise ModelError(
                f"Cannot use the encoder at {self._url} ({error}). Is `colpali-rag serve` running?"
            ) from error
