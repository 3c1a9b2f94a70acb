"""The keyword arguments that wrappers pass on to `PageIndex`, as types that an editor can complete."""

import os
from collections.abc import Mapping
from pathlib import Path
from types import EllipsisType
from typing import TypedDict

from colpali_rag.errors import UnknownOptionError
from colpali_rag.index.identity import Model
from colpali_rag.reading.limits import Limits
from colpali_rag.reading.reader import Password
from colpali_rag.reading.sources import PathLike
from colpali_rag.store.connect import Location
from colpali_rag.types import Ocr, OnProgress, UserMetadata
from colpali_rag.util.urls import is_url


class PlaceOptions(TypedDict, total=False):
    """The keyword arguments of `PageIndex` that `reindex` does not spell out."""

    collection: str
    device: str | None
    image_size: int | EllipsisType | None
    originals: bool | None
    ocr: bool | Ocr | None
    dtype: str | None
    max_gpu_memory: float | str | None
    trust_remote_code: bool
    limits: Limits | None
    api_key: str | None
    grpc_port: int | None
    shards: int | None
    replicas: int | None
    quantize: bool


class OpenOptions(PlaceOptions, total=False):
    """The keyword arguments of `PageIndex`, which describes each."""

    model: Model
    resolution: int | None
    dim: int | None
    compression: str | None
    create: bool


class AddOptions(TypedDict, total=False):
    """The keyword arguments of `PageIndex.add`, which describes each."""

    metadata: UserMetadata
    password: Password
    root: PathLike | None
    name: str | None
    progress: bool | OnProgress | None
    wait: bool


def place_of(location: Location) -> object:
    """Equal for two spellings of one location."""
    if not isinstance(location, str | os.PathLike):
        return location
    text = os.fspath(location)
    return text.rstrip("/") if is_url(text) else Path(text).expanduser().resolve()


def refuse_unknown(given: Mapping[str, object], *known: type) -> None:
    """Python does not check `Unpack[...]` when it runs, so a misspelt option would pass unseen."""
    names = [name for each in known for name in each.__annotations__]
    unknown = sorted(given.keys() - set(names))
    if unknown:
        raise UnknownOptionError(f"Unknown options: {', '.join(unknown)}. Choose from: {', '.join(names)}.")
