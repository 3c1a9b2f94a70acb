"""Tell that a synced folder has moved. Only content may say so: unrelated folders share names all the time."""

import os
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace

from colpali_rag.errors import ReadError
from colpali_rag.ingest.inputs.file import FileInput
from colpali_rag.store.catalog.documents import Documents
from colpali_rag.store.models import DocumentRecord
from colpali_rag.util.names import folders_above, spelling
from colpali_rag.util.urls import is_url


class Moves:
    """A detector of the folders that a synced one has moved from.

    `files` are what the folder holds now, `top` is its own source, and `ours` are its records. Another folder's
    records are read only once its copies of these files show that it is the one that moved.
    """

    def __init__(
        self,
        documents: Documents,
        top: str,
        root: str | None,
        files: list[FileInput],
        ours: Mapping[str, DocumentRecord],
    ) -> None:
        self._documents = documents
        self._top = top
        self._root = root
        # Without a root, its own records are among the rootless.
        self._outside = None if root else top
        self._files = {spelling(_below(top, file.source)): file for file in files}
        self._records = {**ours, **documents.get_many(file.source for file in files if file.source not in ours)}
        self._contents: dict[str, str | None] = {}

    def from_other_roots(self) -> list[DocumentRecord]:
        """The documents that now belong to this root. The evidence comes last, so that a kill leaves it standing."""
        if not self._root:
            return []
        by_root: dict[str, dict[str, DocumentRecord]] = defaultdict(dict)
        for record in self._documents.under_other_roots(self._root, (file.source for file in self._files.values())):
            if self._top in folders_above(record.source) and self._is_here(record, _below(self._top, record.source)):
                by_root[str(record.root)][record.source] = record

        followers = []
        for root, matches in by_root.items():
            if self._is_enough(len(matches), self._documents.count_in_folder(root, self._top)):
                records = self._documents.in_folder(root, self._top)
                followers += [each for each in records if each.source not in matches and self._has_no_other_file(each)]
                followers += matches.values()
        return followers

    def from_other_paths(self) -> list[tuple[DocumentRecord, str]]:
        """The documents that were indexed without a root at this folder's former place, with their sources here."""
        matches: Counter[str] = Counter()
        for record in filter(has_left, self._rootless_copies()):
            for folder in folders_above(record.source) - {""}:
                if self._is_here(record, _below(folder, record.source)):
                    matches[folder] += 1

        moved: dict[str, tuple[DocumentRecord, str]] = {}
        # Where former places nest, the outermost names the file.
        for folder in sorted(matches, key=len):
            if self._is_enough(matches[folder], self._documents.count_in_folder("", folder, self._outside)):
                for record in self._documents.in_folder("", folder, self._outside):
                    if record.source not in moved and has_left(record):
                        moved[record.source] = (record, self._hand_over(record, _below(folder, record.source)))
        return list(moved.values())

    def _rootless_copies(self) -> list[DocumentRecord]:
        contents = {}
        for name, file in self._files.items():
            # A file is not read for this unless its name is known elsewhere.
            if self._recorded_content(file) or self._documents.has_rootless(name, self._outside):
                content = self._content_of(file)
                if content:
                    contents[name] = content
        return self._documents.rootless_copies(contents, self._outside)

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
        return self._content_of(file) == record.content

    def _content_of(self, file: FileInput) -> str | None:
        if file.source not in self._contents:
            self._contents[file.source] = self._recorded_content(file) or _read_content(file)
        return self._contents[file.source]

    def _recorded_content(self, file: FileInput) -> str | None:
        own = self._records.get(file.source)
        return own.content if own and file.stamp and own.stamp == file.stamp else None


def _read_content(file: FileInput) -> str | None:
    # Indexing it reports the error.
    with suppress(ReadError), ExitStack() as cleanup:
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
