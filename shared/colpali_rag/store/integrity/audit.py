"""Hold the documents' records against the pages that are really there."""

import functools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from colpali_rag.store.backends.base import Backend, TableName, UnreadableError, scan
from colpali_rag.store.backends.conditions import Among, HasId
from colpali_rag.store.catalog.documents import Documents
from colpali_rag.store.integrity.inspection import Fault, Inspection, inspect_page
from colpali_rag.store.models import DocumentRecord
from colpali_rag.store.originals import Originals, parts_of
from colpali_rag.store.pages import Pages
from colpali_rag.store.payloads import page_key, value_of
from colpali_rag.util.metadata import Metadata

_IDS_AT_ONCE = 256


@dataclass
class Strays:
    """Pages that belong to no version of any record."""

    # These records are made again from the pages that had them.
    lost: list[DocumentRecord] = field(default_factory=list)
    # These versions have been replaced or deleted.
    stale: list[str] = field(default_factory=list)
    # These are the keys of pages too damaged to say whose they are.
    nameless: list[str] = field(default_factory=list)


class Audit:
    """A consistency check of records against pages, and the removal of what is beyond repair."""

    def __init__(self, backend: Backend, pages: Pages, documents: Documents, originals: Originals) -> None:
        self._originals = originals
        self._backend = backend
        self._pages = pages
        self._documents = documents

    def inspect(self, record: DocumentRecord) -> Iterator[tuple[int | None, Inspection]]:
        """Each page that a document has, with its number where that can be told."""
        numbers = {page_key(record.version, number): number for number in range(1, record.pages + 1)}
        has_original = functools.cache(self._originals.is_sound)
        for key in self._keys([str(record.version)]):
            found = inspect_page(self._backend, key)
            if found is None:
                continue
            if not all(map(self._pages.ranges.has, found.range_fields)):
                found = replace(found, faults=found.faults | {Fault.LOOKUP})
            drawn = found.page.drawn if found.page else None
            if drawn and not has_original(drawn.content, *parts_of(drawn.kind)):
                found = replace(found, faults=found.faults | {Fault.ORIGINAL})
            yield found.page.number if found.page else numbers.get(key), found

    def what_is_left(self, record: DocumentRecord, number: int) -> Inspection:
        key = page_key(record.version, number)
        return inspect_page(self._backend, key) or Inspection(key, frozenset([Fault.UNREADABLE]))

    def strays(self) -> Strays:
        # Pages first: a record is written before its pages, and removed after them.
        keys = {point.id for point in scan(self._backend.pages, None, False)}
        versions = [version for record in self._documents.all() for version in record.versions]
        for start in range(0, len(versions), _IDS_AT_ONCE):
            keys.difference_update(self._keys(versions[start : start + _IDS_AT_ONCE]))

        strays = Strays()
        owners: dict[str, DocumentRecord] = {}
        metadatas: dict[str, list[Metadata]] = defaultdict(list)
        for key in sorted(keys):
            found = inspect_page(self._backend, key)
            if found and found.owner and found.page:
                owners[str(found.owner.version)] = found.owner
                metadatas[str(found.owner.version)].append(found.page.metadata)
            elif found:
                strays.nameless.append(key)

        # Where a source has several versions, the most complete one is taken for the document.
        for version in sorted(owners, key=lambda each: owners[each].pages - len(metadatas[each])):
            owner = owners[version]
            record = self._documents.get(owner.source)
            if record and version in record.versions:
                continue
            taken = any(each.source == owner.source for each in strays.lost)
            # Removed names are kept in one Unicode form, so they prove nothing of a name that has two.
            removed = owner.source.isascii() and owner.source in self._documents.removed
            if record or taken or removed:
                strays.stale.append(version)
            else:
                pages = max(owner.pages, len(metadatas[version]))
                strays.lost.append(replace(owner, pages=pages, metadata=_in_common(metadatas[version])))
        return strays

    def damaged_records(self) -> list[str]:
        damaged = []
        for point in scan(self._backend.catalog, None, False):
            try:
                if any(value_of(each) is None for each in self._backend.catalog.retrieve([point.id], True)):
                    damaged.append(point.id)
            except UnreadableError:
                damaged.append(point.id)
        return damaged

    def set_aside(self) -> list[str]:
        """The places where damaged files were put."""
        return self._backend.recovery.set_aside() if self._backend.recovery else []

    def discard_records(self, keys: list[str]) -> None:
        self._rebuild("records")
        self._backend.catalog.delete(HasId(keys))

    def discard_pages(self, keys: list[str]) -> None:
        """For pages too damaged to be of use. The engine may be unable even to delete them, so it starts afresh."""
        self._rebuild("pages")
        self._backend.pages.delete(HasId(keys))

    def _rebuild(self, table: TableName) -> None:
        if self._backend.recovery:
            self._backend.recovery.rebuild(table)

    def _keys(self, versions: list[str]) -> list[str]:
        return [point.id for point in scan(self._backend.pages, Among("version", versions), False)]


def _in_common(metadatas: list[Metadata]) -> Metadata:
    first, *others = metadatas
    return {key: value for key, value in first.items() if all(other.get(key, ...) == value for other in others)}
