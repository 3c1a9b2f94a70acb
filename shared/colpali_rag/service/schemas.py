"""Request and response bodies."""

import base64
import io
from typing import Any, Literal

from PIL import Image
from pydantic import BaseModel, ConfigDict, Field

from colpali_rag import Hit, InputError

_MAX_PIXELS = 25_000_000


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Retrieval(Body):
    where: dict[str, Any] | None = None
    mode: Literal["visual", "text", "hybrid"] = "visual"


class SearchRequest(Retrieval):
    query: str | None = None
    image: str | None = Field(default=None, description="A base64 PNG, JPEG or WebP, in place of `query`.")
    k: int = Field(default=4, ge=1, le=100)
    exact: bool = False
    max_per_document: int | None = Field(default=None, ge=1, le=100)


class AskRequest(Retrieval):
    question: str
    k: int = Field(default=3, ge=1, le=16)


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


class FoundPage(BaseModel):
    page_id: str
    source: str
    file_name: str
    page_number: int
    page_label: str
    score: float
    text: str
    has_image: bool
    metadata: dict[str, Any]

    @classmethod
    def of(cls, hit: Hit) -> "FoundPage":
        page = hit.page
        named = {key: value for key, value in page.all_metadata().items() if key not in page.metadata}
        return cls(**named, score=hit.score, text=page.text, has_image=page.has_image, metadata=page.metadata)


class SearchResponse(BaseModel):
    hits: list[FoundPage]
    pending: int = Field(default=0, description="Pages not yet embedded, which could match only by their text.")


def decode_image(data: str) -> Image.Image:
    try:
        image = Image.open(io.BytesIO(base64.b64decode(data, validate=True)), formats=["PNG", "JPEG", "WEBP"])
        if image.width * image.height > _MAX_PIXELS or max(image.size) > 100 * min(image.size):
            raise ValueError(f"it is {image.size}; the limits are {_MAX_PIXELS:,} pixels and an aspect of 100")
        image.load()
    except (ValueError, OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"An image must be a PNG, JPEG or WebP file in base64: {error}") from None
    return image
