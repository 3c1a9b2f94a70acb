"""Which stored document a new one takes the place of, and what the report must say of that."""

import os
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal

from colpali_rag.errors import ReadError
from colpali_rag.ingest.inputs.base import DocumentInput
from colpali_rag.ingest.inputs.file import FileInput
from colpali_rag.ingest.inputs.pages import PagesInput
from colpali_rag.ingest.sync.moves import has_left, is_another_file
from colpali_rag.reading.sources import GIVE_A_NAME, token_may_name
from colpali_rag.store.models import DocumentRecord, PageKey
from colpali_rag.store.selection import ALL_PAGES
from colpali_rag.store.store import Store
from colpali_rag.types import Entry, Report
from colpali_rag.util.names import as_cased_on_disk, lookup_name, spelling
from colpali_rag.util.urls import is_url, without_fragment, without_secrets

# A "copy" takes in documents that an index has held before, under the very names that they had there.
Mode = Literal["add", "sync", "copy"]

_COPIES_LOOKED_AT = 16


@dataclass
class Replacement:
    """What follows from giving a source to new content."""

    previous: DocumentRecord
    root: str | None
    # An alias is another spelling of the source, and is replaced too.
    aliases: list[DocumentRecord] = field(default_factory=list)
    # The file may have had any of these sources before.
    renamed: list[str] = field(default_factory=list)
    reason: str | None = None
    warnings: list[str] = field(default_factory=list)


class Replacer:
    """The rules by which one run's documents replace stored ones. The files of `leaving` have gone."""

    def __init__(self, store: Store, mode: Mode, leaving: Collection[DocumentRecord] = ()) -> None:
        self.mode = mode
        self._store = store
        self._documents = store.documents
        self._leaving = {record.source for record in leaving}
        self._leaving_by_content: dict[str | None, list[DocumentRecord]] = defaultdict(list)
        for record in leaving:
            self._leaving_by_content[record.content].append(record)
        # These sources have gone to a new name.
        self.renamed: set[str] = set()
        # The records are kept by file name, and then by spelling.
        self._namesakes: dict[str, dict[str, list[DocumentRecord]]] = {}
        self._in_this_run: set[str] = set()
        self._committed: list[tuple[str, Replacement]] = []

    def plan(self, given: DocumentInput, old: DocumentRecord, content: str) -> Replacement:
        """Raises `ReadError` if the source belongs to a document that this run must not replace."""
        self._in_this_run.add(given.source)
        aliases = self._aliases(given, old, content)
        previous = aliases[0] if aliases and not old.content else old
        replacement = Replacement(previous, given.root, aliases)
        if not previous.content:
            self._follow_rename(given, content, replacement)
            return replacement
        if previous is not old and isinstance(given, PagesInput) and not (given.metadata or given.page_metadata):
            given.metadata = None

        foreign = previous.root and given.root and previous.root != given.root
        if previous.content == content:
            if foreign:
                replacement.root = previous.root
            if previous is not old:
                replacement.reason = "Replaced the same document under another spelling of its name."
            return replacement

        replacement.reason = f"Replaced an earlier version of {previous.pages} page{'s' * (previous.pages != 1)}."
        other = f"a different document of that name, from root={without_secrets(str(previous.root))}"
        if foreign and self.mode == "sync":
            raise ReadError(
                f"The index has {other}. To keep both, choose a root above this folder, or none. To replace it, "
                "delete it or `add` this file."
            )
        if foreign:
            replacement.warnings.append(f"It replaced {other}. To keep both, choose a root above this folder, or none.")
        if isinstance(given, FileInput) and token_may_name(given.file.address or ""):
            replacement.warnings.append(f"It replaced what a link with another token gave. {GIVE_A_NAME}")
        return replacement

    def _follow_rename(self, given: DocumentInput, content: str, replacement: Replacement) -> None:
        """A new file with the content of one that has gone is that file under a new name, and keeps its metadata."""
        copies = self._leaving_by_content.get(content)
        if not copies:
            return
        same_name = [each for each in copies if lookup_name(each.source) == lookup_name(given.source)]
        same_folder = [each for each in copies if os.path.dirname(each.source) == os.path.dirname(given.source)]
        first, *others = same_name or same_folder or copies
        replacement.renamed = [first.source, *(each.source for each in others)]

        if given.metadata is None and any(each.metadata != first.metadata for each in others):
            replacement.warnings.append(
                "It may be any of several renamed files, which had different metadata. It has none; set it again."
            )
        elif given.metadata is None:
            given.metadata = first.metadata

    def only_adds(self, given: DocumentInput, replacement: Replacement, numbers: list[int]) -> bool:
        """Pages that join those of the stored document replace nothing."""
        previous = replacement.previous
        if not isinstance(given, PagesInput) or not previous.version or previous.source != given.source:
            return False
        stored = {page.number: page.key for page in self._store.pages.keys(ALL_PAGES.of_versions([previous.version]))}
        again = [self._store.pages.load(stored[number]) for number in stored.keys() & given.pages.keys()]
        same = all(page and page.pixels == given.pixels_of(page.number) for page in again)
        return same and stored.keys() <= set(numbers)

    def left_behind(self, given: DocumentInput, replacement: Replacement, copies: list[PageKey]) -> list[str]:
        """A warning, if a new file is indexed already at a place that it has left."""
        if self.mode == "copy" or given.root is None or replacement.previous.content or not copies:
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

    def committed(self, source: str, replacement: Replacement) -> None:
        """The source now shows its new content."""
        self.renamed.update(replacement.renamed)
        if replacement.aliases:
            self._committed.append((source, replacement))

    def remove_aliases(self, report: Report) -> None:
        """Last, and with no source held, so that two runs cannot deadlock."""
        self._store.flush(force=bool(self._committed))
        for source, replacement in self._committed:
            for alias in replacement.aliases:
                if alias.source in self._in_this_run or self._documents.get(source) is None:
                    continue
                removed = self._documents.remove(alias.source, respelled=True)
                if removed and alias is not replacement.previous:
                    report.removed.append(Entry(without_secrets(alias.source), f"It is now {source}.", alias.pages))

    def _aliases(self, given: DocumentInput, old: DocumentRecord, content: str) -> list[DocumentRecord]:
        source = given.source
        if self.mode == "copy":
            return []
        if given.root == "" and not old.content and (recased := self._in_another_case(source)):
            return recased
        if source.isascii() and not is_url(source) and not is_url(given.root or ""):
            return []
        name = lookup_name(source)
        if name not in self._namesakes:
            self._namesakes[name] = {}
            for record in self._documents.namesakes(source):
                self._namesakes[name].setdefault(_spelling_of(record), []).append(record)

        new = DocumentRecord(source, root=given.root)
        aliases = []
        for record in self._namesakes[name].get(_spelling_of(new), []):
            # Where the names alone leave a doubt, only the content can say that the two are one.
            doubt = old.content or token_may_name(record.source)
            if record.source == source or not record.version or (doubt and record.content != content):
                continue
            if record.source not in self._in_this_run and not is_another_file(record, new):
                aliases.append(record)
        return aliases

    def _in_another_case(self, path: str) -> list[DocumentRecord]:
        """Earlier releases stored a path in the case in which it was typed, on a disk that ignores case too."""
        if not os.path.exists(os.path.join(os.path.dirname(path), os.path.basename(path).swapcase())):
            return []
        alike = [record for record in self._documents.namesakes(path) if record.source.casefold() == path.casefold()]
        others = [record for record in alike if record.version and record.root == "" and record.source != path]
        return [record for record in others if as_cased_on_disk(record.source) == path]


def _spelling_of(record: DocumentRecord) -> str:
    fetched = record.root is not None
    return spelling(without_fragment(record.source) if fetched else record.source)
