"""Run a call that may never return."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

_T = TypeVar("_T")


def in_thread(call: Callable[..., _T], *args: object) -> Future[_T]:
    """Unlike an executor's thread, this one does not keep Python from exiting."""
    future: Future[_T] = Future()

    def run() -> None:
        try:
            future.set_result(call(*args))
        except Exception as error:
            future.set_exception(error)

    future.set_running_or_notify_cancel()
    threading.Thread(target=run, name="colpali-rag-call", daemon=True).start()
    return future
