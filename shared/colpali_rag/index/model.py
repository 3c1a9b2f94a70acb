"""Tie an index to its model and settings, and refuse whatever would mix two of them."""

import os
import threading
from dataclasses import dataclass, replace
from types import EllipsisType

from colpali_rag.encoders.base import BaseEncoder, Encoder, ForeignEncoder
from colpali_rag.encoders.checkpoint import canonical_name
from colpali_rag.encoders.loading import as_recorded, load
from colpali_rag.encoders.narrowed import narrowed
from colpali_rag.encoders.options import FIRST_DEFAULTS_DIM, LoadOptions
from colpali_rag.errors import InputError, ModelError, StoreError, require_positive
from colpali_rag.index.drift import check_archive, verify_model
from colpali_rag.quantization.pooling import COMPRESSIONS
from colpali_rag.reading.render import DEFAULT_IMAGE_SIZE
from colpali_rag.store.records import FORMAT_VERSION, Settings
from colpali_rag.store.store import Store
from colpali_rag.types import ModelInfo
from colpali_rag.util.urls import is_url

Model = str | os.PathLike[str] | Encoder | None

_DEFAULTS = Settings(compression="none", image_size=DEFAULT_IMAGE_SIZE)
_ATTEMPTS = 5
_NEVER_TOLD = "a model that it was never told"


@dataclass(frozen=True)
class Choices:
    """The settings that the caller named. The rest are the index's own, or the defaults."""

    image_size: int | EllipsisType | None
    resolution: int | None
    compression: str | None
    dim: int | None

    def __post_init__(self) -> None:
        if self.image_size not in (..., None):
            require_positive("image_size", self.image_size)
        if self.resolution is not None:
            require_positive("resolution", self.resolution)
        if self.dim is not None:
            require_positive("dim", self.dim)
        if self.compression is not None and self.compression not in COMPRESSIONS:
            raise InputError(f"compression must be one of {', '.join(COMPRESSIONS)}, not {self.compression!r}.")

    def over(self, settings: Settings) -> Settings:
        return replace(
            settings,
            image_size=settings.image_size if isinstance(self.image_size, EllipsisType) else self.image_size,
            resolution=self.resolution or settings.resolution,
            compression=self.compression or settings.compression,
            cut=settings.cut if settings.dim else self.dim,
        )


class IndexModel:
    """Settings are recorded with the first pages; until then, any may be changed."""

    def __init__(self, store: Store, model: Model, choices: Choices, options: LoadOptions) -> None:
        self._store = store
        self._choices = choices
        self._options = options
        self._lock = threading.RLock()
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

    def recorded(self) -> Settings | None:
        """Another writer may record settings at any time, so this looks until one has."""
        if self._recorded is None:
            found = self._store.read_settings()
            if found:
                checked = self._checked(found)
                if checked != found:
                    self._store.swap_settings(found, checked)
                self._recorded = checked
        return self._recorded

    def settings(self) -> Settings:
        """What is recorded, or else what would be."""
        return self.recorded() or self._choices.over(_DEFAULTS)

    def name(self) -> str | None:
        model = self.settings().model
        return model.name if model else self._name

    def encoder(self) -> BaseEncoder:
        """The model, loaded at first use and checked against the index."""
        settings = self.settings()
        with self._lock:
            if self._verified is None:
                encoder = self._load(settings)
                verify_model(encoder, settings)
                self._verified = encoder
            return self._verified

    def page_encoder(self) -> BaseEncoder:
        """The model, for pages that will be stored. A guess will do for a search, but not for that."""
        settings = self.settings()
        if settings.dim and not settings.model and not self._name:
            raise _unnamed(_NEVER_TOLD)
        return self.encoder()

    def record(self, dim: int, assumed: Settings) -> None:
        """Called before each write of vectors, with the settings that they were made under."""
        with self._store.settings_lock:
            for _ in range(_ATTEMPTS):
                settings = self.settings()
                settings.check_dim(dim, "These vectors have")
                if (settings.compression, settings.image_size) != (assumed.compression, assumed.image_size):
                    raise StoreError(
                        f"Another writer has just made this index, with compression={settings.compression!r} and "
                        f"image_size={settings.image_size}. Run the same command again to use those."
                    )
                if self._write(self._with_model(replace(settings, dim=dim))):
                    return
        raise StoreError("Other writers kept changing this index's settings. Run the same command again.")

    def restore(self, theirs: Settings) -> None:
        """Take on an archive's settings, if they do not conflict with this index's."""
        with self._store.settings_lock:
            if self.recorded() is None:
                self._write(self._checked(replace(theirs, format=FORMAT_VERSION)))
            ours = self.settings()
            check_archive(ours, theirs)
            self._create_pages(ours)

    def _with_model(self, settings: Settings) -> Settings:
        encoder = self._verified
        guessed = self._recorded and not self._recorded.model and not self._name
        if encoder and not settings.probe and not guessed:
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
        assert settings.dim
        self._store.pages.create(settings.dim, COMPRESSIONS[settings.compression].bits)

    def _checked(self, settings: Settings) -> Settings:
        """Refuse settings that conflict with the caller's. They come back changed if the model has moved."""
        renamed = settings.model if self._name and settings.model and self._name != settings.model.name else None
        wanted = self._choices.over(settings)
        # No model has been run, or it ran at its own size through sentence-transformers, as NeoMME once did.
        ran_portably = settings.model and settings.model.family == "sentence-transformers"
        if settings.resolution is None and (not settings.probe or (ran_portably and self._given)):
            wanted = replace(wanted, resolution=None)
        elif isinstance(self._given, BaseEncoder) and not isinstance(self._given, ForeignEncoder):
            wanted = replace(wanted, resolution=self._given.info.resolution)
        for key in ("image_size", "resolution", "compression"):
            if getattr(settings, key) != getattr(wanted, key):
                models = f" (its model is {renamed.name}, not {self._name})" if renamed else ""
                raise InputError(
                    f"The index was built with {key}={getattr(settings, key)!r}, not {getattr(wanted, key)!r}"
                    f"{models}. Omit {key}, or build a new index elsewhere."
                )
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

    def _load(self, settings: Settings) -> BaseEncoder:
        old = settings.model
        if self._given:
            return narrowed(as_recorded(self._given, old), settings.cut)
        if settings.dim and not self._name:
            _require_loadable(settings)
        options = replace(
            self._options,
            resolution=settings.resolution or self._choices.resolution,
            dim=settings.cut,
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
