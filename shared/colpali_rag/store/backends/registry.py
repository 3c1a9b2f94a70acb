"""Which back end serves a location. A new one is a folder here and a line in `BACKENDS`."""

import importlib
import os
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias, Union

from colpali_rag.errors import InputError
from colpali_rag.store.backends.base import Backend, ServerOptions
from colpali_rag.util.urls import is_url

if TYPE_CHECKING:
    from pymilvus import MilvusClient
    from qdrant_client import QdrantClient

Location: TypeAlias = Union[str, os.PathLike[str], "QdrantClient", "MilvusClient"]


class Driver(Protocol):
    """The two functions of a back end's module."""

    def connect(self, location: Any, collection: str, create: bool, options: ServerOptions) -> Backend: ...
    def list_collections(self, location: Any, options: ServerOptions) -> list[str]: ...


class Registration(NamedTuple):
    """A back end's module, which is imported at first use, and the locations that it takes."""

    module: str
    # The scheme of a folder is "".
    schemes: tuple[str, ...]
    client_class: str | None = None
    # Whether writers on several machines may share an index.
    many_machines: bool = False


BACKENDS = [
    Registration("colpali_rag.store.backends.qdrant_edge.backend", ("",)),
    Registration(
        "colpali_rag.store.backends.qdrant_server.backend", ("http", "https"), "QdrantClient", many_machines=True
    ),
    Registration("colpali_rag.store.backends.milvus.backend", ("milvus+http", "milvus+https"), "MilvusClient"),
]


def driver_for(location: object) -> Driver:
    scheme = _scheme_of(location)
    classes = [each.__name__ for each in type(location).__mro__]
    for each in BACKENDS:
        if scheme in each.schemes or each.client_class in classes:
            return importlib.import_module(each.module)

    clients = "".join(f"a {each.client_class}, " for each in BACKENDS if each.client_class)
    schemes = " or ".join(scheme for each in BACKENDS for scheme in each.schemes if scheme)
    raise InputError(f"An index is a folder, {clients}or a URL that begins with {schemes}.")


def takes_many_machines(location: object) -> bool:
    return any(each.many_machines and _scheme_of(location) in each.schemes for each in BACKENDS)


def _scheme_of(location: object) -> str | None:
    if not isinstance(location, str | os.PathLike):
        return None
    text: str = os.fspath(location)
    return text.partition("://")[0].lower() if is_url(text) else ""
