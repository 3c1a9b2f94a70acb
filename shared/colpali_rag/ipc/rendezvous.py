"""How a process reaches another that serves a folder. Only those who may write to the folder can.

The caller listens on a Unix socket in the folder, and the server, which keeps looking for those, connects to it. A
socket of the server's own would stay there while it ran and after a kill, and `shutil.copytree` fails on one.
"""

import os
import socket
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

if sys.platform != "win32":
    import fcntl

HAS_UNIX_SOCKETS = sys.platform != "win32"
LOOK_SECONDS = 0.05
_LONGEST_ADDRESS = 100


def try_lock(descriptor: int) -> bool:
    """A server holds a lock, so a caller that gets it knows that there is none."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def share_lock(descriptor: int) -> None:
    fcntl.flock(descriptor, fcntl.LOCK_SH)


class ConnectionRequest:
    """A client's socket in the folder, on which it waits for the server called `name` to connect."""

    def __init__(self, folder: Path, name: str) -> None:
        self._path = folder / f".{name}-{os.urandom(6).hex()}.sock"
        self._listener = socket.socket(socket.AF_UNIX)
        temporary = self._path.with_suffix(".new")
        try:
            with _address(temporary) as address:
                self._listener.bind(address)
            _admit_writers(temporary)
            self._listener.listen()
            temporary.rename(self._path)
        except BaseException:
            self._listener.close()
            temporary.unlink(missing_ok=True)
            raise

    def answer(self) -> socket.socket | None:
        """None if there is none yet. Raises `ConnectionError` if the server tried and failed."""
        was_seen = not self._path.exists()
        self._listener.settimeout(LOOK_SECONDS)
        try:
            return self._listener.accept()[0]
        except TimeoutError:
            if was_seen:
                raise ConnectionError("that process cannot connect to this one") from None
            return None

    def close(self) -> None:
        self._path.unlink(missing_ok=True)
        self._listener.close()


def accept_requests(folder: Path, name: str) -> Iterator[socket.socket]:
    """A connection to each process that is waiting now."""
    try:
        entries = os.listdir(folder)
    except OSError:
        return
    for entry in entries:
        if entry.startswith(f".{name}-") and entry.endswith(".sock"):
            connected = _connect(folder / entry)
            with suppress(OSError):
                (folder / entry).unlink()
            if connected:
                yield connected


def _connect(path: Path) -> socket.socket | None:
    connected = socket.socket(socket.AF_UNIX)
    connected.settimeout(1)
    with suppress(OSError), _address(path) as address:
        if stat.S_ISSOCK(path.lstat().st_mode):
            # A link could lead out of the folder.
            connected.connect(address)
            return connected
    connected.close()
    return None


def _admit_writers(path: Path) -> None:
    """Give a socket the owners and the write permissions of its folder, as far as this user can."""
    folder = path.parent.stat()
    for owner in (-1, folder.st_uid):
        with suppress(PermissionError):
            os.chown(path, owner, folder.st_gid, follow_symlinks=False)
    is_its_group = path.stat().st_gid == folder.st_gid or folder.st_mode & stat.S_IWOTH
    path.chmod(0o600 | folder.st_mode & (0o022 if is_its_group else 0))


@contextmanager
def _address(path: Path) -> Iterator[str]:
    if len(os.fsencode(path)) <= _LONGEST_ADDRESS:
        yield str(path)
        return
    # TMPDIR may be long itself.
    with tempfile.TemporaryDirectory(dir="/tmp") as short:
        os.symlink(path.parent, f"{short}/to")
        yield f"{short}/to/{path.name}"
