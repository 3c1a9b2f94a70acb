"""Request and response bodies."""

from typing import Annotated, Any, Literal

from fastapi import Query
from pydantic import BaseModel, ConfigDict, Field

from colpali_rag import Hit, InputError, Page
from colpali_rag.answer.prompt import INSTRUCTIONS
from colpali_rag.service.config import ServiceConfig
from colpali_rag.types import Drawing, Reranker

BoxSides = tuple[float, float, float, float]  # Left, top, right and bottom, as shares of the page.
Shown = Annotated[int, Field(ge=1, le=16)] | Literal["all"]
Exact = Annotated[bool, Query(description="Take `source` as it is written, and never as the end of another.")]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Ranking(Body):
    where: dict[str, Any] | None = None
    mode: Literal["visual", "text", "hybrid"] = "visual"
    rerank: bool | None = Field(default=None, description="Use the service's reranker. By default, where it can be.")
    candidates: int | None = Field(default=None, ge=1, le=100, description="How many pages the reranker reads.")

    def reranker(self, config: ServiceConfig, is_text_search: bool) -> Reranker | str | None:
        if self.rerank and config.reranker is None:
            raise InputError("This service has no reranker. Start it with --reranker.")
        return config.reranker if self.rerank or (self.rerank is None and is_text_search) else None


class Retrieval(Ranking):
    min_score: float | None = Field(default=None, allow_inf_nan=False, description="In visual mode only.")
    neighbours: int = Field(default=0, ge=0, le=5, description="Pages to add before and after each hit.")
    contains: str | None = Field(default=None, max_length=2000, description="Only pages whose text has this phrase.")
    exact: bool = False
    max_per_document: int | None = Field(default=None, ge=1, le=100)


class SearchRequest(Retrieval):
    query: str | None = None
    image: str | None = Field(default=None, description="A base64 PNG, JPEG or WebP, in place of `query`.")
    like: str | None = Field(default=None, description="A page's id, to find other pages like it, in place of `query`.")
    k: int = Field(default=4, ge=1, le=100)


class Message(Body):
    role: Literal["system", "user", "assistant"]
    content: str


class AskRequest(Retrieval):
    question: str
    k: Shown = 3
    with_text: bool = False
    instructions: str | None = INSTRUCTIONS
    history: list[Message | tuple[str, str]] = Field(
        default=[], max_length=200, description="Messages, or pairs of a question and its answer."
    )
    json_schema: dict[str, Any] | None = Field(default=None, alias="schema", description="For the answer to follow.")


class ExtractRequest(Ranking):
    fields: dict[str, str] = Field(min_length=1, max_length=100, description="Each field's name and description.")
    k: Shown = 3
    with_text: bool = False
    resume: str | None = Field(default=None, description="An earlier job, whose replies are not paid for again.")


class RepairRequest(Body):
    password: str | None = Field(default=None, description="For locked PDFs that must be read again.")


class WordsRequest(Body):
    query: str


class EmbeddingsRequest(Body):
    queries: list[str] = Field(default=[], max_length=64)
    images: list[str] = Field(default=[], max_length=16, description="Base64 PNG, JPEG or WebP files.")


class Embeddings(BaseModel):
    vectors: list[str] = Field(description="Queries, then images. Each is `DIM:` and base64 of little-endian float32.")
    probe: str = Field(description="Changes when the model does.")


class ShownPage(BaseModel):
    page_id: str
    source: str
    file_name: str
    page_number: int
    page_label: str
    text: str
    text_source: Literal["file", "ocr"] | None
    has_image: bool
    has_original: bool
    metadata: dict[str, Any]

    @classmethod
    def of_page(cls, page: Page) -> "ShownPage":
        named = {key: value for key, value in page.all_metadata().items() if key not in page.metadata}
        return ShownPage(
            **named,
            text=page.text,
            text_source=page.text_source,
            has_image=page.has_image,
            has_original=isinstance(page.loader, Drawing),
            metadata=page.metadata,
        )


class FoundPage(ShownPage):
    score: float

    @classmethod
    def of(cls, hit: Hit) -> "FoundPage":
        return cls(**dict(ShownPage.of_page(hit.page)), score=hit.score)


class PlacedWord(BaseModel):
    text: str
    box: BoxSides


class SearchResponse(BaseModel):
    hits: list[FoundPage]
    pending: int = Field(default=0, description="Pages not yet embedded, which could match only by their text.")
    timings: dict[str, float] = Field(default={}, description="The seconds that each step took.")
