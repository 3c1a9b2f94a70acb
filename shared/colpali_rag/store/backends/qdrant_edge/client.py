"""A process's link to the engine of one collection. Both kinds start it again when it has died."""

import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from pathlib import Path
from typing import IO, Any

from colpali_rag.errors import StoreError
from colpali_rag.ipc.channel import Channel, GoneError, own_version, result_of
from colpali_rag.ipc.forks import no_fork
from colpali_rag.ipc.rendezvous import ConnectionRequest, try_lock
from colpali_rag.ipc.worker import WorkerFailedError, WorkerProcess, child_environment
from colpali_rag.store.backends.qdrant_edge.daemon import CARRIED, DROP, LEAVE, SOCKET_NAME
from colpali_rag.store.backends.qdrant_edge.folder import disk_errors, hold
from colpali_rag.store.backends.qdrant_edge.liveness import BEAT_SECONDS, LOCK, LOG, Watchdog

_ATTEMPTS = 4
# Every other call leaves the same state when it is made twice.
_NOT_REPEATED = {"rebuild"}
_LONGEST_LOG = 1 << 20
_started: dict[Path, subprocess.Popen[bytes]] = {}


class SharedLink:
    """A connection to the folder's shared engine, for one thread at a time."""

    def __init__(self, folder: Path, check: Callable[[], None], on_join: Callable[[], None]) -> None:
        self._folder = folder
        self._check = check
        self._on_join = on_join
        self._channel: Channel | None = None

    def call(self, method: str, *args: Any) -> Any:
        return result_of(self._exchange(method, args), WorkerFailedError)

    def close(self, drop: bool) -> None:
        """If this was its last client, the engine has sealed its files and ended on return."""
        farewell, is_last = self._exchange(DROP if drop else LEAVE, ())
        self._see_off(is_last)
        result_of(farewell, WorkerFailedError)

    def disconnect(self) -> None:
        channel, self._channel = self._channel, None
        if channel:
            channel.close()

    def _exchange(self, method: str, args: tuple[Any, ...]) -> Any:
        for _ in range(_ATTEMPTS):
            was_sent = False
            try:
                channel = self._channel or self._join()
                with self._watched(channel):
                    channel.send((method, args))
                    was_sent = True
                    return channel.receive()
            except GoneError:
                self.disconnect()
                if was_sent and method in _NOT_REPEATED:
                    break
            except BaseException:
                # After Ctrl-C the next call would take this one's reply for its own.
                self.disconnect()
                raise
        self._check()
        raise WorkerFailedError("its process crashed")

    def _join(self) -> Channel:
        self._check()
        with disk_errors(self._folder.parent):
            self._channel = channel = _reach(self._folder.parent, self._check)
        with self._watched(channel):
            channel.send((own_version(), self._folder.name))
            reply = channel.receive()
        if reply[0] is not None:
            with suppress(GoneError):
                self._see_off(channel.receive()[1])
        result_of(reply, WorkerFailedError)
        self._on_join()
        return channel

    def _watched(self, channel: Channel) -> AbstractContextManager[None]:
        return channel.watched(BEAT_SECONDS, Watchdog(self._folder.parent).check)

    def _see_off(self, is_last: bool) -> None:
        if is_last and self._channel:
            with suppress(GoneError):
                # Its end of the connection closes as it ends.
                self._channel.receive()
            process = _started.get(self._folder.parent)
            if process:
                # Another thread may just have started the next.
                with suppress(subprocess.TimeoutExpired):
                    process.wait(1)
        self.disconnect()


class PrivateLink:
    """A connection to an engine of this process's own, where there are no Unix sockets. Other processes are refused."""

    def __init__(self, folder: Path, on_join: Callable[[], None]) -> None:
        self._lock = hold(folder)
        self._child = WorkerProcess("colpali_rag.store.backends.qdrant_edge.shards:Shards", folder)
        self._on_join: Callable[[], None] | None = on_join

    def call(self, method: str, *args: Any) -> Any:
        result = self._child.call(method, *args)
        if self._on_join:
            self._on_join()
            self._on_join = None
        return result

    def close(self, drop: bool) -> None:
        """To drop the collection is left to the caller, since Windows cannot move a folder with open files."""
        self._child.call("close")

    def disconnect(self) -> None:
        self._child.kill()
        self._lock.release()


def _reach(root: Path, check: Callable[[], None]) -> Channel:
    """Connect to the folder's engine, or start it if there is none, or once it has ended."""
    with ExitStack() as cleanup:
        request = None
        watchdog = Watchdog(root)
        while not (channel := _start(root)):
            try:
                request = request or cleanup.enter_context(closing(ConnectionRequest(root, SOCKET_NAME)))
                connected = request.answer()
            except OSError as error:
                check()
                raise StoreError(
                    f"The index at {root} is open in another process, which this one cannot reach "
                    f"({error.strerror or error}). Sharing a folder needs one machine, and a disk that can hold Unix "
                    "sockets. Close it there, share it with `colpali-rag serve`, or use a Qdrant server."
                ) from error
            if connected:
                return Channel(connected, CARRIED)
            check()
            watchdog.check()
        return channel


def _start(root: Path) -> Channel | None:
    """None if an engine is running."""
    with no_fork, (root / LOCK).open("ab") as lock:
        if not try_lock(lock.fileno()):
            return None
        ours, theirs = socket.socketpair()
        channel = Channel(ours, CARRIED)
        with theirs, _open_log(root) as log:
            handed = (lock.fileno(), theirs.fileno())
            program = "from colpali_rag.store.backends.qdrant_edge.daemon import main; main()"
            # It may outlive this process, so it gets none of its pipes, signals or working folder.
            _started[root] = process = subprocess.Popen(
                [sys.executable, "-P", "-c", program, root, *map(str, handed)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=log,
                cwd=os.sep,
                env=child_environment(),
                pass_fds=handed,
                start_new_session=True,
            )

    # No thread can start while Python exits, and then none is needed.
    with suppress(RuntimeError):
        threading.Thread(target=_reap, args=(root, process), name="colpali-rag-engine", daemon=True).start()
    return channel


def _open_log(root: Path) -> IO[bytes]:
    """The engine's stderr. What an engine that crashed wrote there stays, until the file has grown long."""
    path = root / LOG
    try:
        return path.open("wb" if path.exists() and path.stat().st_size > _LONGEST_LOG else "ab")
    except OSError:
        # An index on a full disk must still open.
        return open(os.devnull, "wb")


def _reap(root: Path, process: subprocess.Popen[bytes]) -> None:
    process.wait()
    if _started.get(root) is process:
        del _started[root]
