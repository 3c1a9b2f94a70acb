"""One thread that encodes whatever queries are waiting as a batch, and remembers recent ones."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from colpali_rag.ipc.forks import watch_forks
from colpali_rag.util.cache import LruCache
from colpali_rag.util.vectors import Vectors

_BATCH = 32
_REMEMBERED = 512


class _Query(NamedTuple):
    text: str
    tokens: Any
    future: Future[Vectors]


class QueryBatcher:
    def __init__(self) -> None:
        self._recent = LruCache[Vectors](_REMEMBERED, lambda _: 1)
        self.forked()
        watch_forks(self)

    def forked(self) -> None:
        self._thread = ThreadPoolExecutor(1, "colpali-rag-queries")
        self._waiting: list[_Query] = []
        self._lock = threading.Lock()

    def submit(
        self, queries: Sequence[tuple[str, Any]], encode: Callable[[list[Any]], list[Vectors]]
    ) -> list[Future[Vectors]]:
        """Each query is its text and its tokens. A future that is cancelled in time costs nothing."""
        futures: list[Future[Vectors]] = [Future() for _ in queries]
        with self._lock:
            for (text, tokens), future in zip(queries, futures, strict=True):
                if (known := self._recent.get(text)) is not None:
                    future.set_result(known.copy())
                else:
                    self._waiting.append(_Query(text, tokens, future))
            if self._waiting:
                self._thread.submit(self._drain, encode)
        return futures

    def _drain(self, encode: Callable[[list[Any]], list[Vectors]]) -> None:
        while self._waiting:
            with self._lock:
                taken = self._waiting[:_BATCH]
                del self._waiting[:_BATCH]
            batch = [query for query in taken if query.future.set_running_or_notify_cancel()]
            if batch:
                self._run(batch, encode)

    def _run(self, batch: list[_Query], encode: Callable[[list[Any]], list[Vectors]]) -> None:
        try:
            results = encode([query.tokens for query in batch])
        except Exception as error:
            if len(batch) == 1:
                batch[0].future.set_exception(error)
            else:  # One caller's bad query, or a batch too large for memory, must not fail the others.
                self._run(batch[: len(batch) // 2], encode)
                self._run(batch[len(batch) // 2 :], encode)
            return
        for query, vectors in zip(batch, results, strict=True):
            self._recent.put(query.text, vectors.copy())
            query.future.set_result(vectors)
