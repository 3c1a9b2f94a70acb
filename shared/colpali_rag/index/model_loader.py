"""Load an index's model at first use, or borrow it from another process, and check it against the index."""

import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from colpali_rag.encoders.base import BaseEncoder
from colpali_rag.encoders.loading import as_recorded, load
from colpali_rag.encoders.narrowed import narrowed
from colpali_rag.encoders.options import LoadOptions
from colpali_rag.encoders.remote.lending import Borrowed, Lender, borrow
from colpali_rag.errors import InputError, ModelError, StoreError
from colpali_rag.index.drift import verify_model
from colpali_rag.index.identity import NamedModel, require_loadable, require_recorded
from colpali_rag.ipc.forks import watch_forks
from colpali_rag.ipc.rendezvous import HAS_UNIX_SOCKETS
from colpali_rag.reading.render import DEFAULT_IMAGE_SIZE
from colpali_rag.store.models import Settings


class ModelLoader:
    """The encoder of one handle. `settings` gives the index's settings as they are now."""

    def __init__(
        self, named: NamedModel, options: LoadOptions, settings: Callable[[], Settings], folder: Path | None
    ) -> None:
        self._named = named
        self._options = options
        self._settings = settings
        # A model is lent through the index's folder.
        self._folder = folder if HAS_UNIX_SOCKETS else None
        self._may_borrow = named.name is None and {options.device, options.dtype} <= {None, "auto"}
        # The encoder, once it has been checked against the index.
        self.verified: BaseEncoder | None = None
        self.forked()
        watch_forks(self)

    def forked(self) -> None:
        self._lock = threading.RLock()

    def encoder(self) -> BaseEncoder:
        settings = self._settings()
        with self._lock:
            if self.verified is None:
                self.verified = self._borrow(settings) or self._load_checked(settings)
            return self.verified

    def page_encoder(self) -> BaseEncoder:
        """The encoder, for pages that will be stored.

        An index that was never told its model may be searched with a guessed one. Pages from a wrong guess would
        spoil it for good, so those are refused.
        """
        if not self._named.name:
            require_recorded(self._settings())
        return self.encoder()

    def page_edge(self) -> int:
        """The size at which the model sees a page, as far as that can be told without loading it."""
        encoder = self.verified or self._named.encoder
        return encoder.page_edge if encoder else self._settings().resolution or DEFAULT_IMAGE_SIZE

    def verify(self, settings: Settings) -> None:
        """Load the model now, and refuse it unless it computes what these settings recorded."""
        encoder = self.verified or self._load(settings)
        verify_model(encoder, settings)
        self.verified = encoder

    @contextmanager
    def lending(self) -> Iterator[None]:
        if self._folder is None:
            yield
            return

        with self._lock:
            # A lender must not borrow, or two lenders could each wait for the other.
            self._may_borrow = False
            if isinstance(self.verified, Borrowed):
                self.verified.give_back()
        try:
            lender = Lender(self._folder, self.encoder)
        except OSError as error:
            raise StoreError(f"Cannot lend the model through {self._folder}: {error.strerror}.") from error
        with closing(lender):
            yield

    def _borrow(self, settings: Settings) -> BaseEncoder | None:
        """A model that another process lends, if it is what this handle would have to use."""
        lent = borrow(self._folder, self._load_like) if self._folder and self._may_borrow else None
        if lent is None or settings.resolution not in (None, lent.info.resolution):
            return None
        if settings.truncate_dim not in (None, lent.info.dim):
            return None
        if settings.model and not settings.probe and settings.model.name != lent.info.name:
            return None

        try:
            verify_model(lent, settings)
        except (ModelError, InputError):
            return None
        return lent

    def _load_like(self, lent: BaseEncoder) -> BaseEncoder:
        """Pages of the lent model may be on their way to an index that has not yet recorded it."""
        with self._lock:
            settings = self._settings()
            if not settings.probe:
                info = lent.info
                settings = replace(
                    settings, model=info, probe=lent.probe, resolution=info.resolution, truncate_dim=info.dim
                )
            return self._load_checked(settings)

    def _load_checked(self, settings: Settings) -> BaseEncoder:
        encoder = self._load(settings)
        verify_model(encoder, settings)
        return encoder

    def _load(self, settings: Settings) -> BaseEncoder:
        old = settings.model
        if self._named.encoder:
            return narrowed(as_recorded(self._named.encoder, old), settings.truncate_dim)
        if (settings.dim or old) and not self._named.name:
            require_loadable(settings)

        options = replace(
            self._options,
            resolution=settings.resolution or self._options.resolution,
            dim=settings.truncate_dim,
            revision=old.revision if old else None,
            base_revision=old.base_revision if old else None,
            # The vectors may come from `load_encoder()`.
            first_default=bool(settings.dim),
        )
        return load(self._named.name or (old.name if old else None), options, old)
