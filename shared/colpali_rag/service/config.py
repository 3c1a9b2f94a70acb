"""The service's settings."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from fastapi import HTTPException
from pydantic import JsonValue

from colpali_rag.types import Reranker, UserMetadata, Where


@dataclass(frozen=True)
class ServiceConfig:
    """Who may call the service, which server answers questions, and how much work it takes on.

    Args:
        api_key: The key that callers send as `Authorization: Bearer KEY`. It allows everything. Without it or
            `keys`, the service answers on localhost only.
        base_url: The OpenAI-compatible server behind `/ask`, such as `http://localhost:8000/v1`. Requests cannot
            name one. Give it with `llm`, or give neither.
        llm: The multimodal model's name on that server.
        llm_api_key: That server's key.
        max_upload_mb: The largest upload request, in MiB, all its files together. A larger one gets status 413.
        max_jobs: How many uploads may be waiting or running. One more gets status 429.
        max_requests: How many requests may be under way at once. One more gets status 429.
        upload_folder: Where uploads wait, so that they outlive a restart. Services may share one only if they
            serve the same index. By default it is inside an embedded index, and temporary for one on a server.
        watch: A folder to follow, as `PageIndex.watch` does.
        watch_root: Name that folder's sources relative to this one.
        watch_metadata: JSON values to store with each of its files, or a function from a source to them.
        watch_password: For its locked PDFs.
        extra_body: More fields for each request to the answer server, such as `{"temperature": 0}`. Callers cannot
            send any, since they must not choose what its key pays for.
        keys: More keys, each with its rights, as in `{"KEY": {"scope": {"tenant": "acme"}, "write": True}}`. A key
            reaches only the pages that pass its `scope`, and without `write` it may only read.
        reranker: What `load_reranker` returns, or any `Reranker`. It reorders the pages of each search and question,
            unless the request has `"rerank": false`. Requests cannot name one.
    """

    api_key: str | None = field(default=None, repr=False)
    base_url: str | None = None
    llm: str | None = None
    llm_api_key: str | None = field(default=None, repr=False)
    max_upload_mb: int = 256
    max_jobs: int = 16
    max_requests: int = 128
    upload_folder: str | os.PathLike[str] | None = None
    watch: str | os.PathLike[str] | None = None
    watch_root: str | os.PathLike[str] | None = None
    watch_metadata: UserMetadata = field(default=None, hash=False)
    watch_password: str | None = field(default=None, repr=False)
    extra_body: Mapping[str, JsonValue] | None = field(default=None, hash=False)
    keys: Mapping[str, Mapping[str, Where | bool | None]] | None = field(default=None, repr=False, hash=False)

    reranker: Reranker | str | None = field(default=None, hash=False)


def require_answer_server(config: ServiceConfig) -> None:
    if not config.base_url:
        raise HTTPException(409, "No answer server is set. Start the service with --base-url and --llm.")
