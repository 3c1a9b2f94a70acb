"""Find a checkpoint's files, on disk or on the hub, and tell what they are. Imports no torch."""

import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from colpali_rag.encoders.families import FAMILIES, Family
from colpali_rag.encoders.options import DEFAULT_MODEL, DEFAULT_REVISION
from colpali_rag.errors import InputError, ModelError, warn_no_effect
from colpali_rag.util.urls import is_url

MANIFEST = "colpali_rag.json"
_CONFIGS = ["config.json", "adapter_config.json", "config_sentence_transformers.json", "modules.json", MANIFEST]
_WANTED = ["*.json", "*.safetensors", "*.txt", "*.jinja", "*.model"]
_UNWANTED = ["*checkpoint-*", "onnx/*", "openvino/*"]
_UNTRAINED = re.compile(r"vidore/col.*-base", re.IGNORECASE)


class FileStamp(NamedTuple):
    path: Path
    size: int
    changed_ns: int


@dataclass(frozen=True)
class Checkpoint:
    name: str
    folder: Path
    revision: str | None
    base_folder: Path  # The same as `folder`, unless that holds an adapter.
    base_name: str | None = None
    base_revision: str | None = None

    @property
    def adapter(self) -> dict[str, Any]:
        return read_json(self.folder / "adapter_config.json")

    @property
    def config(self) -> dict[str, Any]:
        return read_json(self.base_folder / "config.json")

    @property
    def manifest(self) -> dict[str, Any]:
        return read_json(self.folder / MANIFEST)

    @property
    def origin(self) -> str | None:
        return self.manifest.get("origin")

    @property
    def family(self) -> Family | None:
        return FAMILIES.get(self.config.get("model_type", ""))

    @property
    def is_portable(self) -> bool:
        """Whether sentence-transformers can load it. To anything else, it would add a random projection."""
        native = any(name.endswith("ForRetrieval") for name in self.config.get("architectures") or [])
        saved = read_json(self.folder / "config_sentence_transformers.json").get("model_type")
        return native or (saved == "MultiVectorEncoder" and (self.folder / "modules.json").exists())

    @property
    def has_own_code(self) -> bool:
        return self.is_portable and bool(self.config.get("auto_map"))

    @property
    def processor_folder(self) -> Path:
        names = ("preprocessor_config.json", "processor_config.json")
        complete = (self.folder / "tokenizer_config.json").exists() and any((self.folder / n).exists() for n in names)
        return self.folder if complete else self.base_folder

    def files(self) -> tuple[FileStamp, ...]:
        """Changes when any file does."""
        stamps = []
        for path in sorted({*self.folder.glob("*"), *self.base_folder.glob("*")}):
            if path.is_file():
                status = path.stat()
                stamps.append(FileStamp(path, status.st_size, status.st_ctime_ns))
        return tuple(stamps)


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, TypeError) as error:
        raise ModelError(f"{path} is damaged ({error}). Download the model again.") from None


def canonical_name(model: str | os.PathLike[str]) -> str:
    """A folder's absolute path, or a hub name or URL as given."""
    text = os.fspath(model)
    if not text.strip():
        raise InputError("The model's name is empty. Give a hub name or a folder.")
    if is_url(text):
        return text.rstrip("/")
    path = os.path.expanduser(text)
    is_path = not isinstance(model, str) or os.path.isdir(path) or not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", text)
    return os.path.abspath(path) if is_path else text


def find_configs(
    model: str | os.PathLike[str], revision: str | None = None, base_revision: str | None = None
) -> Checkpoint:
    """A checkpoint whose weights need not be there."""
    name = canonical_name(model)
    if _UNTRAINED.fullmatch(name):
        raise ModelError(
            f"{name} is a base that retrievers are trained from; alone it ranks at random. Name the adapter "
            "that was trained on it, such as vidore/colqwen2-v1.0."
        )
    if revision is None and name.lower() == DEFAULT_MODEL.lower():
        revision = DEFAULT_REVISION
    folder, commit = _fetch(name, revision, _CONFIGS)
    manifest = read_json(folder / MANIFEST)
    found = Checkpoint(name, folder, commit or manifest.get("revision"), folder)
    if found.adapter:
        base = found.adapter.get("base_model_name_or_path")
        if not base:
            raise ModelError(f"The adapter_config.json of {name} names no base_model_name_or_path. Add it.")
        beside = folder / base
        base = canonical_name(beside if beside.is_dir() else base)
        base_folder, base_commit = _fetch(base, base_revision or found.adapter.get("revision"), _CONFIGS)
        base_commit = base_commit or manifest.get("base_revision")
        found = replace(found, base_folder=base_folder, base_name=base, base_revision=base_commit)
    if not found.config:
        raise ModelError(f"{found.base_name or name} has no config.json, so it is not a model. Check the name.")
    return found


def find_checkpoint(
    model: str | os.PathLike[str],
    revision: str | None = None,
    base_revision: str | None = None,
    code: bool = False,
    vet: Callable[[Checkpoint], None] | None = None,
) -> Checkpoint:
    """`vet` sees the checkpoint when only its configs are sure to be there, before any weights are downloaded."""
    found = find_configs(model, revision, base_revision)
    name = found.name
    if vet:
        vet(found)
    wanted = [*_WANTED, "*.py"] if code else _WANTED
    _fetch(name, found.revision, wanted)
    if found.base_name:
        _fetch(found.base_name, found.base_revision, wanted)
    if not all(any(each.glob("*.safetensors")) for each in (found.folder, found.base_folder)):
        raise ModelError(
            f"{name} or its base has no safetensors weights. Pickled weights (.bin, .pt) can run code and "
            "are never loaded: convert them to safetensors."
        )
    _warn_of_unused_revisions(found, revision, base_revision)
    return found


def _warn_of_unused_revisions(found: Checkpoint, revision: str | None, base_revision: str | None) -> None:
    """An index asks for the revisions that it recorded, so one that a folder already holds passes quietly."""
    if os.path.isabs(found.name) and revision not in (None, found.revision):
        warn_no_effect("revision", f"{found.name} is a folder, which is used as it is")
    if base_revision in (None, found.base_revision):
        return
    if found.base_name is None:
        warn_no_effect("base_revision", f"{found.name} is not an adapter, so it has no base")
    elif os.path.isabs(found.base_name):
        warn_no_effect("base_revision", f"{found.base_name} is a folder, which is used as it is")


def _fetch(name: str, revision: str | None, wanted: list[str]) -> tuple[Path, str | None]:
    if os.path.isabs(name):
        if not os.path.isdir(name):
            raise ModelError(
                f"The model folder {name} does not exist. If it has moved, give its new place with model= or --model."
            )
        return Path(name), None
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class Patient(tqdm):
        """No progress bar for a model that is already in the cache."""

        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **{**kwargs, "delay": 2})  # type: ignore[no-untyped-call]

    try:
        folder = Path(
            snapshot_download(
                name, revision=revision, allow_patterns=wanted, ignore_patterns=_UNWANTED, tqdm_class=Patient
            )
        )
    except Exception as error:  # The hub's errors and those of its HTTP library.
        raise ModelError(
            f"Cannot download {name}: {_why(error)} To use another model, give a hub name or a folder with "
            "model= or --model. `colpali-rag download` makes such a folder on a machine with access."
        ) from error
    return folder, folder.name


def _why(error: BaseException) -> str:
    status = None
    for each in (error, error.__cause__):
        response = getattr(each, "response", None)
        if response is not None:
            status = response.status_code
            break
    if status in (401, 403):
        return f"the hub refused access (HTTP {status}). If it is gated or private, run `hf auth login`."
    if status == 404:
        return "the hub has no such model or revision (HTTP 404). Check the spelling."
    return f"it is not in the cache, and the hub did not serve it ({str(error).strip().splitlines()[0]})."
