"""Pages as LlamaIndex nodes and message blocks."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

from llama_index.core.base.llms.types import ImageBlock, TextBlock
from llama_index.core.schema import ImageNode, MetadataMode, NodeWithScore
from pydantic import Field

from colpali_rag import Hit, ImagePart, Page, TextPart
from colpali_rag.adapters import FILE_KEY, JPEG, flat_metadata, image_base64, page_text, to_page

_LABEL_KEYS = ("file_name", "page_number")


class PageBlock(ImageBlock):
    def __repr_args__(self) -> Any:
        return [("image_mimetype", self.image_mimetype)]  # Messages are logged and traced by their repr.


class PageNode(ImageNode):
    """An `ImageNode` that keeps its base64 out of reprs, and falls back to text when it has no image."""

    image: str | None = Field(default=None, repr=False)

    @property
    def hash(self) -> str:
        # Fusion dedupes on this, and two pages may look the same.
        # With the file's digest, an ingestion pipeline sends every page of a changed file, and not only some.
        file = self.metadata.get(FILE_KEY, "")
        return hashlib.sha256(f"{self.node_id}{self.text}{self.image}{file}".encode()).hexdigest()

    def get_content_blocks(self, metadata_mode: MetadataMode = MetadataMode.NONE) -> list[Any]:
        body = _image_block(self.image) if self.image else TextBlock(text=self.text)
        return [*self.get_metadata_content_blocks(metadata_mode), body]

    def _repr_html_(self) -> str:
        return to_page(self)._repr_html_()


def to_node(page: Page, score: float | None = None, extra: Mapping[str, Any] | None = None) -> PageNode:
    metadata = flat_metadata(page, score, extra)
    return PageNode(
        id_=page.id,
        text=page_text(page),
        image=image_base64(page),
        image_mimetype=JPEG if page.has_image else None,
        extra_info=metadata,
        excluded_llm_metadata_keys=[key for key in metadata if key not in _LABEL_KEYS],
        excluded_embed_metadata_keys=list(metadata),
    )


def to_scored(hit: Hit, extra: Mapping[str, Any] | None = None) -> NodeWithScore:
    return NodeWithScore(node=to_node(hit.page, hit.score, extra), score=hit.score)


def to_blocks(parts: Iterable[TextPart | ImagePart]) -> list[Any]:
    return [TextBlock(text=part.text) if isinstance(part, TextPart) else _image_block(part.base64) for part in parts]


def _image_block(data: str) -> PageBlock:
    return PageBlock(image=data.encode(), image_mimetype=JPEG)
