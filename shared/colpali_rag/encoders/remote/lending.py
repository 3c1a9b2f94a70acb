"""Lend an encoder to the other processes that use a folder, and borrow one from them."""

import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from colpali_rag.encoders.base import BaseEncoder
from colpali_rag.encoders.remote.calls import CALLS, ProxyEncoder
from colpali_rag.errors import ColPaliRagError, ModelError
from colpali_rag.ipc.channel import Channel, GoneError, own_version, reply_of, result_of
from colpali_rag.ipc.forks import no_fork, watch_forks
from colpali_rag.ipc.rendezvous import LOOK_SECONDS, ConnectionRequest, accept_requests, share_lock, try_lock
from colpali_rag.types import ModelInfo

logger = logging.getLogger(__name__)

_SOCKET_NAME = "model"
_LOCK = "model.lock"
_PATIENCE_SECONDS = 5.0  # A lender that answers no request for this long has been stopped.
_CLOSING_SECONDS = 10


class Lender:
    """Answers borrowers until it is closed. `encoder` is not called before the first of them asks."""

    def __init__(self, folder: Path, encoder: Callable[[], BaseEncoder]) -> None:
        self._folder = folder
        self._encoder = encoder
        self._version = own_version()
        self._borrowers: dict[Channel, threading.Thread] = {}
        self._stop = threading.Event()
        with no_fork:
            self._lock = (folder / _LOCK).open("a+b", buffering=0)
            watch_forks(self)
        share_lock(self._lock.fileno())
        self._acceptor = threading.Thread(target=self._admit, name="colpali-rag-lend", daemon=True)
        self._acceptor.start()

    def close(self) -> None:
        self._lock.close()
        self._stop.set()
        self._acceptor.join()
        borrowers = dict(self._borrowers)
        for channel in borrowers:
            channel.hang_up()
        deadline = time.monotonic() + _CLOSING_SECONDS
        for thread in borrowers.values():  # Python may crash if it exits while a thread is inside the model.
            thread.join(max(deadline - time.monotonic(), 0))

    def forked(self) -> None:
        self._lock.close()
        self._stop = threading.Event()

    def _admit(self) -> None:
        while not self._stop.wait(LOOK_SECONDS):
            with suppress(OSError):
                for caller in accept_requests(self._folder, _SOCKET_NAME):
                    channel = Channel(caller)
                    thread = threading.Thread(
                        target=self._attend, args=(channel,), name="colpali-rag-lend", daemon=True
                    )
                    self._borrowers[channel] = thread
                    thread.start()

    def _attend(self, channel: Channel) -> None:
        with closing(channel), suppress(Exception):  # It has gone, or sent what is no message.
            channel.send(self._version)
            while True:
                channel.send(reply_of(partial(self._run, *channel.receive())))
        del self._borrowers[channel]

    def _run(self, call: str, args: tuple[Any, ...]) -> Any:
        return CALLS[call](self._encoder(), *args)


class Borrowed(ProxyEncoder):
    """Another process's encoder, under its own name. Once no one lends it, `instead` loads it here."""

    def __init__(
        self, folder: Path, channel: Channel, described: dict[str, Any], instead: Callable[[BaseEncoder], BaseEncoder]
    ) -> None:
        self.info = ModelInfo(**described["info"])
        self.probe = described["probe"]
        self.page_edge = described["page_edge"]
        self.batch_size = described["batch_size"]
        self._folder = folder
        self._instead = instead
        self._is_given_back = False
        self._own: BaseEncoder | None = None
        self._idle = [channel]  # One for each thread that calls, so that a query does not wait behind pages.

    def give_back(self) -> None:
        """From the next call on, the model runs here."""
        self._is_given_back = True

    def _call(self, call: str, argument: Any) -> Any:
        for _ in range(len(self._idle) + 1):  # Each idle one may be stale, and another process may lend by now.
            channel = None if self._is_given_back else self._channel()
            if channel is None:
                break
            try:
                reply = _ask(self._folder, channel, call, (argument,))
            except GoneError:
                continue
            self._idle.append(channel)
            return result_of(reply, ModelError)

        # If it cannot be loaded here, the next call looks for a lender again.
        if self._own is None:
            logger.info("No process lends %s any longer, so it is loaded here.", self.info.name)
            self._own = self._instead(self)
            self.info = self._own.info
        self.give_back()
        return CALLS[call](self._own, argument)

    def _channel(self) -> Channel | None:
        with suppress(IndexError):
            return self._idle.pop()
        found = _find(self._folder)
        return found[0] if found and found[1]["probe"] == self.probe else None


def borrow(folder: Path, instead: Callable[[BaseEncoder], BaseEncoder]) -> Borrowed | None:
    found = _find(folder)
    return Borrowed(folder, *found, instead) if found else None


def _find(folder: Path) -> tuple[Channel, dict[str, Any]] | None:
    """A lender of this version whose model loads, with what it says of that."""
    channel = _connect(folder)
    with suppress(GoneError, ColPaliRagError):
        if channel and channel.has_news(_PATIENCE_SECONDS) and channel.receive() == own_version():
            return channel, result_of(_ask(folder, channel, "describe", ()), ModelError)
    return None


def _ask(folder: Path, channel: Channel, call: str, args: tuple[Any, ...]) -> Any:
    """A model may take any time, so this waits for as long as its lender shows signs of life."""

    def check_alive() -> None:
        if _connect(folder) is None:
            raise GoneError

    try:
        with channel.watched(_PATIENCE_SECONDS, check_alive):
            channel.send((call, args))
            return channel.receive()
    except BaseException:
        channel.close()
        raise


def _connect(folder: Path) -> Channel | None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    with suppress(OSError):
        if _is_lent(folder):
            with closing(ConnectionRequest(folder, _SOCKET_NAME)) as request:
                while time.monotonic() < deadline and _is_lent(folder):
                    if connected := request.answer():
                        return Channel(connected)
    return None


def _is_lent(folder: Path) -> bool:
    with no_fork:
        descriptor = os.open(folder / _LOCK, os.O_RDWR)
        try:
            return not try_lock(descriptor)
        finally:
            os.close(descriptor)
