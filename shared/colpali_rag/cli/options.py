"""Options that several commands share."""

import enum
import functools
import inspect
import logging
import os
from collections.abc import Callable
from dataclasses import dataclass, fields
from types import EllipsisType
from typing import Annotated, Any, Literal, TypedDict, Unpack

import typer

from colpali_rag import InputError, Limits, PageIndex, Reranker, load_reranker
from colpali_rag.util import strings
from colpali_rag.util.urls import is_url, split_url

logger = logging.getLogger(__name__)

_LIMITS = Limits()


def env(name: str, help: str, *flags: str, min: int | None = None, max: int | None = None) -> Any:
    """An option that a COLPALI_RAG_* variable can also set."""
    return typer.Option(*flags, envvar=f"COLPALI_RAG_{name}", help=help, min=min, max=max)


class Mode(enum.StrEnum):
    visual = "visual"
    text = "text"
    hybrid = "hybrid"


class Compression(enum.StrEnum):
    auto = "auto"
    none = "none"
    balanced = "balanced"
    compact = "compact"
    tiny = "tiny"


Json = Annotated[bool, typer.Option("--json", help="Print JSON alone on stdout.")]
K = Annotated[int, typer.Option("-k", "--k", min=1, help="How many pages.")]
KOrAll = Annotated[str, typer.Option("-k", "--k", metavar="N|all", help="How many pages to show the model.")]
WithText = Annotated[bool, typer.Option("--with-text", help="Send each page's text beside its image.")]
MaxImages = Annotated[int, typer.Option(min=0, help="Later pages are sent as text.")]
MaxImageSize = Annotated[int, typer.Option(min=1, help="The longest edge of each image.")]
MaxTokens = Annotated[int | None, typer.Option(min=1, help="The longest answer, in tokens.")]
Timeout = Annotated[float, typer.Option(min=0.001, help="The longest silence, in seconds.")]
Instructions = Annotated[str | None, typer.Option(help="Opens the prompt, in place of the usual words.")]
Exact = Annotated[bool, typer.Option("--exact", help="Take the source as it is written, not as the end of another.")]
Where = Annotated[str | None, typer.Option(help='A filter in JSON, such as {"year": {"$gte": 2024}}.')]
SearchMode = Annotated[Mode, typer.Option(help="Match the page image, its text layer, or both.")]
Resolution = Annotated[int | None, env("RESOLUTION", "The longest edge that the model sees.", min=1)]
Device = Annotated[str | None, env("DEVICE", "cpu, mps, cuda or cuda:N.")]
Dtype = Annotated[str | None, env("DTYPE", "float32, bfloat16 or float16.")]
Trust = Annotated[bool, typer.Option("--trust-remote-code", help="Let the model's repository run code.")]
Password = Annotated[str | None, env("PASSWORD", "For locked PDFs.")]
LlmKey = Annotated[str | None, env("LLM_API_KEY", "The answer server's key.")]
Metadata = Annotated[str | None, typer.Option(help="A JSON object to store with each file.")]
Root = Annotated[str | None, typer.Option(help="Name sources relative to this folder.")]
Shards = Annotated[int | None, typer.Option(min=1, help="How many shards a new collection on a server has.")]
Replicas = Annotated[int | None, typer.Option(min=1, help="How many copies a new collection on a server has.")]
Originals = Annotated[
    bool | None,
    typer.Option("--originals/--no-originals", help="Keep each file and draw pages from it, or store page images."),
]
Ocr = Annotated[bool, env("OCR", "Read the pages that have no text of their own.", "--ocr")]
Candidates = Annotated[int | None, typer.Option(min=1, help="How many pages the reranker reads; 20 by default.")]
ExtraBody = Annotated[
    str | None, typer.Option(help="A JSON object with more fields for each request to the answer server.")
]
BASE_URL = env("BASE_URL", "An OpenAI-compatible server, such as http://localhost:8000/v1.")
LLM = env("LLM", "The multimodal model's name on that server.", "--llm", "--llm-model")


class Opening(TypedDict):
    """The keywords of `PageIndex` that every command takes."""

    collection: str
    model: str | None
    resolution: int | None
    dim: int | None
    device: str | None
    dtype: str | None
    max_gpu_memory: str | None
    trust_remote_code: bool
    api_key: str | None
    grpc_port: int | None


class Writing(TypedDict, total=False):
    """The keywords of `PageIndex` that only the commands that add pages take."""

    compression: Literal["auto", "none", "balanced", "compact", "tiny"] | None
    image_size: int | EllipsisType | None
    originals: bool | None
    ocr: bool
    limits: Limits
    shards: int | None
    replicas: int | None
    quantize: bool


@dataclass
class IndexOptions:
    index: Annotated[str, env("INDEX", "A folder, or a Qdrant server's URL.")] = "colpali-index"
    collection: Annotated[str, env("COLLECTION", "The index's name there.")] = "pages"
    model: Annotated[str | None, env("MODEL", "A hub name, a folder, or a service's URL.")] = None
    resolution: Resolution = None
    dim: Annotated[int | None, env("DIM", "Keep this many numbers of each vector.", min=1)] = None
    device: Device = None
    dtype: Dtype = None
    max_gpu_memory: Annotated[str | None, env("MAX_GPU_MEMORY", "Such as 12GB.")] = None
    trust_remote_code: Trust = False
    qdrant_api_key: Annotated[str | None, env("QDRANT_API_KEY", "The Qdrant server's key, or Milvus's token.")] = None
    grpc_port: Annotated[int | None, env("GRPC_PORT", "Qdrant's gRPC port, if not 6334.", min=1)] = None

    def keywords(self) -> Opening:
        return Opening(
            collection=self.collection,
            model=self.model,
            resolution=self.resolution,
            dim=self.dim,
            device=self.device,
            dtype=self.dtype,
            max_gpu_memory=self.max_gpu_memory,
            trust_remote_code=self.trust_remote_code,
            api_key=self.qdrant_api_key,
            grpc_port=self.grpc_port,
        )

    def open(self, create: bool = False, **writing: Unpack[Writing]) -> PageIndex:
        return PageIndex(self.index, create=create, **self.keywords(), **writing)


@dataclass
class WritingOptions:
    compression: Annotated[Compression | None, typer.Option(help="How small a new index keeps its vectors.")] = None
    image_size: Annotated[
        int | None, typer.Option(min=0, help="The longest edge of page images; 0 stores no images or originals.")
    ] = None
    originals: Originals = None
    ocr: Ocr = False
    max_bytes: Annotated[int, typer.Option(min=1, help="Refuse a file of more bytes.")] = _LIMITS.max_bytes
    max_pages: Annotated[int, typer.Option(min=1, help="Refuse a file of more pages.")] = _LIMITS.max_pages
    max_pixels: Annotated[int, typer.Option(min=1, help="Refuse an image of more pixels.")] = _LIMITS.max_pixels
    max_seconds: Annotated[float, typer.Option(min=0.001, help="The longest that reading one page may take.")] = (
        _LIMITS.max_seconds
    )
    shards: Shards = None
    replicas: Replicas = None
    quantize: Annotated[bool, typer.Option("--quantize", help="Keep an int8 copy in the server's memory.")] = False

    def keywords(self) -> Writing:
        writing = Writing(
            compression=self.compression.value if self.compression else None,
            originals=self.originals,
            ocr=self.ocr,
            limits=Limits(self.max_bytes, self.max_pages, self.max_pixels, self.max_seconds),
            shards=self.shards,
            replicas=self.replicas,
            quantize=self.quantize,
        )
        if self.image_size is not None:
            writing["image_size"] = self.image_size or None
        return writing


@dataclass
class RerankingOptions:
    reranker: Annotated[str | None, env("RERANKER", "A cross-encoder's name or folder, or a /rerank URL.")] = None
    reranker_model: Annotated[str | None, env("RERANKER_MODEL", "The model's name on the rerank server.")] = None
    reranker_api_key: Annotated[str | None, env("RERANKER_API_KEY", "The rerank server's key.")] = None
    rerank_images: Annotated[
        bool | None, typer.Option("--rerank-images/--rerank-text", help="What the reranker is shown of a page.")
    ] = None

    def load(self, options: IndexOptions) -> Reranker | None:
        if not self.reranker:
            if self.rerank_images is not None or self.reranker_model:
                raise typer.BadParameter("The reranker's options need --reranker.")
            return None
        if is_url(self.reranker):
            return load_reranker(
                self.reranker, images=self.rerank_images, model=self.reranker_model, api_key=self.reranker_api_key
            )
        return load_reranker(
            self.reranker,
            images=self.rerank_images,
            model=self.reranker_model,
            device=options.device,
            trust_remote_code=options.trust_remote_code,
        )


def with_writing(command: Callable[..., None]) -> Callable[..., None]:
    """Below `with_index`: give a command each field of `WritingOptions`, gathered into its parameter `writing`."""
    return _with_group(command, "writing", WritingOptions, lambda group, _: group.keywords())


def with_reranker(command: Callable[..., None]) -> Callable[..., None]:
    """Below `with_index`: give a command each field of `RerankingOptions`, and the result as `loaded_reranker`."""
    return _with_group(command, "loaded_reranker", RerankingOptions, RerankingOptions.load)


def _with_group(
    command: Callable[..., None], name: str, group: type, result: Callable[[Any, IndexOptions], object]
) -> Callable[..., None]:
    shared = _parameters(group)

    @functools.wraps(command)
    def run(options: IndexOptions, **values: Any) -> None:
        given = group(**{each.name: values.pop(each.name) for each in shared})
        command(options, **{name: result(given, options)}, **values)

    own = [each for each in inspect.signature(command).parameters.values() if each.name != name]
    run.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
    return run


def _parameters(options: type) -> list[inspect.Parameter]:
    return [
        inspect.Parameter(each.name, inspect.Parameter.KEYWORD_ONLY, default=each.default, annotation=each.type)
        for each in fields(options)
    ]


def with_index(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command each field of `IndexOptions` as an option, gathered into its first parameter."""
    shared = _parameters(IndexOptions)

    @functools.wraps(command)
    def run(**values: Any) -> None:
        options = IndexOptions(**{each.name: values.pop(each.name) for each in shared})
        if not is_url(options.index):
            warn_unused(
                values["context"],
                "qdrant_api_key",
                "grpc_port",
                without="a Qdrant server",
            )
        if "context" not in own:
            del values["context"]
        command(options, **values)

    own = inspect.signature(command).parameters
    parameters = [*list(own.values())[1:], *shared]
    if "context" not in own:
        parameters.append(inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context))
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def warn_unused(context: typer.Context, *names: str, without: str) -> None:
    """Not an error, since scripts that pass these work. Variables are exempt: they are set for every command."""
    for name in names:
        source = context.get_parameter_source(name)
        if source and source.name == "COMMANDLINE":
            logger.warning("--%s has no effect without %s.", name.replace("_", "-"), without)


def json_object(text: str | None, flag: str) -> dict[str, Any] | None:
    try:
        return None if text is None else strings.json_object(text, "It")
    except InputError as error:
        raise typer.BadParameter(str(error), param_hint=flag) from None


def count_or_all(text: str) -> int | Literal["all"]:
    if text == "all":
        return "all"
    if not text.strip().lstrip("+").isdecimal() or int(text) < 1:
        raise typer.BadParameter(f'{text!r} is neither a whole number of 1 or more, nor "all".', param_hint="--k")
    return int(text)


def llm_key(given: str | None, base_url: str | None) -> str | None:
    """OpenAI's own variable is used for OpenAI alone."""
    url = split_url(base_url or "")
    if not given and (url.scheme, url.netloc) == ("https", "api.openai.com"):
        return os.environ.get("OPENAI_API_KEY")
    return given or None
