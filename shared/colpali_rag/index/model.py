"""Tie an index to its model and settings, and refuse whatever would mix two of them."""

import os
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from types import EllipsisType

from colpali_rag.encoders.base import BaseEncoder, Encoder, ForeignEncoder
from colpali_rag.encoders.checkpoint import canonical_name
from colpali_rag.encoders.loading import as_recorded, load
from colpali_rag.encoders.narrowed import narrowed
from colpali_rag.encoders.options import FIRST_DEFAULTS_DIM, LoadOptions
from colpali_rag.encoders.remote.lending import Borrowed, Lender, borrow
from colpali_rag.errors import InputError, ModelError, StoreError, require_positive
from colpali_rag.index.drift import check_archive, verify_model
from colpali_rag.ipc.forks import watch_forks
from colpali_rag.ipc.rendezvous import HAS_UNIX_SOCKETS
from colpali_rag.quantization.pooling import COMPRESSIONS
from colpali_rag.reading.render import DEFAULT_IMAGE_SIZE
from colpali_rag.store.format import FORMAT_VERSION
from colpali_rag.store.models import Settings
from colpali_rag.store.store import Store
from colpali_rag.types import ModelInfo
from colpali_rag.util.urls import is_url
from colpali_rag.util.vectors import unpack

Model = str | os.PathLike[str] | Encoder | None

_DEFAULTS = Settings(compression="none", image_size=DEFAULT_IMAGE_SIZE, originals=True)
_ATTEMPTS = 5
_FIXED_BY_ANY_PAGE = ("image_size", "compression", "originals")
_NEVER_TOLD = "a model that it was never told"


@dataclass(frozen=True)
class Choices:
    """The settings that the caller named. The rest are the index's own, or the defaults."""

    image_size: int | EllipsisType | None
    resolution: int | None
    compression: str | None
    dim: int | None
    originals: bool | None

    def __post_init__(self) -> None:
        if self.image_size not in (..., None):
            require_positive("image_size", self.image_size)
        if self.resolution is not None:
            require_positive("resolution", self.resolution)
        if self.dim is not None:
            require_positive("dim", self.dim)
        if self.originals not in (None, True, False):
            raise InputError(f"originals must be True or False, not {self.originals!r}.")
        if self.originals and self.image_size is None:
            raise InputError("image_size=None stores nothing to show, so it keeps no originals. Omit one of the two.")
        if self.compression is not None and self.compression not in COMPRESSIONS:
            raise InputError(f"compression must be one of {', '.join(COMPRESSIONS)}, not {self.compression!r}.")

    def over(self, settings: Settings) -> Settings:
        image_size = settings.image_size if isinstance(self.image_size, EllipsisType) else self.image_size
        return replace(
            settings,
            image_size=image_size,
            originals=settings.originals and bool(image_size) if self.originals is None else self.originals,
            resolution=self.resolution or settings.resolution,
            compression=self.compression or settings.compression,
            truncate_dim=settings.truncate_dim if settings.dim else self.dim or settings.truncate_dim,
        )


class IndexModel:
    """Settings are recorded with the first pages. Those of the model may change until a page has vectors."""

    def __init__(self, store: Store, model: Model, choices: Choices, options: LoadOptions) -> None:
        self._store = store
        self._choices = choices
        self._options = options
        self._lock = threading.RLock()
        self._may_borrow = model is None and {options.device, options.dtype} <= {None, "auto"}
        self._given: BaseEncoder | None = None
        self._verified: BaseEncoder | None = None
        self._recorded: Settings | None = None
        self._name: str | None = None
        if isinstance(model, str | os.PathLike):
            self._name = canonical_name(model)
        elif isinstance(model, BaseEncoder):
            if choices.resolution not in (None, model.info.resolution):
                raise InputError(
                    f"resolution={choices.resolution}, but the encoder was loaded at {model.info.resolution}. "
                    "Give it to load_encoder only."
                )
            self._choices = replace(choices, resolution=model.info.resolution, dim=choices.dim or model.info.dim)
            self._given = model
        elif isinstance(model, Encoder):
            self._given = ForeignEncoder(model)
        elif model is not None:
            raise InputError("model is a hub name, a folder, a URL, or has encode_pages and encode_queries.")
        if self._given:
            self._name = self._given.info.name
        self.recorded()
        watch_forks(self)

    def forked(self) -> None:
        self._lock = threading.RLock()

    def recorded(self) -> Settings | None:
        """Another writer may record settings at any time, so this looks until they are final."""
        if self._recorded is None or not self._recorded.dim:
            found = self._store.read_settings()
            if found:
                checked = self._checked(found)
                if checked != found:
                    self._store.swap_settings(found, checked)
                self._recorded = checked
        return self._recorded

    def settings(self) -> Settings:
        """What is recorded, or else what would be."""
        settings = self.recorded() or _DEFAULTS
        if settings.dim:
            return settings
        if self._name and settings.model and self._name != settings.model.name:
            settings = replace(settings, model=None, resolution=None, truncate_dim=None)
        return self._choices.over(settings)

    @property
    def given(self) -> Model:
        """The model as the caller named it."""
        return self._given or self._name

    def name(self) -> str | None:
        model = self.settings().model
        return model.name if model else self._name

    def encoder(self) -> BaseEncoder:
        """The model, loaded at first use and checked against the index."""
        settings = self.settings()
        with self._lock:
            if self._verified is None:
                self._verified = self._borrow(settings) or self._load_checked(settings)
            return self._verified

    @contextmanager
    def lending(self) -> Iterator[None]:
        folder = self._store.folder
        if folder is None or not HAS_UNIX_SOCKETS:
            yield
            return
        with self._lock:
            self._may_borrow = False  # Or two lenders could each wait for the other.
            if isinstance(self._verified, Borrowed):
                self._verified.give_back()
        try:
            lender = Lender(folder, self.encoder)
        except OSError as error:
            raise StoreError(f"Cannot lend the model through {folder}: {error.strerror}.") from error
        with closing(lender):
            yield

    def page_encoder(self) -> BaseEncoder:
        """The model, for pages that will be stored. A guess will do for a search, but not for that."""
        settings = self.settings()
        if settings.dim and not settings.model and not self._name:
            raise _unnamed(_NEVER_TOLD)
        return self.encoder()

    def page_edge(self) -> int:
        """The size at which the model sees a page, as far as that can be told without loading it."""
        encoder = self._verified or self._given
        return encoder.page_edge if encoder else self.settings().resolution or DEFAULT_IMAGE_SIZE

    def record(self, dim: int | None, assumed: Settings) -> None:
        """Called before each write, with the settings that the pages were made under. Pending ones have no `dim`."""
        if dim is None and not self._store.limits.can_wait_for_dim and not self.settings().dim:
            dim = unpack(self.page_encoder().probe["query"]).shape[1]
        old = self._recorded
        is_final = old and old.dim and self._with_model(old) == old
        with nullcontext() if is_final else self._store.settings_lock():  # So a stopped writer seldom holds it.
            for _ in range(_ATTEMPTS):
                settings = self.settings()
                if dim:
                    settings.check_dim(dim, "These vectors have")
                if any(getattr(settings, key) != getattr(assumed, key) for key in _FIXED_BY_ANY_PAGE):
                    raise StoreError(
                        f"Another writer has just made this index, with compression={settings.compression!r}, "
                        f"image_size={settings.image_size} and originals={settings.originals}. Run the same "
                        "command again to use those."
                    )
                if self._write(self._with_model(replace(settings, dim=dim or settings.dim))):
                    return
        raise StoreError("Other writers kept changing this index's settings. Run the same command again.")

    def restore(self, theirs: Settings) -> None:
        """Take on an archive's settings, if they do not conflict with this index's."""
        with self._store.settings_lock():
            ours = self.recorded()
            if ours is None or (theirs.dim and not ours.dim):
                self._write(self._checked(self._adopted(theirs, ours)))
            ours = self.settings()
            check_archive(ours, theirs)
            self._create_pages(ours)

    def _adopted(self, theirs: Settings, ours: Settings | None) -> Settings:
        """Whether originals are kept is this index's own affair."""
        if ours:
            check_archive(ours, theirs)
            originals = ours.originals
        elif self._choices.originals is not None:
            originals = self._choices.originals
        else:
            originals = theirs.originals or theirs.format == 1
        return replace(theirs, originals=originals and bool(theirs.image_size), format=FORMAT_VERSION)

    def _with_model(self, settings: Settings) -> Settings:
        encoder = self._verified
        guessed = self._recorded and self._recorded.dim and not self._recorded.model and not self._name
        if encoder and settings.dim and not settings.probe and not guessed:
            resolution = encoder.info.resolution or settings.resolution
            return replace(settings, model=encoder.info, probe=encoder.probe, resolution=resolution)
        if self._name and not settings.model:
            return replace(settings, model=self._given.info if self._given else ModelInfo(self._name))
        return settings

    def _write(self, settings: Settings) -> bool:
        """False if another writer was first. Its settings are then taken on, or refused, as at opening."""
        if settings != self._recorded and self._store.swap_settings(self._recorded, settings) != settings:
            self._recorded = None
            return False
        self._recorded = settings
        self._create_pages(settings)
        return True

    def _create_pages(self, settings: Settings) -> None:
        self._store.pages.create(settings.dim, COMPRESSIONS[settings.compression].bits)

    def _checked(self, settings: Settings) -> Settings:
        """Refuse settings that conflict with the caller's. They come back changed if the model has moved."""
        if not settings.dim:
            self._require(settings, self._choices.over(settings), _FIXED_BY_ANY_PAGE)
            return settings
        renamed = settings.model if self._name and settings.model and self._name != settings.model.name else None
        wanted = self._choices.over(settings)
        # No model has been run, or it ran at its own size through sentence-transformers, as NeoMME once did.
        ran_portably = settings.model and settings.model.family == "sentence-transformers"
        if settings.resolution is None and (not settings.probe or (ran_portably and self._given)):
            wanted = replace(wanted, resolution=None)
        elif isinstance(self._given, BaseEncoder) and not isinstance(self._given, ForeignEncoder):
            wanted = replace(wanted, resolution=self._given.info.resolution)
        models = f" (its model is {renamed.name}, not {self._name})" if renamed else ""
        self._require(settings, wanted, (*_FIXED_BY_ANY_PAGE, "resolution"), models)
        if self._choices.dim not in (None, settings.dim):
            raise InputError(
                f"The index was built with dim={settings.dim}, not {self._choices.dim}. Omit dim, or build a new "
                "index elsewhere."
            )
        if renamed:
            settings = self._under_new_name(settings, renamed)
        elif self._verified:
            verify_model(self._verified, settings)
        return settings

    @staticmethod
    def _require(settings: Settings, wanted: Settings, keys: tuple[str, ...], aside: str = "") -> None:
        for key in keys:
            if getattr(settings, key) != getattr(wanted, key):
                raise InputError(
                    f"The index was built with {key}={getattr(settings, key)!r}, not {getattr(wanted, key)!r}"
                    f"{aside}. Omit {key}, or build a new index elsewhere, as `reindex` does."
                )

    def _under_new_name(self, settings: Settings, old: ModelInfo) -> Settings:
        """A folder, service or object may be the recorded model under another name: the probe decides."""
        name = str(self._name)
        refusal = f"The index was built with the model {old.name}, not {name}."
        on_hub = not (self._given or os.path.isabs(name) or is_url(name))
        moved = os.path.isabs(old.name) and not os.path.exists(old.name) and os.path.isabs(name)
        same_folder_name = moved and os.path.basename(name) == os.path.basename(old.name)
        if (on_hub and name != old.origin) or not (settings.probe or same_folder_name):
            raise ModelError(f"{refusal} Open it with its own model, or build a new index elsewhere.")
        try:
            encoder = self._verified or self._load(settings)
            verify_model(encoder, settings)
        except (ModelError, InputError) as error:
            raise ModelError(f"{refusal} {error}") from error
        self._verified = encoder
        return replace(settings, model=replace(old, name=name)) if moved else settings

    def _borrow(self, settings: Settings) -> BaseEncoder | None:
        """A model that another process lends, if it is what this handle would have to use."""
        folder = self._store.folder
        lent = borrow(folder, self._load_like) if folder and HAS_UNIX_SOCKETS and self._may_borrow else None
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
            settings = self.settings()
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
        if self._given:
            return narrowed(as_recorded(self._given, old), settings.truncate_dim)
        if (settings.dim or old) and not self._name:
            _require_loadable(settings)
        options = replace(
            self._options,
            resolution=settings.resolution or self._choices.resolution,
            dim=settings.truncate_dim,
            revision=old.revision if old else None,
            base_revision=old.base_revision if old else None,
            first_default=bool(settings.dim),  # The vectors may come from `load_encoder()`.
        )
        return load(self._name or (old.name if old else None), options, old)


def _require_loadable(settings: Settings) -> None:
    """Refuse where the caller must name the index's model."""
    old = settings.model
    if old and old.kind == "service":
        # An index may come from anyone, and must not decide where queries and keys are sent.
        raise ModelError(f"This index was built through the service {old.name}. Name it with model= or --model.")
    if old and old.kind == "object":
        raise _unnamed(f"the encoder object {old.name}")
    if old is None and settings.dim != FIRST_DEFAULTS_DIM:
        raise _unnamed(_NEVER_TOLD)


def _unnamed(made_by: str) -> ModelError:
    return ModelError(
        f"This index's vectors come from {made_by}. Pass that as model= to search with text or to add files."
    )
