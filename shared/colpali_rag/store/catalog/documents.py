"""Documents on top of a back end that has no transactions.

A document's pages carry its version, and are written while its record hides that version. One write of
the record then shows the new version and hides the old, whose pages are removed last.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from colpali_rag.errors import NotFoundError, StoreError
from colpali_rag.store.backends.base import Catalog, scan
from colpali_rag.store.backends.conditions import Among, Condition, HasId, NoneOf, all_of
from colpali_rag.store.catalog.names import resolve
from colpali_rag.store.catalog.ordering import names_between
from colpali_rag.store.catalog.relabelling import Relabelling
from colpali_rag.store.catalog.tombstones import Tombstones
from colpali_rag.store.locks import WriterLocks
from colpali_rag.store.models import DocumentRecord, RetrievedPage
from colpali_rag.store.pages import Pages
from colpali_rag.store.payloads import (
    document_key,
    document_point,
    documents_of,
    file_place,
    folder_place,
    page_key,
    source_place,
)
from colpali_rag.store.selection import ALL_PAGES, Selection
from colpali_rag.types import Page
from colpali_rag.util.names import lookup_name, split_page_id
from colpali_rag.util.urls import without_secrets

_ATTEMPTS = 50
_COUNTING_ATTEMPTS = 3
_KEYS_AT_ONCE = 256
_UNSETTLED = Among("state", ["writing", "relabelling", "cleaning"])
_LEAST_SAMPLE = 32


class Documents:
    """The documents' records, which make a write atomic by saying which version of each is visible."""

    def __init__(self, catalog: Catalog, pages: Pages, writers: WriterLocks) -> None:
        self._catalog = catalog
        self._pages = pages
        self.writers = writers
        self.removed = Tombstones(catalog)
        self.relabelling = Relabelling(self, pages)

    # Records

    def get(self, source: str) -> DocumentRecord | None:
        return self.get_many([source]).get(source)

    def get_held(self, source: str) -> DocumentRecord | None:
        """For the caller who holds the source. A change of metadata that a kill cut short is finished first."""
        record = self.get(source)
        return self.relabelling.finish(record) if record and record.state == "relabelling" else record

    def get_many(self, sources: Iterable[str]) -> dict[str, DocumentRecord]:
        keys = [document_key(source) for source in set(sources)]
        points = (point for batch in _batches(keys) for point in self._catalog.retrieve(batch, True))
        return {record.source: record for record in documents_of(points)}

    def all(self) -> Iterator[DocumentRecord]:
        return self._matching(None)

    def unsettled(self) -> list[DocumentRecord]:
        return list(self._matching(_UNSETTLED))

    def unfinished(self) -> list[DocumentRecord]:
        """The documents whose writing or removal has begun and not ended, in order. Those pages are hidden."""
        return _in_order(record for record in self.unsettled() if record.state == "writing" or not record.version)

    def namesakes(self, source: str) -> list[DocumentRecord]:
        """The records that have its file name, however that is spelled."""
        return list(self._matching(Among("file_name", [lookup_name(source)])))

    def put(self, record: DocumentRecord) -> None:
        self._catalog.upsert([document_point(record)])

    # Records by place. A root of "" is none; `outside` is a folder of the same root, which is left out.

    def in_folder(self, root: str, folder: str, outside: str | None = None) -> list[DocumentRecord]:
        return list(self._matching(_within(root, folder, outside)))

    def count_in_folder(self, root: str, folder: str, outside: str | None = None) -> int:
        """How many are visible."""
        within = _within(root, folder, outside)
        settled = self._catalog.count(all_of(within, Among("state", ["settled"])))
        return settled + sum(bool(record.version) for record in self._matching(all_of(within, _UNSETTLED)))

    def under_other_roots(self, root: str, sources: Iterable[str]) -> list[DocumentRecord]:
        """The records of these sources, however they are spelled, that have a root but not this one."""
        return self._at({source_place(source) for source in sources}, NoneOf([_within(root, "")]))

    def has_rootless(self, name: str, outside: str | None) -> bool:
        """Whether a local file without a root has this file name."""
        condition = all_of(Among("places", [file_place(name)]), _outside("", outside))
        return bool(self._catalog.count(condition))

    def rootless_copies(self, contents: Mapping[str, str], outside: str | None) -> list[DocumentRecord]:
        """The local files without a root that have one of these file names, and its content."""
        return self._at({file_place(name, content) for name, content in contents.items()}, _outside("", outside))

    # Writing

    def begin(self, new: DocumentRecord) -> None:
        old = self.get(new.source) or DocumentRecord(new.source)
        hidden = [*old.hidden, str(new.version)]
        if not old.content:
            old = replace(old, root=new.root, copied_from=new.copied_from)
        if old.version == new.version:
            # It is being repaired, and stays hidden until it is whole.
            old = replace(old, version=None)
            # `abandon` looks for it first in the list.
            hidden.insert(0, str(new.version))
        self.put(replace(old, hidden=list(dict.fromkeys(hidden)), state="writing"))

    def commit(self, new: DocumentRecord) -> bool:
        """Show the new version. Returns whether an old one is left for `clean`."""
        old = self.get(new.source)
        if old is None or new.version not in old.versions or not self.is_whole(new):
            raise StoreError(f"Another writer changed {new.source} while it was being added. Add it again.")
        self.removed.discard(new.source)
        hidden = [version for version in old.versions if version != new.version]
        self.put(replace(new, hidden=hidden, state="cleaning" if hidden else "settled"))
        return bool(hidden)

    def abandon(self, source: str) -> None:
        """Free an unfinished write, and keep what was visible before it. The caller holds the source."""
        record = self.get_held(source)
        if record is None or record.state == "settled":
            return
        if record.content and not record.version:
            record = replace(record, version=record.hidden[0], hidden=record.hidden[1:])
        self.put(replace(record, state="cleaning"))
        self.clean(source)

    def clean_idle(self) -> None:
        """Remove what killed runs have left of replaced and deleted documents."""
        for record in self.unsettled():
            # On a server, a replaced version may be of use to a run that is still going. A deleted one never is.
            if self.writers.cover_all_writers or not record.version:
                with self.writers.holding_if_free(record.source) as is_free:
                    if is_free:
                        self.clean(record.source)

    def is_whole(self, record: DocumentRecord) -> bool:
        return self._pages.count(ALL_PAGES.of_versions([str(record.version)])) == record.pages

    def clean(self, source: str) -> None:
        """Remove a source's hidden versions, unless one of them is a write that can be resumed."""
        record = self.get(source)
        if record is None or record.state != "cleaning":
            return
        if record.hidden:
            self._pages.delete(record.hidden)
        if record.version is None:
            self._catalog.delete(HasId([document_key(source)]))
        else:
            self.put(replace(record, hidden=[], state="settled"))

    def remove(self, source: str, respelled: bool = False) -> DocumentRecord | None:
        """Returns what there was. If it lives on under another spelling, its name still means it."""
        with self.writers.holding(source):
            record = self.get(source)
            if record:
                self.remove_held(record, respelled)
            return record

    def remove_held(self, record: DocumentRecord, respelled: bool = False) -> None:
        """The caller holds its source."""
        if record.content and not respelled:
            self.removed.add(record.source)
        self.put(
            DocumentRecord(
                record.source,
                hidden=record.versions,
                state="cleaning",
                root=record.root,
                copied_from=record.copied_from,
            )
        )
        self.clean(record.source)

    def set_root(self, source: str, root: str | None) -> None:
        with self.writers.holding(source):
            record = self.get(source)
            if record:
                self.put(replace(record, root=root))

    # What is visible

    def visible(self, selection: Selection = ALL_PAGES) -> list[DocumentRecord]:
        """The visible documents that have such a page, in order of source."""
        if selection == ALL_PAGES:
            return _in_order(record for record in self.all() if record.version)

        found: dict[str, DocumentRecord] = {}
        for _ in range(_ATTEMPTS):
            self._await_relabelling()
            owners = self._pages.owners(selection)
            records = self.get_many(owners.values()).values()
            found |= {record.source: record for record in records if record.shown_version in owners}

            # A version that is neither shown nor being written has just been replaced, and its successor may match.
            replaced = [each for each in records if each.source not in found and each.state != "writing"]
            versions = [record.version for record in replaced if record.version]
            if not versions or not self._pages.count(selection.of_versions(versions)):
                return _in_order(found.values())
        raise StoreError("The index kept changing while its documents were being listed. Try again.")

    def visible_after(self, after: str, limit: int | None, selection: Selection) -> list[DocumentRecord]:
        """The first `limit` of those whose source comes after that one."""
        if limit is None or (selection != ALL_PAGES and self._pages.are_few(selection)):
            return [record for record in self.visible(selection) if record.source > after][:limit]

        found: list[DocumentRecord] = []
        wanted = limit
        while len(found) < limit and (batch := self._first_after(after, wanted)):
            if selection == ALL_PAGES:
                found += [record for record in batch if record.version]
            else:
                sources = {record.source for record in batch}
                found += [record for record in self.visible(selection.of_sources(sources)) if record.source in sources]
            after = batch[-1].source
            wanted = min(4 * wanted, max(limit, 16 * _KEYS_AT_ONCE))
        return found[:limit]

    def _first_after(self, after: str, count: int) -> list[DocumentRecord]:
        """Records come in the order of their ids, which is random. Each batch narrows which can still be first."""
        first: list[DocumentRecord] = []
        offset = None
        size = min(max(count, _LEAST_SAMPLE), _KEYS_AT_ONCE)
        while True:
            names = names_between(after, first[-1].source if len(first) == count else None)
            points, offset = self._catalog.scroll(names, ["value", "checksum"], size, offset)
            first = _in_order([*first, *(record for record in documents_of(points) if record.source > after)])[:count]
            if offset is None:
                return first

    def _await_relabelling(self) -> None:
        for record in self._matching(Among("state", ["relabelling"])):
            self.relabelling.wait_for(record)

    def hidden_versions(self) -> dict[str, str]:
        """Each hidden version, with its source."""
        return {version: record.source for record in self.unsettled() for version in record.hidden}

    def totals(self) -> tuple[int, int]:
        """How many documents and pages are visible. The engine counts, and only unsettled records are read."""
        unsettled = self.unsettled()
        for _ in range(_COUNTING_ATTEMPTS):
            documents = self._catalog.count(Among("state", ["settled"]))
            documents += sum(bool(record.version) for record in unsettled)
            hidden = [version for record in unsettled for version in record.hidden]
            pages = self._pages.count(ALL_PAGES.without_versions(hidden))
            before = unsettled
            unsettled = self.unsettled()
            if unsettled == before:
                return documents, pages

        # Reading every record is slow, but no writer can disturb it.
        visible = self.visible()
        return len(visible), sum(document.pages for document in visible)

    def count_pages(self, selection: Selection = ALL_PAGES) -> int:
        for _ in range(_ATTEMPTS):
            if selection != ALL_PAGES:
                self._await_relabelling()
            hidden = self.hidden_versions()
            total = self._pages.count(selection.without_versions(hidden))
            if hidden == self.hidden_versions():
                return total
        raise StoreError("The index kept changing while its pages were being counted. Try again.")

    def pages_of(self, name: str, exact: bool, selection: Selection = ALL_PAGES) -> list[Page]:
        for _ in range(_ATTEMPTS):
            version = str(self.resolve(name, exact=exact).version)
            found = self._pages.all(selection.of_versions([version]))
            if self.resolve(name, exact=exact).version == version and len({each.revision for each in found}) < 2:
                return sorted((each.page for each in found), key=lambda page: page.number)
        raise _restless(name)

    def find_page(self, page_id: str) -> RetrievedPage:
        name, number = split_page_id(page_id)
        for _ in range(_ATTEMPTS):
            record = self.resolve(name)
            found = self._pages.get([page_key(record.version, number)])
            if found:
                return found[0]
            if self.resolve(name).version == record.version:
                source = without_secrets(record.source)
                raise NotFoundError(f"{source} has no page {number}; {record.pages} are indexed.")
        raise _restless(name)

    def resolve(self, typed: str, *, unfinished: bool = False, exact: bool = False) -> DocumentRecord:
        record = resolve(self, typed, unfinished, exact)
        self.relabelling.wait_for(record)
        return record

    def _matching(self, condition: Condition | None) -> Iterator[DocumentRecord]:
        return documents_of(scan(self._catalog, all_of(Among("kind", ["document"]), condition), True))

    def _at(self, places: set[str], condition: Condition | None) -> list[DocumentRecord]:
        batches = _batches(sorted(places))
        return [record for batch in batches for record in self._matching(all_of(Among("places", batch), condition))]


def _within(root: str, folder: str, outside: str | None = None) -> Condition:
    return all_of(Among("places", [folder_place(root, folder)]), _outside(root, outside))


def _outside(root: str, folder: str | None) -> Condition | None:
    return None if folder is None else NoneOf([_within(root, folder)])


def _batches(keys: list[str]) -> Iterator[list[str]]:
    return (keys[start : start + _KEYS_AT_ONCE] for start in range(0, len(keys), _KEYS_AT_ONCE))


def _restless(name: str) -> StoreError:
    return StoreError(f"{without_secrets(name)} kept changing while it was being read. Try again.")


def _in_order(records: Iterable[DocumentRecord]) -> list[DocumentRecord]:
    return sorted(records, key=lambda record: record.source)
