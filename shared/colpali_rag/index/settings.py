"""An index's settings: what the caller chose, what is recorded, and refusing whatever would mix two sets."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from types import EllipsisType

from colpali_rag.encoders.base import BaseEncoder, ForeignEncoder
from colpali_rag.encoders.options import LoadOptions
from colpali_rag.errors import InputError, ModelError, StoreError, require_positive
from colpali_rag.index.auto_compression import AUTO, compression_for
from colpali_rag.index.drift import check_archive, verify_model
from colpali_rag.index.identity import NamedModel
from colpali_rag.index.model_loader import ModelLoader
from colpali_rag.quantization.pooling import COMPRESSIONS
from colpali_rag.reading.render import DEFAULT_IMAGE_SIZE
from colpali_rag.store.format import FORMAT_VERSION
from colpali_rag.store.models import Settings
from colpali_rag.store.store import Store
from colpali_rag.types import ModelInfo
from colpali_rag.util.vectors import unpack

_ATTEMPTS = 5
_FIXED_BY_ANY_PAGE = ("image_size", "compression", "originals")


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
        if self.compression not in (None, AUTO, *COMPRESSIONS):
            raise InputError(f"compression must be one of {AUTO}, {', '.join(COMPRESSIONS)}, not {self.compression!r}.")

    def over(self, settings: Settings) -> Settings:
        image_size = settings.image_size if isinstance(self.image_size, EllipsisType) else self.image_size
        return replace(
            settings,
            image_size=image_size,
            originals=settings.originals and bool(image_size) if self.originals is None else self.originals,
            resolution=self.resolution or settings.resolution,
            compression=self.compression if self.compression in COMPRESSIONS else settings.compression,
            truncate_dim=settings.truncate_dim if settings.dim else self.dim or settings.truncate_dim,
        )


class IndexSettings:
    """One handle's view of the settings, which are recorded with the first pages by compare-and-swap.

    Those that belong to the model may change until a page has vectors.
    """

    def __init__(self, store: Store, named: NamedModel, choices: Choices, options: LoadOptions) -> None:
        self._store = store
        self._named = named
        self._choices = choices
        self._recorded: Settings | None = None
        # What "auto" means, once this handle has begun to write.
        self._auto_compression: str | None = None
        if named.encoder and not isinstance(named.encoder, ForeignEncoder):
            info = named.encoder.info
            if choices.resolution not in (None, info.resolution):
                raise InputError(
                    f"resolution={choices.resolution}, but the encoder was loaded at {info.resolution}. "
                    "Give it to load_encoder only."
                )
            self._choices = replace(choices, resolution=info.resolution, dim=choices.dim or info.dim)

        # The loader follows the settings, and a model under a new name must be loaded to be checked against them.
        self.loader = ModelLoader(named, replace(options, resolution=choices.resolution), self.current, store.folder)
        self.recorded()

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

    def current(self) -> Settings:
        """What is recorded, or else what would be."""
        settings = self.recorded() or self._defaults()
        if settings.dim:
            return settings
        if self._named.name and settings.model and self._named.name != settings.model.name:
            settings = replace(settings, model=None, resolution=None, truncate_dim=None)
        return self._choices.over(settings)

    def for_writing(self, are_vectors_given: bool = False) -> Settings:
        """The current settings, with "auto" decided for good if the index is new."""
        if not (self._auto_compression or self._choices.compression in COMPRESSIONS or self.recorded()):
            # Vectors from elsewhere are not known to be the default model's.
            is_unknown = are_vectors_given and not self._named.name
            self._auto_compression = "none" if is_unknown else compression_for(self._named)
        return self.current()

    def _defaults(self) -> Settings:
        compression = self._auto_compression or compression_for(self._named, ask_service=False)
        return Settings(compression=compression, image_size=DEFAULT_IMAGE_SIZE, originals=True)

    def model_name(self) -> str | None:
        model = self.current().model
        return model.name if model else self._named.name

    def record(self, dim: int | None, assumed: Settings) -> None:
        """Called before each write, with the settings that the pages were made under. Pending ones have no `dim`."""
        if dim is None and not self._store.limits.can_wait_for_dim and not self.current().dim:
            dim = unpack(self.loader.page_encoder().probe["query"]).shape[1]
        old = self._recorded
        is_final = old and old.dim and self._with_model(old) == old

        # Final settings need no lock, so a writer that has been stopped seldom holds it.
        with nullcontext() if is_final else self._store.settings_lock():
            for _ in range(_ATTEMPTS):
                settings = self.current()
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
            ours = self.current()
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
        encoder = self.loader.verified
        guessed = self._recorded and self._recorded.dim and not self._recorded.model and not self._named.name
        if encoder and settings.dim and not settings.probe and not guessed:
            resolution = encoder.info.resolution or settings.resolution
            return replace(settings, model=encoder.info, probe=encoder.probe, resolution=resolution)
        if self._named.name and not settings.model:
            return replace(
                settings, model=self._named.encoder.info if self._named.encoder else ModelInfo(self._named.name)
            )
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

        name = self._named.name
        renamed = settings.model if name and settings.model and name != settings.model.name else None
        wanted = self._choices.over(settings)
        # With no resolution recorded, no model has run, or one ran at its own size through sentence-transformers.
        ran_portably = settings.model and settings.model.family == "sentence-transformers"
        if settings.resolution is None and (not settings.probe or (ran_portably and self._named.encoder)):
            wanted = replace(wanted, resolution=None)
        elif isinstance(self._named.encoder, BaseEncoder) and not isinstance(self._named.encoder, ForeignEncoder):
            wanted = replace(wanted, resolution=self._named.encoder.info.resolution)
        models = f" (its model is {renamed.name}, not {name})" if renamed else ""
        self._require(settings, wanted, (*_FIXED_BY_ANY_PAGE, "resolution"), models)
        if self._choices.dim not in (None, settings.dim):
            raise InputError(
                f"The index was built with dim={settings.dim}, not {self._choices.dim}. Omit dim, or build a new "
                "index elsewhere."
            )
        if renamed:
            settings = self._under_new_name(settings, renamed)
        elif self.loader.verified:
            verify_model(self.loader.verified, settings)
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
        name = str(self._named.name)
        refusal = f"The index was built with the model {old.name}, not {name}."
        if not self._named.may_be(old, has_probe=bool(settings.probe)):
            raise ModelError(f"{refusal} Open it with its own model, or build a new index elsewhere.")
        try:
            self.loader.verify(settings)
        except (ModelError, InputError) as error:
            raise ModelError(f"{refusal} {error}") from error
        return replace(settings, model=replace(old, name=name)) if self._named.has_moved_from(old) else settings
