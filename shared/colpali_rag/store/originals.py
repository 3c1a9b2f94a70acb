"""The files that documents were read from, each kept once, and the drafts of pending pages that have none.

An original belongs to a content, and lasts while any page has that content. Drafts belong to a version.
"""

import io
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import IO, NamedTuple, TypeGuard

from colpali_rag.errors import NotFoundError, StoreError
from colpali_rag.store.backends.base import Backend, Blobs, UnreadableError
from colpali_rag.store.locks import WriterLocks, internal_name
from colpali_rag.store.selection import ALL_PAGES, Selection, condition_of

KINDS = ("pdf", "image", "heic", "office")
FILE = "file"
# The pages of an Office file are drawn from this part.
CONVERTED = "pdf"
_CHUNK = 4 << 20


class Original(NamedTuple):
    """A file on its way into an index."""

    kind: str
    # Each name in `parts_of(kind)` has a function that opens it.
    parts: Mapping[str, Callable[[], AbstractContextManager[IO[bytes]]]]
    size: int = 0
    # The file must still have this digest when it is copied.
    digest: str | None = None


def is_hash(owner: object) -> TypeGuard[str]:
    """An owner becomes a folder's name, and an index or an export may come from anyone."""
    return isinstance(owner, str) and bool(re.fullmatch("[0-9a-f]{32,64}", owner))


def parts_of(kind: str) -> list[str]:
    """Pages are drawn from the last."""
    return [FILE, CONVERTED] if kind == "office" else [FILE]


class Originals:
    """A content-addressed store of the files that were added, and of the drafts of pending pages."""

    def __init__(self, backend: Backend, locks: WriterLocks) -> None:
        self._backend = backend
        self._blobs = backend.blobs
        self._locks = locks

    def keep(self, content: str, original: Original, replace: bool = False) -> bool:
        """Call it once the content has pages. False if the file is no longer the one that they were read from."""
        with self._holding(content):
            for part, opener in original.parts.items():
                if replace or not self._blobs.has(content, part):
                    with opener() as stream:
                        if not self._blobs.put(content, part, stream, original.digest if part == FILE else None):
                            return False
        return True

    @contextmanager
    def open(self, content: str, part: str, subject: str, afresh: bool = False) -> Iterator[IO[bytes]]:
        try:
            stream = self._blobs.open(content, part, afresh)
            if stream is None:
                raise _gone(subject)
            with stream:
                yield stream
        except UnreadableError as error:
            raise StoreError(f"The original of {subject} is damaged: {error}. Run `colpali-rag repair`.") from None

    def require(self, content: str, part: str, subject: str) -> None:
        if not self._blobs.has(content, part):
            raise _gone(subject)

    def is_sound(self, content: str, *parts: str) -> bool:
        try:
            for part in parts:
                stream = self._blobs.open(content, part, afresh=True)
                if stream is None:
                    return False
                with stream:
                    while stream.read(_CHUNK):
                        pass
        except UnreadableError:
            return False
        return True

    @contextmanager
    def releasing(self, content: str, version: str) -> Iterator[None]:
        """Around the removal of a version's pages. The original goes first, or a kill would leave it for good."""
        with self._holding(content):
            pages = ALL_PAGES.with_content(content)
            shared = self._any(pages.without_versions([version]))
            if not shared:
                self._blobs.delete(content)
            yield
            if shared and not self._any(pages):
                # On a server, another process may have removed the rest.
                self._blobs.delete(content)

    def put_draft(self, version: str, number: int, draft: bytes) -> None:
        self._blobs.put(version, _draft_name(number), io.BytesIO(draft))

    def drop_drafts(self, version: str) -> None:
        self._blobs.delete(version)

    def sweep(self, hidden_versions: Callable[[], Mapping[str, str]]) -> None:
        """Remove what no page needs, as after damage. Drafts come before their pages, so a hidden version's stay."""
        for owner in self._blobs.owners() - hidden_versions().keys():
            with self._holding(owner):
                needed = self._any(ALL_PAGES.with_content(owner)) or self._any(ALL_PAGES.of_versions([owner]).pending())
                if not needed:
                    self._blobs.delete(owner)

    def _any(self, selection: Selection) -> bool:
        return bool(self._backend.pages.count(condition_of(selection)))

    def _holding(self, content: str) -> AbstractContextManager[bool]:
        return self._locks.holding(internal_name(f"original {content}"))


def read_draft(blobs: Blobs, version: str, number: int) -> bytes | None:
    """None if it is lost or damaged."""
    try:
        stream = blobs.open(version, _draft_name(number), afresh=True)
        if stream is None:
            return None
        with stream:
            return stream.read()
    except UnreadableError:
        return None


def _draft_name(number: int) -> str:
    return f"draft-{number}"


def _gone(subject: str) -> NotFoundError:
    return NotFoundError(
        f"The original of {subject} is gone. If the document was replaced or deleted after it was found, search "
        "again. If not, the index is damaged. Run `colpali-rag repair`."
    )
