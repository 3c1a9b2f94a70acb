"""What an index says about its documents, its model and its runs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from colpali_rag.errors import ReadError
from colpali_rag.util.metadata import Metadata

UserMetadata = Mapping[str, Any] | Callable[[str], Mapping[str, Any] | None] | None


@dataclass(frozen=True)
class Document:
    """An indexed document.

    Args:
        source: Its name in the index.
        pages: How many of its pages are indexed.
        metadata: What was stored with it.
        version: Changes whenever its content or metadata does.
    """

    source: str
    pages: int
    metadata: Metadata = field(hash=False)
    version: str


@dataclass(frozen=True)
class ModelInfo:
    """What an index remembers about its model. The field names are part of the stored format.

    Args:
        name: A hub name, an absolute path, a URL, or the name of a user's encoder.
        kind: "checkpoint", "service" or "object".
        origin: The hub name that a downloaded folder came from.
        family: The architecture, such as "ColQwen2".
        revision: The hub's commit.
        base: The model that an adapter was trained on.
        base_revision: That model's commit.
        resolution: The longest edge that the model sees, in pixels.
        prompts: The text that is put around pages and queries.
        device: Where it ran.
        dtype: The precision that it ran in.
        dim: How many numbers of each vector are kept, if `dim` was given.
        attention: "bidirectional", where a causal backbone is made so.
        positions: "grid", where patches are given the places that the model's own code leaves out.
    """

    name: str
    kind: str = "checkpoint"
    origin: str | None = None
    family: str | None = None
    revision: str | None = None
    base: str | None = None
    base_revision: str | None = None
    resolution: int | None = None
    prompts: dict[str, str] = field(default_factory=dict)
    device: str | None = None
    dtype: str | None = None
    dim: int | None = None
    attention: str | None = None
    positions: str | None = None


@dataclass(frozen=True)
class Entry:
    """A line of a `Report`.

    Args:
        source: The document or file.
        reason: What happened to it, where that needs saying.
        pages: How many pages it has.
    """

    source: str
    reason: str | None = None
    pages: int = 0


@dataclass
class Report:
    """What a run did. A source is in one of the first five lists, and may have `warnings` too.

    Args:
        added: Documents that were written, new or changed.
        unchanged: Documents that needed nothing.
        removed: Documents that left the index.
        skipped: Files that are not documents, such as hidden ones.
        failed: Files that could not be indexed, each with its reason.
        warnings: Things worth knowing, such as a page that was left out.
    """

    added: list[Entry] = field(default_factory=list)
    unchanged: list[Entry] = field(default_factory=list)
    removed: list[Entry] = field(default_factory=list)
    skipped: list[Entry] = field(default_factory=list)
    failed: list[Entry] = field(default_factory=list)
    warnings: list[Entry] = field(default_factory=list)

    def raise_for_failures(self) -> None:
        """Turn failures into an error.

        Raises:
            ReadError: `failed` is not empty. The message lists each entry.
        """
        if self.failed:
            lines = "".join(f"\n  {entry.source}: {entry.reason}" for entry in self.failed)
            raise ReadError(f"{len(self.failed)} of the files could not be indexed:{lines}")

    def __str__(self) -> str:
        counts = [f"{len(entries)} {name}" for name, entries in vars(self).items() if entries]
        return ", ".join(counts) or "nothing found"


@dataclass(frozen=True)
class Progress:
    """How far a run has come.

    Args:
        source: The document in hand.
        files_done: Files that have ended, well or badly.
        files_total: Files in the run. It is 0 in `wait`, which counts pages.
        pages_done: Pages written in this run.
        fraction: The share of the run that is done: by bytes, or in `wait` by pages.
    """

    source: str
    files_done: int
    files_total: int
    pages_done: int
    fraction: float


OnProgress = Callable[[Progress], object]
