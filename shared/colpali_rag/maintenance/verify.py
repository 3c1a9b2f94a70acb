"""`verify`: read everything against its checksums, and say what is wrong in the user's terms."""

from collections import defaultdict
from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import dataclass, field

from colpali_rag.ingest.progress import Tracker, note, progress_callback
from colpali_rag.store.integrity.inspection import Fault, Inspection
from colpali_rag.store.models import DocumentRecord
from colpali_rag.store.store import Store
from colpali_rag.types import Entry, OnProgress, Report

WHOLE_INDEX = "(the index)"
MEND = "Run `colpali-rag repair`."
_LISTED_PAGES = 10


@dataclass
class Health:
    """What was found of one document."""

    record: DocumentRecord
    # Each damaged page's key has its number and its faults.
    faults: dict[str, tuple[int | None, frozenset[Fault]]] = field(default_factory=dict)
    numbers: set[int] = field(default_factory=set)
    found: int = 0

    def note(self, number: int | None, inspection: Inspection) -> None:
        self.found += 1
        if number is not None:
            self.numbers.add(number)
        if inspection.faults:
            self.faults[inspection.key] = (number, inspection.faults)

    @property
    def is_sound(self) -> bool:
        return not self.faults and self.found == self.record.pages

    def __str__(self) -> str:
        pages: dict[Fault, list[int | None]] = defaultdict(list)
        for number, faults in self.faults.values():
            for fault in faults:
                pages[fault].append(number)
        lines = [f"Damaged or lost: the {fault} of {list_pages(pages[fault])}." for fault in Fault if fault in pages]
        if self.found != self.record.pages:
            lines.append(f"{self.found} of its {self.record.pages} pages are in the index.")
        return " ".join(lines)


def list_pages(numbers: Iterable[int | None]) -> str:
    names = [str(number or "?") for number in sorted(numbers, key=lambda number: number or 0)]
    more = f" and {len(names) - _LISTED_PAGES} more" if len(names) > _LISTED_PAGES else ""
    return f"page{'s' if len(names) > 1 else ''} {', '.join(names[:_LISTED_PAGES])}{more}"


def examine(store: Store, record: DocumentRecord) -> Health:
    health = Health(record)
    for number, inspection in store.audit.inspect(record):
        health.note(number, inspection)
    return health


def each_document(
    store: Store, listed: list[DocumentRecord], progress: bool | OnProgress | None = None
) -> Generator[DocumentRecord, None, None]:
    """Each of these documents as it is when its turn comes, if it is still there. It is locked against writers."""
    with progress_callback(progress) as callback:
        tracker = Tracker(callback, len(listed), sum(document.pages for document in listed))
        for document in listed:
            with store.documents.writers.holding(document.source):
                record = store.documents.get_held(document.source)
                if record and record.version:
                    yield record
            tracker.advance(document.source, document.pages, files=1, pages=document.pages)


def was_replaced(store: Store, record: DocumentRecord) -> bool:
    """On a server, another process may change a document while it is being read."""
    now = store.documents.get(record.source)
    return now is None or now.shown_version != record.shown_version or now.relabelled_at != record.relabelled_at


def verify(store: Store, progress: bool | OnProgress | None) -> Report:
    report = Report()
    with closing(each_document(store, store.documents.visible(), progress)) as records:
        for record in records:
            health = examine(store, record)
            if health.is_sound:
                report.unchanged.append(Entry(record.source, pages=record.pages))
            elif was_replaced(store, record):
                report.skipped.append(Entry(record.source, "Another writer changed it meanwhile."))
            else:
                note(report.failed, record.source, f"{health} {MEND}")

    strays = store.audit.strays()
    for record in strays.lost:
        note(report.failed, record.source, f"Its record is lost, so no search finds its pages. {MEND}")
    if strays.stale or strays.nameless:
        note(report.failed, WHOLE_INDEX, f"It holds pages that belong to no document. {MEND}")
    if store.audit.damaged_records() or not store.codebooks.are_whole():
        note(report.warnings, WHOLE_INDEX, f"Some of its own records are damaged or lost. {MEND}")

    for record in store.documents.unfinished():
        what = "writing has not finished. Add" if record.state == "writing" else "removal has not finished. Delete"
        note(report.warnings, record.source, f"Its {what} it again to go on, or `repair` to free it.")
    for place in store.audit.set_aside():
        note(report.warnings, WHOLE_INDEX, f"Damaged files were set aside in {place}. Delete that once all is well.")
    return report
