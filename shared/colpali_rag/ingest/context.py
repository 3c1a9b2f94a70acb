"""The parts of an open index that writing to it needs."""

from dataclasses import dataclass
from typing import Protocol

from colpali_rag.encoders.base import BaseEncoder
from colpali_rag.ingest.page_renderer import PageRenderer
from colpali_rag.quantization.pooling import COMPRESSIONS, Compression
from colpali_rag.quantization.training import Codebooks
from colpali_rag.store.models import Settings
from colpali_rag.store.store import Store


class KeptSettings(Protocol):
    """The index's settings, as `index.settings` keeps them."""

    def current(self) -> Settings: ...
    def for_writing(self, are_vectors_given: bool = False) -> Settings: ...
    def record(self, dim: int | None, assumed: Settings) -> None: ...
    def restore(self, theirs: Settings) -> None: ...


class PageModel(Protocol):
    """The index's model, as `index.model_loader` loads it."""

    def page_encoder(self) -> BaseEncoder: ...
    def page_edge(self) -> int: ...


@dataclass(frozen=True)
class IndexContext:
    """One handle's store, settings, model, codebooks and renderer."""

    store: Store
    settings: KeptSettings
    model: PageModel
    codebooks: Codebooks
    page_renderer: PageRenderer

    def compression(self) -> Compression:
        return COMPRESSIONS[self.settings.current().compression]
