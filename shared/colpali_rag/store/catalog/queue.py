"""The pages that wait for their vectors, or for OCR. They are the queue themselves, so it lasts as long as they do."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext, suppress

from colpali_rag.errors import StoreError
from colpali_rag.store.catalog.documents import Documents
from colpali_rag.store.catalog.key_values import KeyValues
from colpali_rag.store.catalog.lease import Lease
from colpali_rag.store.models import PageKey
from colpali_rag.store.pages import Pages
from colpali_rag.store.selection import ALL_PAGES, Selection

_WANTED = "wanted"
_MOST_WANTED = 64


class Queue:
    """The pages that wait for one job: their order, whose turn it is to work on them, and the last failure."""

    def __init__(
        self, job: str, waiting: Callable[[Selection], Selection], pages: Pages, documents: Documents, values: KeyValues
    ) -> None:
        self.waiting = waiting
        self._failure = f"{job} failure"
        self._pages = pages
        self._documents = documents
        self._values = values
        self._lease = Lease(values, documents.writers, job)

    def count(self, selection: Selection = ALL_PAGES) -> int:
        if not self._pages.count(self.waiting(ALL_PAGES)):
            # This is the usual case, and takes one call.
            return 0
        return self._pages.count(self._visible(selection))

    def want(self, keys: Collection[str] = (), versions: Collection[str] = ()) -> None:
        """Put pages or whole documents first. Of racing calls one may be lost, which only changes the order."""
        # A search must work with a key that may only read.
        with suppress(StoreError):
            old = self._wanted()
            new = {
                "keys": list(dict.fromkeys([*keys, *old["keys"]]))[:_MOST_WANTED],
                "versions": list(dict.fromkeys([*versions, *old["versions"]]))[:_MOST_WANTED],
            }
            if new != old:
                self._values.put(_WANTED, new)

    def next(self, among: Selection, limit: int, current: str | None) -> list[PageKey]:
        """The wanted pages, or else scans, or else more of the `current` version, or else any."""
        waiting = self._visible(among)
        wanted = self._wanted()
        if wanted["keys"]:
            found = self._pages.first(waiting.only(wanted["keys"]), _MOST_WANTED)
            if found:
                return sorted(found, key=lambda page: wanted["keys"].index(page.key))[:limit]

        groups = [waiting.of_versions(wanted["versions"])] if wanted["versions"] else []
        groups.append(waiting.pending_scans())
        if current:
            groups.append(waiting.of_versions([current]))

        for group in groups:
            found = self._pages.first(group, limit)
            if found:
                return found
        first = self._pages.first(waiting, 1)
        return self._pages.first(waiting.of_versions([first[0].version]), limit) if first else []

    def failure(self) -> str | None:
        """Why the job last stopped short, in whichever process."""
        return (self._values.get(self._failure) or {}).get("reason")

    def note_failure(self, reason: str | None) -> None:
        if reason:
            self._values.put(self._failure, {"reason": reason})
        elif self.failure():
            self._values.drop([self._failure])

    @contextmanager
    def turn(self) -> Iterator[bool]:
        """Yield whether the caller is now the one that works, of all processes. It does not wait."""
        with (
            self._lease.locked(wait=False) as is_locked,
            self._lease.leased() if is_locked else nullcontext(False) as ours,
        ):
            yield ours

    def _visible(self, selection: Selection) -> Selection:
        return self.waiting(selection).without_versions(self._documents.hidden_versions())

    def _wanted(self) -> dict[str, list[str]]:
        return {"keys": [], "versions": [], **(self._values.get(_WANTED) or {})}
