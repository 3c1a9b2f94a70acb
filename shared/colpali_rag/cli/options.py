"""Options that several commands share."""

import enum
import functools
import inspect
import json
import os
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Annotated, Any
from urllib.parse import urlsplit

import typer

from colpali_rag import PageIndex


def env(name: str, help: str, *flags: str, **more: Any) -> Any:
    """An option that a COLPALI_RAG_* variable can also set."""
    return typer.Option(*flags, envvar=f"COLPALI_RAG_{name}", help=help, **more)


class Mode(enum.StrEnum):
    visual = "visual"
    text = "text"
    hybrid = "hybrid"


class Compression(enum.StrEnum):
    none = "none"
    balanced = "balanced"
    compact = "compact"


Json = Annotated[bool, typer.Option("--json", help="Print JSON alone on stdout.")]
K = Annotated[int, typer.Option("-k", "--k", min=1, help="How many pages.")]
Where = Annotated[str | None, typer.Option(help='A filter in JSON, such as {"year": {"$gte": 2024}}.')]
SearchMode = Annotated[Mode, typer.Option(help="Match the page image, its text layer, or both.")]
Resolution = Annotated[int | None, env("RESOLUTION", "The longest edge that the model sees.", min=1)]
Device = Annotated[str | None, env("DEVICE", "cpu, mps, cuda or cuda:N.")]
Dtype = Annotated[str | None, env("DTYPE", "float32, bfloat16 or float16.")]
Trust = Annotated[bool, typer.Option("--trust-remote-code", help="Let the model's repository run code.")]
LlmKey = Annotated[str | None, env("LLM_API_KEY", "The answer server's key.")]
BASE_URL = env("BASE_URL", "An OpenAI-compatible server, such as http://localhost:8000/v1.")
LLM = env("LLM", "The multimodal model's name on that server.", "--llm", "--llm-model")


@dataclass
class IndexOptions:
    index: Annotated[str, env("INDEX", "A folder, or a Qdrant server's URL.")] = "colpali-index"
    collection: Annotated[str, env("COLLECTION", "The index's name there.")] = "pages"
    model: Annotated[str | None, env("MODEL", "A hub name, a folder, or a service's URL.")] = None
    resolution: Resolution = None
    device: Device = None
    dtype: Dtype = None
    max_gpu_memory: Annotated[str | None, env("MAX_GPU_MEMORY", "Such as 12GB.")] = None
    trust_remote_code: Trust = False
    qdrant_api_key: Annotated[str | None, env("QDRANT_API_KEY", "The Qdrant server's key.")] = None
    grpc_port: Annotated[int | None, env("GRPC_PORT", "Qdrant's gRPC port, if not 6334.", min=1)] = None

    def arguments(self) -> dict[str, Any]:
        renamed = {"index": "location", "qdrant_api_key": "api_key"}
        return {renamed.get(name, name): value for name, value in vars(self).items()}

    def open(self, create: bool = False, **more: Any) -> PageIndex:
        return PageIndex(**self.arguments(), create=create, **more)


def with_index(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command each field of `IndexOptions` as an option, gathered into its first parameter."""
    shared = [
        inspect.Parameter(each.name, inspect.Parameter.KEYWORD_ONLY, default=each.default, annotation=each.type)
        for each in fields(IndexOptions)
    ]

    @functools.wraps(command)
    def run(**values: Any) -> None:
        command(IndexOptions(**{each.name: values.pop(each.name) for each in shared}), **values)

    parameters = [*list(inspect.signature(command).parameters.values())[1:], *shared]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def json_object(text: str | None, flag: str) -> dict[str, Any] | None:
    try:
        value = None if text is None else json.loads(text)
    except ValueError:
        value = text
    if text is not None and not isinstance(value, dict):
        raise typer.BadParameter("Give a JSON object, such as '{\"year\": 2025}'.", param_hint=flag)
    return value


def llm_key(given: str | None, base_url: str | None) -> str | None:
    """OpenAI's own variable is used for OpenAI alone."""
    is_openai = urlsplit(base_url or "")[:2] == ("https", "api.openai.com")
    return given or (os.environ.get("OPENAI_API_KEY") if is_openai else None)
