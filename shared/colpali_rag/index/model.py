"""Tie an index to its model and settings, and refuse whatever would mix two of them."""

import os
import threading
from dataclasses import asdict
from typing import Any

import numpy as np

from colpali_rag.encoders.base import BaseEncoder, Encoder, ForeignEncoder, ModelInfo
from colpali_rag.encoders.checkpoint import canonical_name
from colpali_rag.encoders.loading import load_encoder
from colpali_rag.errors import InputError, ModelError
from colpali_rag.store.backends.base import FORMAT_VERSION, check_format
from colpali_rag.store.catalog import Catalog
from colpali_rag.util.vectors import unit, unpack

Model = str | os.PathLike[str] | Encoder | None
Settings = dict[str, Any]

# Median cosine of the probe's vectors. Half precision moves them, so it gets room.
_SAME_IN_FLOAT32, _SAME_IN_HALF = 0.9995, 0.97


class Binding:
    """Settings are recorded with the first pages; until then, any may be changed."""

    def __init__(self, catalog: Catalog, model: Model, chosen: Settings, options: dict[str, Any]) -> None:
        self._catalog, self._chosen, self._options = catalog, chosen, options
        self._lock = threading.RLock()
        self._given: BaseEncoder | None = None
        self._verified: BaseEncoder | None = None
        self._settings: Settings | None = None
        self._name: str | None = None
        if isinstance(model, str | os.PathLike):
            self._name = canonical_name(model)
        elif isinstance(model, Encoder):
            self._given = model if isinstance(model, BaseEncoder) else ForeignEncoder(model)
            self._name = self._given.info.name
            if isinstance(model, BaseEncoder) and chosen.setdefault("resolution", model.info.resolution) != (
                model.info.resolution
            ):
                raise InputError(
                    f"resolution={chosen['resolution']}, but the encoder was loaded at {model.info.resolution}. "
                    "Give it to load_encoder only."
                )
        elif model is not None:
            raise InputError("model is a hub name, a folder, a URL, or has encode_pages and encode_queries.")
        self.recorded()

    def recorded(self) -> Settings | None:
        """The index's settings. Another writer may record them at any time, so this looks until one has."""
        if self._settings is None and (found := self._catalog.records.get("settings")):
            self._adopt(found)
        return self._settings

    def setting(self, name: str, default: Any) -> Any:
        return (self.recorded() or self._chosen).get(name, default)

    def model_name(self) -> str | None:
        return str(model["name"]) if (model := (self.recorded() or {}).get("model")) else self._name

    def encoder(self) -> BaseEncoder:
        """The model, loaded at first use and checked against the index."""
        settings = self.recorded()
        with self._lock:
            if self._verified is None:
                encoder = self._given or self._load(settings)
                if settings:
                    self._verify(encoder, settings)
                self._verified = encoder
            return self._verified

    def record(self, dim: int, eight_bit: bool, defaults: Settings) -> None:
        """Called before each write of vectors."""
        with self._catalog.settings_lock:
            old = self.recorded()
            settings = old or {
                "format": FORMAT_VERSION,
                "dim": dim,
                "model": None,
                **defaults,
                **self._chosen,
            }
            self._check_dim(dim, settings, "These vectors have")
            if (encoder := self._verified) and not settings.get("probe"):
                described = {"model": asdict(encoder.info), "probe": encoder.probe}
                settings = {
                    **settings,
                    **described,
                    "resolution": encoder.info.resolution or settings["resolution"],
                }
            elif self._name and not settings["model"]:
                settings = {
                    **settings,
                    "model": asdict(self._given.info if self._given else ModelInfo(self._name)),
                }
            if settings is not old:
                self._catalog.records.put("settings", settings)
                self._settings = settings
            self._catalog.backend.create_pages(dim, eight_bit)

    def check_dim(self, dim: int, subject: str) -> None:
        if settings := self.recorded():
            self._check_dim(dim, settings, subject)

    def restore(self, settings: Settings, eight_bit: bool) -> None:
        """Take on an archive's settings, if they do not conflict with this index's."""
        with self._catalog.settings_lock:
            if ours := self.recorded():
                for key in ("dim", "compression", "resolution", "image_size"):
                    if ours[key] != settings[key]:
                        raise InputError(f"The archive has {key}={settings[key]}, but the index {ours[key]}.")
                names = [(each["model"] or {}).get("name") for each in (ours, settings)]
                both_probed = ours.get("probe") and settings.get("probe")
                if _drift(ours, settings["model"], settings["probe"]) if both_probed else names[0] != names[1]:
                    raise ModelError(f"The archive was built with {names[1]}, but the index with {names[0]}.")
            else:
                self._adopt(settings)
                self._catalog.records.put("settings", self._settings or settings)
            self._catalog.backend.create_pages(settings["dim"], eight_bit)

    def _adopt(self, settings: Settings) -> None:
        check_format(settings["format"], "This index")
        old = settings["model"]
        renamed = bool(old and self._name and self._name != old["name"])
        for key, value in self._chosen.items():
            unknown = key == "resolution" and settings[key] is None and not settings.get("probe")
            if settings[key] != value and not unknown:
                models = f" (its model is {old['name']}, not {self._name})" if renamed else ""
                raise InputError(
                    f"The index was built with {key}={settings[key]!r}, not {value!r}{models}. Omit {key}, or "
                    "build a new index elsewhere."
                )
        if renamed:
            settings = self._under_new_name(settings)
        elif self._verified:
            self._verify(self._verified, settings)
        self._settings = settings

    def _under_new_name(self, settings: Settings) -> Settings:
        """A folder, service or object may be the recorded model under another name: the probe decides."""
        old, name = settings["model"], str(self._name)
        refusal = f"The index was built with the model {old['name']}, not {name}."
        way_out = "Open it with its own model, or build a new index elsewhere."
        on_hub = not (self._given or os.path.isabs(name) or "://" in name)
        moved = os.path.isabs(old["name"]) and not os.path.exists(old["name"]) and os.path.isabs(name)
        if on_hub and name != old["origin"]:
            raise ModelError(f"{refusal} {way_out}")
        if not settings.get("probe") and not (moved and os.path.basename(name) == os.path.basename(old["name"])):
            raise ModelError(f"{refusal} {way_out}")
        try:
            encoder = self._verified or self._given or self._load(settings)
            self._verify(encoder, settings)
        except (ModelError, InputError) as error:
            raise ModelError(f"{refusal} {error}") from error
        self._verified = encoder
        if moved:
            settings = {**settings, "model": {**old, "name": name}}
            self._catalog.records.put("settings", settings)
        return settings

    def _load(self, settings: Settings | None) -> BaseEncoder:
        old = (settings or {}).get("model") or {}
        if settings and not self._name and (not old or old["kind"] == "object"):
            made_by = f"the encoder object {old['name']}" if old else "a model that it was never told"
            raise ModelError(f"This index's vectors come from {made_by}. Pass that as model= to search with text.")
        if not self._name and old.get("kind") == "service":
            # An index may come from anyone, and must not decide where queries and keys are sent.
            raise ModelError(f"This index was built through the service {old['name']}. Name it with model= or --model.")
        name = self._name or old.get("name")
        pinned = {key: old[key] for key in ("revision", "base_revision")} if old else {}
        resolution = (settings or {}).get("resolution") or self._chosen.get("resolution")
        return load_encoder(name, resolution=resolution, **pinned, **self._options)

    def _verify(self, encoder: BaseEncoder, settings: Settings) -> None:
        self._check_dim(unpack(encoder.probe["query"]).shape[1], settings, f"{encoder.info.name} gives")
        if settings.get("probe") and (change := _drift(settings, asdict(encoder.info), encoder.probe)):
            old = settings["model"]
            raise ModelError(
                f"The model {encoder.info.name} does not compute what it did when this index was built: "
                f"{change}. Its files or a library have changed. Restore {old['name']} (revision "
                f"{old['revision']}, base revision {old['base_revision']}) and the library versions that "
                "built the index, or build a new index elsewhere. `export` still works."
            )

    @staticmethod
    def _check_dim(dim: int, settings: Settings, subject: str) -> None:
        if dim != settings["dim"]:
            raise InputError(f"{subject} {dim} dimensions, but the index has {settings['dim']}. Use its model.")


def _drift(settings: Settings, model: dict[str, Any], probe: dict[str, str]) -> str | None:
    """How a model differs from the recorded one, if it does."""
    old = settings["model"]
    if old["prompts"] and model["prompts"] and old["prompts"] != model["prompts"]:
        return f"its prompts were {old['prompts']} and are now {model['prompts']}"
    least = _SAME_IN_FLOAT32 if old["dtype"] == model["dtype"] == "float32" else _SAME_IN_HALF
    for name in sorted(probe.keys() & settings["probe"].keys()):
        then, now = unit(unpack(settings["probe"][name])), unit(unpack(probe[name]))
        if then.shape != now.shape:
            return f"a fixed test {name} gave vectors of shape {then.shape} and now gives {now.shape}"
        if (cosine := float(np.median((then * now).sum(axis=1)))) < least:
            return f"the vectors of a fixed test {name} have cosine {cosine:.4f} to the recorded ones"
    return None
