"""A reranker behind a `/rerank` route, as vLLM serves it."""

import base64
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import httpx

from colpali_rag.errors import InputError, ModelError
from colpali_rag.text.cleanup import lacks_text
from colpali_rag.types import Page
from colpali_rag.util.http import check_access, client_for, without_base64
from colpali_rag.util.images import JPEG
from colpali_rag.util.retries import RETRY_STATUSES, TransientError, retrying
from colpali_rag.util.urls import is_http_url, split_url, without_secrets

_TIMEOUT = httpx.Timeout(120, connect=10)
_RETRIES = 3


@dataclass(frozen=True)
class ServerReranker:
    """A client of one rerank server. It sends that server its own key, and nothing from the environment."""

    url: str = field(repr=False)
    model: str | None
    api_key: str | None = field(repr=False)
    images: bool

    def __post_init__(self) -> None:
        if not is_http_url(self.url):
            raise InputError("A rerank server's URL is like http://localhost:8001.")
        check_access(self.url, self.api_key)

    @property
    def name(self) -> str:
        return without_secrets(self.url).partition("?")[0]

    def score(self, query: str, pages: Sequence[Page]) -> list[float]:
        pictured = [at for at, page in enumerate(pages) if self.images and page.has_image]
        read = [at for at, page in enumerate(pages) if at not in pictured and not lacks_text(page.text)]
        scores = [math.nan] * len(pages)
        with client_for(self.url, self.api_key, _TIMEOUT, ModelError) as client:
            # Versions of vLLM differ in whether several images are several documents, so each goes alone.
            for at in pictured:
                url = f"data:{JPEG};base64,{base64.b64encode(pages[at].jpeg()).decode()}"
                image = {"content": [{"type": "image_url", "image_url": {"url": url}}]}
                (scores[at],) = self._scores(client, {"query": query, "documents": image}, 1)
            if read:
                # Without the last field, vLLM refuses a page that is longer than its model reads.
                body = {"query": query, "documents": [pages[at].text for at in read], "truncate_prompt_tokens": -1}
                for at, score in zip(read, self._scores(client, body, len(read)), strict=True):
                    scores[at] = score
        return scores

    def _scores(self, client: httpx.Client, body: dict[str, Any], count: int) -> list[float]:
        named = {"model": self.model} if self.model else {}
        try:
            response = retrying(_RETRIES)(self._post, client, {**named, **body})
        except (TransientError, httpx.InvalidURL) as error:
            raise ModelError(f"The reranker at {self.name} gave no answer ({error}). Is it running?") from error

        text = without_base64(response.text)
        if not response.is_success:
            hints = {401: " Check its API key.", 404: " Check the URL, and the model's name."}
            status = response.status_code
            raise ModelError(f"The reranker at {self.name} answered HTTP {status}: {text}{hints.get(status, '')}")
        try:
            by_index = {result["index"]: float(result["relevance_score"]) for result in response.json()["results"]}
            return [by_index[at] for at in range(count)]
        except (ValueError, KeyError, TypeError):
            raise ModelError(f"{self.name} did not give a score for each page. Is it a rerank server? {text}") from None

    def _post(self, client: httpx.Client, body: dict[str, Any]) -> httpx.Response:
        parts = split_url(self.url)
        route = parts._replace(path=f"{parts.path.rstrip('/').removesuffix('/rerank')}/rerank", fragment="")
        try:
            response = client.post(route.geturl(), content=json.dumps(body))
        except httpx.RequestError as error:
            raise TransientError(str(error)) from error
        if response.status_code in RETRY_STATUSES:
            problem = f"HTTP {response.status_code}: {without_base64(response.text)}"
            raise TransientError(problem, response.headers.get("retry-after"))
        return response
