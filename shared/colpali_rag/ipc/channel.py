"""Messages between two processes, which may belong to different users. A message can hold data, and never code."""

import functools
import io
import pickle
import socket
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from colpali_rag import errors
from colpali_rag.ipc.forks import watch_forks

_LENGTH = struct.Struct("!Q")
_PLAIN: dict[type, Callable[[Any], Any]] = {
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
    dict: dict,
    list: list,
    tuple: tuple,
}


class GoneError(Exception):
    """The other process has ended, or hung up."""


class Channel:
    """One thread at a time may send or receive. Messages hold plain values, arrays, and the classes in `allowed`."""

    def __init__(self, connected: socket.socket, allowed: tuple[type, ...] = ()) -> None:
        connected.settimeout(None)
        self._socket = connected
        self._allowed = allowed
        self._on_silence: Callable[[], None] = lambda: None
        watch_forks(self)

    def send(self, value: object) -> None:
        buffer = io.BytesIO()
        buffer.seek(_LENGTH.size)
        _Writer(buffer, self._allowed).dump(value)
        message = buffer.getbuffer()
        _LENGTH.pack_into(message, 0, len(message) - _LENGTH.size)
        while message:
            message = message[self._move(self._socket.send, message, getattr(socket, "MSG_NOSIGNAL", 0)) :]

    def receive(self) -> Any:
        (length,) = _LENGTH.unpack(self._read(_LENGTH.size))
        return _Reader(io.BytesIO(self._read(length)), self._allowed).load()

    @contextmanager
    def watched(self, seconds: float, on_silence: Callable[[], None]) -> Iterator[None]:
        """Call `on_silence`, which may raise, each time that nothing has moved for so long."""
        self._on_silence = on_silence
        self._move(self._socket.settimeout, seconds)
        yield
        self._socket.settimeout(None)

    def has_news(self, seconds: float) -> bool:
        """Whether a message, or the end, came in that time."""
        with suppress(OSError):
            self._socket.settimeout(seconds)
            try:
                self._socket.recv(1, socket.MSG_PEEK)
            except (TimeoutError, BlockingIOError):
                return False
            finally:
                self._socket.settimeout(None)
        return True

    def hang_up(self) -> None:
        """From any thread."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._socket.close()

    forked = __del__ = close

    def _read(self, length: int) -> bytes:
        parts = []
        while length:
            parts.append(self._move(self._socket.recv, min(length, 1 << 20)))
            if not parts[-1]:
                raise GoneError
            length -= len(parts[-1])
        return b"".join(parts)

    def _move(self, call: Callable[..., Any], *args: Any) -> Any:
        while True:
            try:
                return call(*args)
            except TimeoutError:
                if self._socket.gettimeout() is None:
                    # A caller's alarm raised it.
                    raise
                self._on_silence()
            except OSError:
                raise GoneError from None


def reply_of(call: Callable[[], object]) -> tuple[str | None, object]:
    """The result, or the name and words of the error."""
    try:
        return None, call()
    except BaseException as error:
        # A Rust panic is not an Exception.
        return type(error).__name__, str(error)


def result_of(reply: tuple[str | None, Any], other: type[Exception]) -> Any:
    """Raises one of our errors as itself, and any `other` as that."""
    name, value = reply
    if name is None:
        return value
    kind = getattr(errors, name, None)
    if isinstance(kind, type) and issubclass(kind, errors.ColPaliRagError):
        raise kind(value)
    raise other(f"{name}: {value}")


@functools.cache
def own_version() -> str:
    """Two processes work together only if they have the same."""
    # It is slow to import, and the engine has no need of it.
    from importlib import metadata

    try:
        return metadata.version(errors.distribution_name())
    except metadata.PackageNotFoundError:
        return "unknown"


def _array(data: bytearray, dtype: str, shape: tuple[int, ...]) -> Any:
    # Unlike numpy's own pickles, this cannot make objects.
    return np.frombuffer(data, dtype).reshape(shape)


class _Writer(pickle.Pickler):
    def __init__(self, file: io.BytesIO, allowed: tuple[type, ...]) -> None:
        super().__init__(file, 5)
        self._allowed = allowed

    def reducer_override(self, value: Any) -> Any:
        if type(value) in self._allowed:
            return NotImplemented
        if isinstance(value, np.ndarray):
            return _array, (bytearray(value.tobytes()), value.dtype.str, value.shape)
        if isinstance(value, np.generic):
            value = value.item()
        # A caller's subclass, such as an enum, goes as its value.
        for kind, plain in _PLAIN.items():
            if isinstance(value, kind):
                return kind, (plain(value),)
        return NotImplemented


class _Reader(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, allowed: tuple[type, ...]) -> None:
        super().__init__(file)
        self._known: tuple[Any, ...] = (_array, *_PLAIN, *allowed)

    def find_class(self, module: str, name: str) -> Any:
        for known in self._known:
            if (known.__module__, known.__qualname__) == (module, name):
                return known
        raise pickle.UnpicklingError(f"a message may not hold {module}.{name}")
