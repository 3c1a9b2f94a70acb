"""The service's settings."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class ServiceConfig:
    api_key: str | None = field(default=None, repr=False)
    base_url: str | None = None  # The answer server. Requests cannot name one.
    llm: str | None = None
    llm_api_key: str | None = field(default=None, repr=False)
    max_upload_mb: int = 256
    max_jobs: int = 16  # Uploads waiting or running.
    max_requests: int = 128  # Under way at once.
