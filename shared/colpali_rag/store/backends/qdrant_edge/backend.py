"""Open, list and drop the collections of a folder."""

import json
import logging
import os
import threading
from pathlib import Path

from colpali_rag.errors import InputError
from colpali_rag.ipc.forks import watch_forks
from colpali_rag.ipc.rendezvous import HAS_UNIX_SOCKETS
from colpali_rag.store.backends.base import Backend, Point, ServerOptions, TableName
from colpali_rag.store.backends.qdrant_edge import private_files, quarantine
from colpali_rag.store.backends.qdrant_edge.blobs import FolderBlobs
from colpali_rag.store.backends.qdrant_edge.folder import (
    collections_in,
    discard,
    mark,
    prepare_folder,
    remove_discarded,
    write_json,
)
from colpali_rag.store.backends.qdrant_edge.session import Session
from colpali_rag.store.backends.qdrant_edge.shards import Shards
from colpali_rag.store.backends.qdrant_edge.tables import EdgeCatalog, EdgePages

logger = logging.getLogger(__name__)

_REWRITE_BYTES = 512 << 20
# Edge asks for this much more than what it rewrites.
_EMPTY_SEGMENTS_BYTES = 192 << 20
_SPARE = "spare-settings.json"


class _OpenBackends:
    """The collections that this process has open. Its handles share each, since it may open a lock file only once."""

    def __init__(self) -> None:
        self.by_folder: dict[Path, EmbeddedBackend] = {}
        self.forked()
        watch_forks(self)

    def forked(self) -> None:
        # It is re-entrant, since garbage collection may release a handle at any moment.
        self.lock = threading.RLock()


_open = _OpenBackends()


def connect(location: str | os.PathLike[str], collection: str, create: bool, options: ServerOptions) -> Backend:
    if options.shards or options.replicas or options.quantize:
        raise InputError("shards, replicas and quantize need a Qdrant server. Give its URL as the index.")
    if not os.fspath(location):
        raise InputError("The index location is empty. Give a folder or a Qdrant URL.")

    with _open.lock:
        folder = prepare_folder(Path(location).expanduser().resolve(), collection, create)
        if folder in _open.by_folder and not _open.by_folder[folder].session.in_place():
            _open.by_folder[folder].shut()
        if folder not in _open.by_folder:
            _open.by_folder[folder] = EmbeddedBackend(folder)
        backend = _open.by_folder[folder]
        backend.handles += 1
    return backend


def list_collections(location: str | os.PathLike[str], options: ServerOptions) -> list[str]:
    return collections_in(Path(location).expanduser().resolve())


class EmbeddedBackend(Backend):
    """One collection of a folder: two Edge shards in the engine's process, and files beside them."""

    folder: Path
    blobs: FolderBlobs

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.handles = 0
        self.session = Session(folder)
        self.locks = self.session.locks
        self.pages = self.field_indexes = EdgePages(self.session)
        self.catalog = EdgeCatalog(self.session)
        self.blobs = FolderBlobs(folder, self.session.check_open, self.session.need_room)
        self.recovery = _FolderRecovery(self.session)

    def flush(self) -> None:
        self.blobs.flush()
        self.session.call(Shards.flush)

    def optimize(self) -> None:
        free = self.session.free_bytes()
        spare = free - self.session.reserve
        if spare < _REWRITE_BYTES and spare < _EMPTY_SEGMENTS_BYTES + 2 * private_files.segment_bytes(
            self.folder / "pages"
        ):
            logger.warning("Too little disk space to compact %s; leaving that for later.", self.folder)
        else:
            self.session.call(Shards.optimize)

    def mark_format(self) -> None:
        mark(self.folder.parent)

    def siblings(self) -> list[str]:
        return collections_in(self.folder.parent)

    def drop(self) -> None:
        self.session.check_open()
        with _open.lock:
            self.shut(drop=True)
            if not HAS_UNIX_SOCKETS:
                discard(self.folder)
        remove_discarded(self.folder.parent)

    def close(self) -> None:
        with _open.lock:
            self.handles -= 1
            if not self.handles:
                self.shut()

    def shut(self, drop: bool = False) -> None:
        """Close it for all its handles."""
        if _open.by_folder.get(self.folder) is self:
            del _open.by_folder[self.folder]
        self.session.close(self.blobs.flush, drop)


class _FolderRecovery:
    """A spare copy of the settings beside the shards, and the quarantine for their damaged parts."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._folder = session.folder

    def put_spare(self, record: Point) -> None:
        write_json(self._folder / _SPARE, {"id": record.id, "payload": record.payload})

    def get_spare(self) -> Point | None:
        try:
            return Point(**json.loads((self._folder / _SPARE).read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            return None

    def rebuild(self, table: TableName) -> None:
        self._session.need_room(private_files.segment_bytes(self._folder / "pages"))
        self._session.call(Shards.rebuild, table)
        self._session.known_damage = set(quarantine.cases(self._folder))

    def set_aside(self) -> list[str]:
        return [str(case) for case in quarantine.cases(self._folder)]
