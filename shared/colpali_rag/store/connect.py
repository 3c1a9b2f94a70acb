"""Open the store at a location."""

import re

from colpali_rag.errors import InputError, require_positive
from colpali_rag.store.backends.base import ServerOptions
from colpali_rag.store.backends.registry import Location, driver_for, takes_many_machines
from colpali_rag.store.store import Store

__all__ = ["Location", "ServerOptions", "collections_at", "connect", "takes_many_machines"]


def connect(location: Location, collection: str, create: bool, options: ServerOptions) -> Store:
    if not isinstance(collection, str) or not re.fullmatch(r"[A-Za-z0-9][\w-]{0,99}", collection, re.ASCII):
        raise InputError(f"A collection's name is letters, digits, _ and -, not {collection!r}.")
    for name in ("grpc_port", "shards", "replicas"):
        if getattr(options, name) is not None:
            require_positive(name, getattr(options, name))
    return Store(driver_for(location).connect(location, collection, create, options))


def collections_at(location: Location, options: ServerOptions) -> list[str]:
    return driver_for(location).list_collections(location, options)
