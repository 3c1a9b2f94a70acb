"""Which stored document a new one takes the place of, and what the report must say of that."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal

from colpali_rag.errors import ReadError
from colpali_rag.ingest.inputs import DocumentInput, FileInput
from colpali_rag.ingest.moves import has_left, is_another_file
from colpali_rag.ingest.page_inputs import PagesInput
from colpali_rag.reading.sources import GIVE_A_NAME, token_may_name
from colpali_rag.store.records import DocumentRecord, PageKey
from colpali_rag.store.selection import ALL_PAGES
from colpali_rag.store.store import Store
from colpali_rag.types import Entry, Report
from colpali_rag.util.names import lookup_name, spelling
from colpali_rag.util.urls import is_url, without_fragment, without_secrets

Mode = Literal["add", "sync", "import"]

_COPIES_LOOKED_AT = 16


@dataclass
class Claim:
    """What follows from giving a source to new content."""

    previous: DocumentRecord
    root: str | None
    twins: list[DocumentRecord] = field(default_factory=list)  # Other spellings of the source, which it replaces.
    reason: str | None = None
    warnings: list[str] = field(default_factory=list)


class Succession:
    """One run's. `leaving` are the sources that the run is about to remove."""

    def __init__(self, store: Store, mode: Mode, leaving: Collection[str] = ()) -> None:
        self.mode = mode
        self._store = store
        self._documents = store.documents
        self._leaving = leaving
        self._namesakes: dict[str, dict[str, list[DocumentRecord]]] = {}  # By file name, then by spelling.
        self._claimed: set[str] = set()
        self._granted: list[tuple[str, Claim]] = []

    def claim(self, given: DocumentInput, old: DocumentRecord, content: str) -> Claim:
        """Raises `ReadError` if the source belongs to a document that this run must not replace."""
        self._claimed.add(given.source)
        twins = self._twins(given, old, content)
        previous = twins[0] if twins and not old.content else old
        claim = Claim(previous, given.root, twins)
        if not previous.content:
            return claim
        if previous is not old and isinstance(given, PagesInput) and not (given.metadata or given.page_metadata):
            given.metadata = None
        foreign = previous.root and given.root and previous.root != given.root
        if previous.content == content:
            if foreign:
                claim.root = previous.root
            if previous is not old:
                claim.reason = "Replaced the same document under another spelling of its name."
            return claim
        claim.reason = f"Replaced an earlier version of {previous.pages} page{'s' * (previous.pages != 1)}."
        other = f"a different document of that name, from root={without_secrets(str(previous.root))}"
        if foreign and self.mode == "sync":
            raise ReadError(
                f"The index has {other}. To keep both, choose a root above this folder, or none. To replace it, "
                "delete it or `add` this file."
            )
        if foreign:
            claim.warnings.append(f"It replaced {other}. To keep both, choose a root above this folder, or none.")
        if isinstance(given, FileInput) and token_may_name(given.file.address or ""):
            claim.warnings.append(f"It replaced what a link with another token gave. {GIVE_A_NAME}")
        return claim

    def only_adds(self, given: DocumentInput, claim: Claim, numbers: list[int]) -> bool:
        """Pages that join those of the stored document replace nothing."""
        previous = claim.previous
        if not isinstance(given, PagesInput) or not previous.version or previous.source != given.source:
            return False
        stored = {page.number: page.key for page in self._store.pages.keys(ALL_PAGES.of_versions([previous.version]))}
        again = [self._store.pages.load(stored[number]) for number in stored.keys() & given.pages.keys()]
        same = all(page and page.pixels == given.pixels_of(page.number) for page in again)
        return same and stored.keys() <= set(numbers)

    def left_behind(self, given: DocumentInput, claim: Claim, copies: list[PageKey]) -> list[str]:
        """A warning, if a new file is indexed already at a place that it has left."""
        if self.mode == "import" or given.root is None or claim.previous.content or not copies:
            return []
        keys = list({page.version: page.key for page in copies}.values())[:_COPIES_LOOKED_AT]
        sources = {found.page.source for found in self._store.pages.get(keys)}
        for source, record in sorted(self._documents.get_many(sources).items()):
            same_name = lookup_name(source) == lookup_name(given.source)
            if record.version and record.root == "" and same_name and source not in self._leaving and has_left(record):
                return [
                    f"It is also indexed as {source}, where there is no longer a file. If it has moved, delete that "
                    "document. `sync` of the new folder does so, if most of the old folder's files are in it."
                ]
        return []

    def grant(self, source: str, claim: Claim) -> None:
        """The source now shows its new content."""
        if claim.twins:
            self._granted.append((source, claim))

    def remove_twins(self, report: Report) -> None:
        """Last, and with no source held, so that two runs cannot deadlock."""
        self._store.flush(force=bool(self._granted))
        for source, claim in self._granted:
            for twin in claim.twins:
                if twin.source in self._claimed or self._documents.get(source) is None:
                    continue
                removed = self._documents.remove(twin.source, respelled=True)
                if removed and twin is not claim.previous:
                    report.removed.append(Entry(without_secrets(twin.source), f"It is now {source}.", twin.pages))

    def _twins(self, given: DocumentInput, old: DocumentRecord, content: str) -> list[DocumentRecord]:
        source = given.source
        if self.mode == "import" or (source.isascii() and not is_url(source) and not is_url(given.root or "")):
            return []
        name = lookup_name(source)
        if name not in self._namesakes:
            self._namesakes[name] = {}
            for record in self._documents.namesakes(source):
                self._namesakes[name].setdefault(_spelling_of(record), []).append(record)
        new = DocumentRecord(source, root=given.root)
        twins = []
        for record in self._namesakes[name].get(_spelling_of(new), []):
            # Where the names alone leave a doubt, only the content can say that the two are one.
            doubt = old.content or token_may_name(record.source)
            if record.source == source or not record.version or (doubt and record.content != content):
                continue
            if record.source not in self._claimed and not is_another_file(record, new):
                twins.append(record)
        return twins


def _spelling_of(record: DocumentRecord) -> str:
    fetched = record.root is not None
    return spelling(without_fragment(record.source) if fetched else record.source)
