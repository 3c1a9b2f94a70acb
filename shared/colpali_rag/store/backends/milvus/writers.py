"""Milvus has no conditional write, so an index takes one writing process at a time. This notices a second."""

import json
import os
import socket
import threading
import time
import uuid
from typing import Any

from colpali_rag.errors import StoreError
from colpali_rag.ipc.forks import watch_forks
from colpali_rag.store.backends.milvus.expressions import among
from colpali_rag.store.backends.milvus.schema import DATA, NO_SPARSE
from colpali_rag.store.backends.milvus.transport import Transport

CLAIM = "writer"
_LOOK_SECONDS = 2
_HELD_SECONDS = 60


class _Process:
    """What all the handles of this process share. With the lock, a read and the write after it are one step."""

    def __init__(self) -> None:
        self.forked()
        watch_forks(self)

    def forked(self) -> None:
        self.token = uuid.uuid4().hex
        self.lock = threading.RLock()


process = _Process()


class WriterClaim:
    """A row among the blocks that says who wrote last, and when."""

    def __init__(self, transport: Transport, blocks: str) -> None:
        self._transport = transport
        self._blocks = blocks
        self._renewed: float | None = None

    def renew(self) -> None:
        """Called before each change to a document or a page."""
        if self._renewed is not None and time.monotonic() - self._renewed < _LOOK_SECONDS:
            return
        held = self._read()
        if held and held["token"] != process.token and time.time() - held["at"] < _HELD_SECONDS and not _is_dead(held):
            raise StoreError(
                f"Process {held['pid']} on {held['host']} is writing to this index, and Milvus takes one writer at a "
                f"time. Try again once it has closed the index, or has written nothing for {_HELD_SECONDS} seconds."
            )
        ours = {"token": process.token, "host": socket.gethostname(), "pid": os.getpid(), "at": time.time()}
        self._transport.upsert(self._blocks, [{"id": CLAIM, DATA: json.dumps(ours), "unused": NO_SPARSE}])
        self._renewed = time.monotonic()

    def give_back(self) -> None:
        if self._renewed is not None:
            self._renewed = None
            if self._read().get("token") == process.token:
                self._transport.call("delete", self._blocks, ids=[CLAIM])

    def _read(self) -> dict[str, Any]:
        rows = self._transport.query(self._blocks, among("id", [CLAIM]), [DATA], 1)
        return dict(json.loads(rows[0][DATA])) if rows else {}


def _is_dead(held: dict[str, Any]) -> bool:
    """A killed run on this machine need not be waited for."""
    if os.name != "posix" or held["host"] != socket.gethostname():
        return False
    try:
        os.kill(held["pid"], 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
