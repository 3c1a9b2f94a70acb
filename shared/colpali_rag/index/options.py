"""The keyword arguments that wrappers pass on to `PageIndex`, as types that an editor can complete."""

from collections.abc import Mapping
from types import EllipsisType
from typing import TYPE_CHECKING, TypeAlias, TypedDict, Union

from colpali_rag.errors import UnknownOptionError
from colpali_rag.index.model import Model
from colpali_rag.reading.limits import Limits
from colpali_rag.reading.reader import Password
from colpali_rag.reading.sources import PathLike
from colpali_rag.types import OnProgress, UserMetadata

if TYPE_CHECKING:
    from qdrant_client import QdrantClient

Location: TypeAlias = Union[PathLike, "QdrantClient"]


class OpenOptions(TypedDict, total=False):
    """The keyword arguments of `PageIndex`, which describes each."""

    collection: str
    model: Model
    resolution: int | None
    dim: int | None
    device: str | None
    compression: str | None
    image_size: int | EllipsisType | None
    create: bool
    dtype: str | None
    max_gpu_memory: float | str | None
    trust_remote_code: bool
    limits: Limits | None
    api_key: str | None
    grpc_port: int | None
    shards: int | None
    replicas: int | None
    quantize: bool


class AddOptions(TypedDict, total=False):
    """The keyword arguments of `PageIndex.add`, which describes each."""

    metadata: UserMetadata
    password: Password
    root: PathLike | None
    name: str | None
    progress: bool | OnProgress | None


def refuse_unknown(given: Mapping[str, object], *known: type) -> None:
    """Python does not check `Unpack[...]` when it runs, so a misspelt option would pass unseen."""
    names = [name for each in known for name in each.__annotations__]
    unknown = sorted(given.keys() - set(names))
    if unknown:
        raise UnknownOptionError(f"Unknown options: {', '.join(unknown)}. Choose from: {', '.join(names)}.")
