"""Tell that a synced folder has moved. Only content may say so: unrelated folders share names all the time."""

import os
from collections import Counter, defaultdict
from contextlib import ExitStack, suppress
from dataclasses import replace

from colpali_rag.errors import ReadError
from colpali_rag.ingest.inputs import FileInput
from colpali_rag.store.records import DocumentRecord
from colpali_rag.util.names import folders_above, spelling
from colpali_rag.util.urls import is_url


class Moves:
    """`files` are what the folder holds now, and `top` is its own source."""

    def __init__(self, top: str, root: str | None, files: list[FileInput], records: list[DocumentRecord]) -> None:
        self._top = top
        self._root = root
        self._files = {spelling(_below(top, file.source)): file for file in files}
        self._records = {record.source: record for record in records}
        self._contents: dict[str, str | None] = {}

    def from_other_roots(self) -> list[DocumentRecord]:
        """The documents that now belong to this root. The evidence comes last, so that a kill leaves it standing."""
        by_root = defaultdict(list)
        for record in self._records.values():
            foreign = self._root and record.root and record.root != self._root
            if foreign and self._top in folders_above(record.source):
                by_root[record.root].append(record)
        followers = []
        for records in by_root.values():
            matches = {each.source: each for each in records if self._is_here(each, _below(self._top, each.source))}
            if self._is_enough(len(matches), sum(bool(record.version) for record in records)):
                followers += [each for each in records if each.source not in matches and self._has_no_other_file(each)]
                followers += matches.values()
        return followers

    def from_other_paths(self) -> list[tuple[DocumentRecord, str]]:
        """The documents that were indexed without a root at this folder's former place, with their sources here."""
        records = [
            record
            for record in self._records.values()
            if record.root == "" and (self._root or self._top not in folders_above(record.source))
        ]
        totals: Counter[str] = Counter()
        matches: Counter[str] = Counter()
        for record in records:
            for folder in folders_above(record.source) - {""}:
                name = _below(folder, record.source)
                totals[folder] += bool(record.version)
                if spelling(name) in self._files and has_left(record) and self._is_here(record, name):
                    matches[folder] += 1
        former = {folder for folder, count in matches.items() if self._is_enough(count, totals[folder])}
        moved = []
        for record in records:
            folders = former & folders_above(record.source)
            if folders and has_left(record):
                moved.append((record, self._hand_over(record, _below(min(folders, key=len), record.source))))
        return moved

    def _hand_over(self, record: DocumentRecord, name: str) -> str:
        """Give the document's metadata to the file of that name, unless it has its own. Returns its source."""
        file = self._files.get(spelling(name))
        if file is None:
            return f"{self._top.rstrip('/')}/{name}" if self._top else name
        own = self._records.get(file.source)
        if file.metadata is None and record.metadata and not (own and own.metadata):
            file.metadata = record.metadata
        return file.source

    def _is_enough(self, matches: int, documents: int) -> bool:
        return 2 * matches > documents or (2 * matches == documents and 2 * matches > len(self._files))

    def _has_no_other_file(self, record: DocumentRecord) -> bool:
        """Of a folder that was copied and not moved, what differs still belongs to the original."""
        here = replace(record, root=self._root)
        return has_left(record) or (_exists(record) and _exists(here) and not is_another_file(record, here))

    def _is_here(self, record: DocumentRecord, name: str) -> bool:
        file = self._files.get(spelling(name))
        if file is None or not record.version:
            return False
        if file.source not in self._contents:
            self._contents[file.source] = self._content_of(file)
        return self._contents[file.source] == record.content

    def _content_of(self, file: FileInput) -> str | None:
        own = self._records.get(file.source)
        if own and file.stamp and own.stamp == file.stamp:
            return own.content
        with suppress(ReadError), ExitStack() as cleanup:  # Indexing it reports the error.
            return file.open(cleanup)
        return None


def has_left(record: DocumentRecord) -> bool:
    """Its file was on a local disk, and is no longer there."""
    return _path(record) is not None and not _exists(record)


def is_another_file(one: DocumentRecord, other: DocumentRecord) -> bool:
    """Both are on a local disk, and are not one file."""
    return _exists(one) and _exists(other) and not os.path.samefile(str(_path(one)), str(_path(other)))


def _exists(record: DocumentRecord) -> bool:
    return os.path.exists(_path(record) or "")


def _path(record: DocumentRecord) -> str | None:
    if record.root is None or is_url(record.root or record.source):
        return None
    return os.path.join(record.root, record.source)


def _below(folder: str, source: str) -> str:
    return source.removeprefix(folder).replace(os.sep, "/").lstrip("/")
