"""The engine: the one process that runs Qdrant Edge for a folder, for all its collections and clients."""

import faulthandler
import os
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, get_args

from colpali_rag.errors import StoreError
from colpali_rag.ipc.channel import Channel, GoneError, reply_of
from colpali_rag.ipc.rendezvous import LOOK_SECONDS, accept_requests
from colpali_rag.store.backends.base import Point
from colpali_rag.store.backends.conditions import Condition
from colpali_rag.store.backends.qdrant_edge.folder import discard, hold, is_at
from colpali_rag.store.backends.qdrant_edge.liveness import LOCK, Heartbeat
from colpali_rag.util.vectors import Sparse

SOCKET_NAME = "engine"
CARRIED = (Point, Sparse, *get_args(Condition))
LEAVE = "leave"
DROP = "drop"


class _Collection:
    """One collection in the engine, which is open while it has clients. Use it only with `turn` held."""

    def __init__(self, folder: Path) -> None:
        self.turn = threading.Lock()
        self._folder = folder
        self._clients: set[Channel] = set()
        self._cleanup = ExitStack()
        self._shards: Any = None
        self._identity: os.stat_result | None = None

    def join(self, client: Channel) -> None:
        if not self._clients:
            # It is imported here, so that the client hears if that fails.
            from colpali_rag.store.backends.qdrant_edge.shards import Shards

            with ExitStack() as cleanup:
                lock = hold(self._folder)
                cleanup.callback(lock.release)
                self._shards = Shards(self._folder)
                cleanup.callback(self._shards.abandon)
                self._identity = os.stat(lock.lock_file)
                self._cleanup = cleanup.pop_all()
        self._clients.add(client)

    def call(self, client: Channel, method: str, args: tuple[Any, ...]) -> Any:
        if client not in self._clients:
            raise StoreError(f"The collection {self._folder.name!r} has been dropped. Open it again.")
        if method.startswith("_") or method in ("close", "abandon"):
            raise StoreError(f"The storage engine has no call {method!r}.")
        return getattr(self._shards, method)(*args)

    def leave(self, client: Channel) -> None:
        has_joined = client in self._clients
        self._clients.discard(client)
        if has_joined and not self._clients:
            self._identity = None
            with self._cleanup:
                self._shards.close()
        elif has_joined:
            self._shards.flush()

    def drop(self, client: Channel) -> None:
        """Close it for all its clients, and take its folder away. The other collections go on as they are."""
        self._clients &= {client}
        self.leave(client)
        discard(self._folder)

    def in_place(self) -> bool:
        identity = self._identity
        return identity is None or is_at(identity, self._folder / "index.lock") or identity is not self._identity


class _Engine:
    """The server loop of the engine.

    Each client has a thread, which holds no lock while it reads or writes a message. So a stopped one delays nobody.
    """

    def __init__(self, root: Path, lock: int) -> None:
        self._root = root
        self._identity = os.fstat(lock)
        self._heartbeat = Heartbeat(lock)
        self._version: str | None = None
        self._collections: dict[str, _Collection] = {}
        self._clients = 0
        self._guard = threading.Lock()

    def run(self, first: socket.socket) -> None:
        with self._guard:
            self._admit(first)
        while True:
            time.sleep(LOOK_SECONDS)
            self._end_if_moved()
            # Out of descriptors, the callers wait for a client to leave.
            with self._guard, suppress(OSError):
                for caller in accept_requests(self._root, SOCKET_NAME):
                    self._admit(caller)

    def _admit(self, connected: socket.socket) -> None:
        self._clients += 1
        threading.Thread(target=self._attend, args=(Channel(connected, CARRIED),), daemon=True).start()

    def _attend(self, client: Channel) -> None:
        farewell = None
        try:
            version, name = client.receive()
            collection = self._collection(name)
            ending = collection.leave
            try:
                reply = self._in_turn(collection, partial(self._join, client, version, collection))
                client.send(reply)
                if reply[0] is None and self._serve(client, collection) == DROP:
                    ending = collection.drop
            finally:
                farewell = self._in_turn(collection, partial(ending, client))
        except GoneError:
            pass
        except Exception:
            # The client sent what is no message, or there is a fault here. The others are still served.
            traceback.print_exc()

        with self._guard:
            self._clients -= 1
            if not self._clients:
                # The client may not be reading, and must not keep the engine alive.
                threading.Timer(1, os._exit, [0]).start()
                _say(client, (farewell, True))
                os._exit(0)
        _say(client, (farewell, False))
        client.close()

    def _in_turn(self, collection: _Collection, work: Callable[[], object]) -> tuple[str | None, object]:
        with self._heartbeat.beating(), collection.turn:
            self._end_if_moved()
            return reply_of(work)

    def _collection(self, name: str) -> _Collection:
        if name not in os.listdir(self._root):
            raise GoneError
        return self._collections.setdefault(name, _Collection(self._root / name))

    def _join(self, client: Channel, version: str, collection: _Collection) -> None:
        # The engine has the version of its first client, which started it.
        self._version = self._version or version
        if version != self._version:
            raise StoreError(
                f"The index at {self._root} is open in another process, with colpali-rag {self._version}, and this "
                f"is {version}. Close it there, or use the same version in both."
            )
        collection.join(client)

    def _serve(self, client: Channel, collection: _Collection) -> str:
        """Returns the message with which the client ended."""
        while True:
            method, args = client.receive()
            if method in (LEAVE, DROP):
                return str(method)

            with self._heartbeat.beating(), collection.turn:
                # A client sends nothing while it waits for a reply, so any news means that it has gone. Its locks
                # are free by then, and running its write this late could undo another client's.
                if client.has_news(0):
                    raise GoneError
                reply = reply_of(partial(collection.call, client, method, args))
            client.send(reply)

    def _end_if_moved(self) -> None:
        """As if killed, since Edge writes by path, and another index may be there now."""
        collections = list(self._collections.values())
        if not (is_at(self._identity, self._root / LOCK) and all(each.in_place() for each in collections)):
            os._exit(0)


def _say(client: Channel, message: object) -> None:
    with suppress(GoneError):
        client.send(message)


def main() -> None:
    """Its starter hands over the folder's lock, already held, and a connection to itself."""
    faulthandler.enable()
    root, lock, first = sys.argv[1:]
    _Engine(Path(root), int(lock)).run(socket.socket(fileno=int(first)))
