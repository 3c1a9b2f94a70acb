"""An encoder that calls `colpali-rag serve`, so that application servers need no GPU."""

import base64
import os
from dataclasses import fields, replace
from typing import Any

import httpx
from PIL import Image

from colpali_rag.encoders.base import checked
from colpali_rag.encoders.remote.calls import ProxyEncoder
from colpali_rag.errors import InputError, ModelError
from colpali_rag.ipc.forks import watch_forks
from colpali_rag.types import ModelInfo
from colpali_rag.util.images import to_png
from colpali_rag.util.retries import RETRY_STATUSES, TransientError, retrying
from colpali_rag.util.vectors import Vectors, unpack

_QUERY_BATCH = 32


class RemoteEncoder(ProxyEncoder):
    """The model of a running service, reached through its HTTP routes."""

    def __init__(self, url: str, api_key: str | None = None) -> None:
        if "@" in url:  # Anywhere, since a password with a slash in it parses as part of the path.
            raise InputError("The index would record the credentials in this URL. Set COLPALI_RAG_API_KEY instead.")
        key = api_key or os.environ.get("COLPALI_RAG_API_KEY")
        self._url = url
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        self.forked()
        watch_forks(self)
        described = self._request("GET", "model")
        known = {each.name: described["info"].get(each.name) for each in fields(ModelInfo)}
        self.info = replace(ModelInfo(**known), name=url, kind="service", origin=known["origin"] or known["name"])
        self.page_edge = described["page_edge"]
        self.probe = described["probe"]

    def forked(self) -> None:
        """On a connection that two processes share, each could read the other's reply."""
        self._client: httpx.Client | None = None

    def _call(self, call: str, argument: Any) -> Any:
        if call == "pages":
            # PNG is lossless, so that the vectors equal a local model's.
            return self._embed(
                "images", [base64.b64encode(to_png(Image.fromarray(each))).decode() for each in argument]
            )
        if call == "queries":
            batches = (argument[start : start + _QUERY_BATCH] for start in range(0, len(argument), _QUERY_BATCH))
            return [vectors for batch in batches for vectors in self._embed("queries", batch)]
        if call == "words":
            return self._request("POST", "model/words", json={"query": argument})

        # One route answers both "locate" and "extent". Version 0.1 sends no extent.
        layout = self._request("GET", "model/layout", params={"width": argument[0], "height": argument[1]})
        return (layout["grid"], layout["vectors"]) if call == "locate" else layout.get("extent", (1.0, 1.0))

    def _embed(self, kind: str, inputs: list[str]) -> list[Vectors]:
        reply = self._request("POST", "embeddings", json={kind: inputs})
        if reply["probe"] != self.probe["query"][-64:]:
            raise ModelError(f"The service at {self._url} restarted with another model. Open the index again.")
        return checked([unpack(each, "<f4") for each in reply["vectors"]], len(inputs), self._url)

    def _request(self, method: str, path: str, **request: Any) -> Any:
        client = self._client = self._client or httpx.Client(headers=self._headers, timeout=600)

        def send() -> httpx.Response:
            try:
                response = client.request(method, f"{self._url}/{path}", **request)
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
