"""What the store keeps, in the product's own words. The fields of settings and records are stored format."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal, NamedTuple, Self

from colpali_rag.errors import InputError
from colpali_rag.store.format import FORMAT_VERSION, check_format
from colpali_rag.types import Document, ModelInfo, Page, Transcript
from colpali_rag.util.metadata import Metadata
from colpali_rag.util.vectors import Sparse, Vectors

# The fields that are stored under another key than their name.
_STORED_KEYS = {"truncate_dim": "cut", "margin_factor": "caution", "quantization_error": "blur"}


@dataclass(frozen=True)
class Settings:
    """What an index records with its first pages. Until one is embedded, the model's part may change."""

    compression: str
    image_size: int | None
    resolution: int | None = None
    # This is None until a page has vectors.
    dim: int | None = None
    # Wider vectors are cut to this, which is then `dim` too.
    truncate_dim: int | None = None
    model: ModelInfo | None = None
    # The probe is what the model gave for fixed inputs.
    probe: dict[str, str] | None = None
    originals: bool = False
    format: int = FORMAT_VERSION

    @classmethod
    def from_json(cls, data: dict[str, Any], where: str) -> Self:
        check_format(data["format"], where)
        model = ModelInfo(**data["model"]) if data["model"] else None
        return cls(**{**_from_stored_keys(data), "model": model})

    def to_json(self) -> dict[str, Any]:
        return _to_stored_keys(asdict(self))

    def check_dim(self, dim: int, subject: str) -> None:
        if (self.dim or self.truncate_dim) not in (None, dim):
            raise InputError(
                f"{subject} {dim} dimensions, but the index has {self.dim or self.truncate_dim}. Use its model."
            )


@dataclass(frozen=True)
class DocumentRecord:
    """A document's commit record. Only pages of `version` are visible, so writing this is what commits a document."""

    source: str
    version: str | None = None
    # These versions are being written, or await removal.
    hidden: list[str] = field(default_factory=list)
    state: Literal["writing", "relabelling", "cleaning", "settled"] = "settled"
    content: str | None = None
    pages: int = 0
    metadata: Metadata = field(default_factory=dict)
    stamp: str | None = None
    # A file's source is relative to this. It is "" for an absolute source, and None for what is not a file.
    root: str | None = None
    # For a document given as pages, this is the digest of the file that they were read from.
    file: str | None = None
    # New metadata is written in place, under the old `version`. This is then the version that the document would have
    # if it were added afresh.
    revision: str | None = None
    # While it is relabelled, these keys of `metadata` are being set on its pages. With None, all of it replaces theirs.
    changed_keys: list[str] | None = None
    relabelled_at: float = 0
    # This is the id of the index that `reindex` copied it from.
    copied_from: str | None = None

    @property
    def shown_version(self) -> str | None:
        """The version that callers see, which changes whenever the content or the metadata does."""
        return self.version and (self.revision or self.version)

    @property
    def versions(self) -> list[str]:
        """All that may have pages in the store."""
        shown = [self.version] if self.version else []
        return sorted({*self.hidden, *shown})

    def to_document(self) -> Document:
        return Document(self.source, self.pages, self.metadata, self.shown_version or "")


class OriginalRef(NamedTuple):
    """A reference to the original that a page is drawn from, with the longest edge of that drawing."""

    # The content owns the original.
    content: str
    kind: str
    edge: int


@dataclass(frozen=True)
class StoredPage:
    """A whole page, as it is written and as it is loaded."""

    number: int
    # They are empty while the page is pending.
    vectors: Vectors
    label: str = ""
    text: str = ""
    jpeg: bytes | None = None
    # The size is that of the image which the model was given.
    size: tuple[int, int] | None = None
    metadata: Metadata = field(default_factory=dict)
    # For a page given as an image, this is a digest of that.
    pixels: str | None = None
    # Codes are derived from `vectors`, and so are not loaded.
    codes: Sparse | None = None
    # The generation is that of the codebook which gave `codes`.
    generation: int = 0
    drawn: OriginalRef | None = None
    # A draft is what the model is to see of a pending page that has no original.
    draft: bytes | None = None
    # This is None until OCR has read the page. `text` stays the file's own.
    ocr: Transcript | None = None

    @property
    def is_pending(self) -> bool:
        return not len(self.vectors)


@dataclass(frozen=True)
class RetrievedPage:
    """A page that was looked up or searched for. Its vectors and image stay in the store."""

    key: str
    version: str
    page: Page
    size: tuple[int, int] | None
    pixels: str | None
    score: float = 0.0
    is_pending: bool = False
    revision: str | None = None
    # The file's own text, which for a scan is not the page's.
    own_text: str = ""


class PageKey(NamedTuple):
    """A page's id with the few fields that say whose it is."""

    key: str
    version: str
    number: int
    source: str
    content: str
    is_pending: bool
    revision: str | None


@dataclass(frozen=True)
class CodebookRecord:
    """Where one codebook's parts are stored."""

    generation: int
    size: int
    parts: list[str]


@dataclass(frozen=True)
class CodebookState:
    """Which codebooks are in use, and how well the first stage did when it was last measured."""

    # The newest is first.
    live: list[CodebookRecord] = field(default_factory=list)
    trained_on: int = 0
    measured_on: int = 0
    # The recall of the default search: the share of the exact top 5 that it returned.
    agreement: float | None = None
    # How much wider than usual a search had to look to reach that.
    margin_factor: float = 1
    # That of the test queries, when the newest codebook was fresh.
    quantization_error: float | None = None
    # The mean of the pages that the test queries were made from.
    vectors_a_page: float | None = None

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        return cls(**{**_from_stored_keys(data), "live": [CodebookRecord(**entry) for entry in data["live"]]})

    def to_json(self) -> dict[str, Any]:
        return _to_stored_keys(asdict(self))


def _to_stored_keys(fields: dict[str, Any]) -> dict[str, Any]:
    return {_STORED_KEYS.get(name, name): value for name, value in fields.items()}


def _from_stored_keys(data: dict[str, Any]) -> dict[str, Any]:
    names = {key: name for name, key in _STORED_KEYS.items()}
    return {names.get(key, key): value for key, value in data.items()}
