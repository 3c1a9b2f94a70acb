"""Spread many small matrix products over the cores, a page to each."""

import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from colpali_rag.ipc.worker import usable_cores

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

# The limit is the whole process's, so only the first of overlapping callers sets it and takes it back.
_limiting = threading.Lock()


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """BLAS's own threads gain little on one page, and spin afterwards on cores that others need."""
    with ExitStack() as cleanup:
        if _limiting.acquire(blocking=False):
            cleanup.callback(_limiting.release)
            cleanup.enter_context(_blas().limit(limits=1))
        yield


def in_parallel(work: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    with single_threaded_blas(), ThreadPoolExecutor(usable_cores(), "colpali-rag-codes") as pool:
        return list(pool.map(work, items))
