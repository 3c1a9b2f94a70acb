"""A cache that forgets what was used longest ago."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from colpali_rag.ipc.forks import watch_forks

_T = TypeVar("_T")


class LruCache(Generic[_T]):
    """It holds values until their sizes add up to `limit`. Any thread may use it."""

    def __init__(self, limit: int, size_of: Callable[[_T], int]) -> None:
        self._limit = limit
        self._size_of = size_of
        self.forked()
        watch_forks(self)

    def forked(self) -> None:
        """Another thread may have been changing it at the fork, so the child starts afresh."""
        self._size = 0
        self._items: OrderedDict[Hashable, _T] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> _T | None:
        with self._lock:
            if key in self._items:
                self._items.move_to_end(key)
            return self._items.get(key)

    def put(self, key: Hashable, value: _T) -> None:
        with self._lock:
            if key in self._items:
                self._size -= self._size_of(self._items.pop(key))
            self._size += self._size_of(value)
            self._items[key] = value
            while self._size > self._limit:
                self._size -= self._size_of(self._items.popitem(last=False)[1])
