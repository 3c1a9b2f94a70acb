"""Open the store at a location. A process's handles on one collection of a folder share one store."""

import os
import re
import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from colpali_rag.errors import InputError, require_positive
from colpali_rag.ipc.forks import watch_forks
from colpali_rag.store.backends.qdrant_edge.backend import EmbeddedBackend
from colpali_rag.store.backends.qdrant_edge.folder import collections_in, prepare_folder
from colpali_rag.store.models import ServerOptions
from colpali_rag.store.store import Store
from colpali_rag.util.urls import is_url


@dataclass
class _Shared:
    backend: EmbeddedBackend
    store: Store
    users: int = 0


_open: dict[Path, _Shared] = {}


class _Guard:
    def __init__(self) -> None:
        self.forked()
        watch_forks(self)

    def forked(self) -> None:
        self.lock = threading.RLock()  # Re-entrant, since garbage collection may release a handle at any moment.


_guard = _Guard()


def connect(
    location: object, collection: str, create: bool, options: ServerOptions
) -> tuple[Store, Callable[[], None]]:
    """Return the store, and the function that gives it up."""
    if not isinstance(collection, str) or not re.fullmatch(r"[A-Za-z0-9][\w-]{0,99}", collection, re.ASCII):
        raise InputError(f"A collection's name is letters, digits, _ and -, not {collection!r}.")
    for name in ("grpc_port", "shards", "replicas"):
        if getattr(options, name) is not None:
            require_positive(name, getattr(options, name))
    if not isinstance(location, str | os.PathLike) or is_url(os.fspath(location)):
        from colpali_rag.store.backends.qdrant_server.backend import (
            ServerBackend,  # qdrant-client takes a second to import.
        )

        server = ServerBackend(location, collection, create, options)
        return Store(server), server.close
    if options.shards or options.replicas or options.quantize:
        raise InputError("shards, replicas and quantize need a Qdrant server. Give its URL as the index.")
    if not os.fspath(location):
        raise InputError("The index location is empty. Give a folder or a Qdrant URL.")
    with _guard.lock:
        folder = prepare_folder(Path(location).expanduser().resolve(), collection, create)
        if folder in _open and not _open[folder].backend.in_place():
            _open.pop(folder).backend.close()
        if folder not in _open:
            backend = EmbeddedBackend(folder)
            _open[folder] = _Shared(backend, Store(backend, backend.locks, folder))
        shared = _open[folder]
        shared.users += 1

    def release() -> None:
        with _guard.lock:
            shared.users -= 1
            if not shared.users:
                if _open.get(folder) is shared:
                    del _open[folder]
                shared.backend.close()

    return shared.store, release


def collections_at(location: object, options: ServerOptions) -> list[str]:
    if isinstance(location, str | os.PathLike) and not is_url(os.fspath(location)):
        return collections_in(Path(location).expanduser().resolve())
    from colpali_rag.store.backends.qdrant_server.backend import collections_on
    from colpali_rag.store.backends.qdrant_server.transport import Transport

    with closing(Transport(location, options)) as transport:
        return collections_on(transport)
