"""Turn what the user named (paths, folders, URLs, bytes, file objects) into a flat list of files."""

import io
import logging
import os
import re
import stat
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import IO, Any

from colpali_rag.errors import InputError, ReadError
from colpali_rag.reading.kinds import HEAD_BYTES, OFFICE_SUFFIXES, has_document_suffix, kind_of, suffix_of
from colpali_rag.reading.limits import Limits, past_limit
from colpali_rag.reading.office.convert import NOT_INSTALLED, find_libreoffice
from colpali_rag.reading.office.formats import PLAIN_ZIP, is_plain_zip
from colpali_rag.util.names import as_cased_on_disk, given_name
from colpali_rag.util.strings import storable_text
from colpali_rag.util.urls import is_url, path_of, scrubbed, without_credentials, without_fragment, without_secrets

logger = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]
Source = PathLike | bytes | IO[bytes] | tuple[str, bytes | IO[bytes]]
Sources = Source | Iterable[Source]

IN_ICLOUD = "iCloud has taken it off this disk. Download it, if it has changed since it was indexed."
GIVE_A_NAME = "If they are different documents, download them, and add each with its own name=."

_LITTER = re.compile(r"\..*|~\$.*|__MACOSX|Thumbs\.db|desktop\.ini|@eaDir|\$RECYCLE\.BIN", re.IGNORECASE)
_STILL_ARRIVING = "A download or a copy that has not finished."
_ALWAYS_LITTER = re.compile(r"\._.*|~\$.*")
# Browsers and copying tools give a file one of these endings until it is whole. Safari makes a folder.
_UNFINISHED = re.compile(r".+\.(part|partial|crdownload|opdownload|download|filepart|tmp|!qb|!ut)", re.IGNORECASE)
_ICLOUD_STUB = re.compile(r"\.(.+)\.icloud", re.DOTALL)
_INDEX_MARKER = "colpali-rag.json"
# File times are coarse on some drives, so a stamp this young could hide a second edit.
_RECENT_SECONDS = 2


@dataclass(frozen=True)
class SkippedFile:
    """Something that was found and will not be read. It is a failure, unless nobody asked for it by name."""

    source: str
    reason: str
    failed: bool = True


@dataclass(frozen=True)
class File:
    source: str
    size: int
    open: Callable[[], AbstractContextManager[IO[bytes]]] = field(repr=False)
    path: str | None = None  # Set when it is on a local disk.
    location: str | None = None  # Its path or URL; None for bytes and file objects.
    stamp: str | None = None  # While this is the same, so is the content.
    address: str | None = field(default=None, repr=False)  # What fetches a remote file, secrets and all.

    def if_document(self) -> "File | SkippedFile":
        """A folder scan passes over what neither its name nor its content shows to be a document.

        So it does with Office files where there is no LibreOffice, since nobody asked for them by name.
        """
        if not has_document_suffix(self.source):
            with suppress(OSError), self.open() as stream:  # Reading it properly reports the error.
                try:
                    is_office = kind_of(stream.read(HEAD_BYTES), self.source) == "office"
                except ReadError as error:
                    return SkippedFile(self.source, str(error), failed=False)
                if is_office and self.path and is_plain_zip(stream):
                    return SkippedFile(self.source, PLAIN_ZIP, failed=False)
                if is_office and not find_libreoffice():
                    return SkippedFile(self.source, NOT_INSTALLED, failed=False)
        return self

    @contextmanager
    def on_disk(self, limits: Limits) -> Iterator[tuple[str, str]]:
        """Yield a local path and the file's kind, copying to a temporary file where it has no path."""
        with tempfile.TemporaryDirectory(prefix="colpali-rag-") if not self.path else nullcontext() as spool:
            path = self.path or os.path.join(str(spool), "file")
            try:
                with self.open() as stream:
                    head = stream.read(HEAD_BYTES)
                    if not isinstance(head, bytes):
                        raise ReadError("The file is open as text. Open it with mode 'rb'.")
                    kind = kind_of(head, self.source)
                    _check_size(self.size, limits)
                    if not self.path:
                        with open(path, "wb") as copy:
                            while head:
                                copy.write(head)
                                _check_size(copy.tell(), limits)
                                head = stream.read(1 << 20)
            except ReadError:
                raise
            except Exception as error:  # Each fsspec back end has its own exceptions.
                raise ReadError(_unreadable(error, self.address)) from (None if self.address else error)
            yield path, kind


def fingerprint(status: os.stat_result) -> str:
    # ctime catches an edit that puts the old modification time back.
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def last_change(status: os.stat_result) -> float:
    # On Windows, ctime is when the file was made.
    return max(status.st_ctime, status.st_mtime) if sys.platform == "win32" else status.st_ctime


def locate(path: PathLike) -> str:
    """The absolute path, or the URL without secrets, that names a file or folder."""
    text = os.fspath(path)
    if not text:
        raise InputError("The path is empty. Name a file or a folder; '.' is the current one.")
    text = path_of(text)
    if is_url(text):
        return without_fragment(without_secrets(text)).rstrip("/")
    return as_cased_on_disk(os.path.abspath(os.path.expanduser(text)))


def token_may_name(link: str) -> bool:
    """As in `/download?token=...`, where nothing but the secret may say which document is meant."""
    rest = without_secrets(link)
    named = has_document_suffix(rest) or suffix_of(rest) in OFFICE_SUFFIXES
    return rest != without_credentials(link) and "?" not in rest and not named


def repeats(file: File, first: File) -> bool:
    """Whether two files of one source are the same file, named twice."""
    in_doubt = file.address != first.address and token_may_name(file.address or "")
    return file.location is not None and file.location == first.location and not in_doubt


def name_clash(file: File) -> SkippedFile:
    fix = GIVE_A_NAME if file.address else "Rename one."
    return SkippedFile(file.source, f"Another file in this call has the same name. {fix}")


def source_name(location: str, root: str | None) -> str:
    if root is None:
        return storable_text(location)
    inner = location.replace(os.sep, "/") + "/"
    outer = root.rstrip("/").replace(os.sep, "/") + "/"
    if not inner.startswith(outer):
        raise InputError(f"{location} is not inside root={root}. Choose a root that holds every source.")
    return storable_text(inner.removeprefix(outer).rstrip("/"))


def discover(sources: Sources, name: str | None = None, root: str | None = None) -> Iterator[File | SkippedFile]:
    """`name` is checked at once. The sources are looked at only as the result is iterated."""
    if name is not None:
        if not is_data(sources):
            raise InputError("name= goes with bytes or a file object. For paths, use root=.")
        sources = (name, sources)  # type: ignore[assignment]
    return _warning_of_office_files(_walk(sources, root))


def _warning_of_office_files(found: Iterator[File | SkippedFile]) -> Iterator[File | SkippedFile]:
    """Few read what was skipped, and these are documents that they may expect to find."""
    skipped = 0
    for item in found:
        skipped += isinstance(item, SkippedFile) and item.reason == NOT_INSTALLED
        yield item
    if skipped:
        logger.warning("Skipped %d %s. %s", skipped, "file" if skipped == 1 else "files", NOT_INSTALLED)


def _walk(sources: Sources, root: str | None) -> Iterator[File | SkippedFile]:
    for source in _flatten(sources):
        if not isinstance(source, str | os.PathLike):
            yield _in_memory(source)
        elif is_url(locate(source)):
            yield from _remote(os.fspath(source), root)
        else:
            yield from _local(locate(source), root, scanned=False, above=frozenset())


def is_data(value: object) -> bool:
    return isinstance(value, bytes | bytearray | memoryview) or hasattr(value, "read")


def _flatten(sources: Any) -> Iterable[Any]:
    named = isinstance(sources, tuple) and len(sources) == 2 and isinstance(sources[0], str)
    single = isinstance(sources, str | os.PathLike) or is_data(sources) or (named and is_data(sources[1]))
    return [sources] if single or not isinstance(sources, Iterable) else sources


def _in_memory(source: Any) -> File:
    pair = isinstance(source, tuple) and len(source) == 2
    if pair:
        name, data = source
    else:
        name = getattr(source, "name", None)
        data = source
    if not is_data(data):
        raise InputError(f"A source is a path, a URL, bytes or a file object, not {type(data).__name__}.")
    if not isinstance(name, str) or not name.strip():
        raise InputError("Bytes and streams need a name: pass name='report.pdf', or (name, data) pairs.")
    name = given_name(name)
    if not hasattr(data, "read"):
        return File(storable_text(name), len(data), lambda: io.BytesIO(data))
    if not pair and os.path.isfile(name):
        name = locate(name)

    def rewound() -> AbstractContextManager[IO[bytes]]:
        if hasattr(data, "seekable") and data.seekable():
            data.seek(0)
        return nullcontext(data)

    return File(storable_text(name), 0, rewound)


def _local(path: str, root: str | None, scanned: bool, above: frozenset[str]) -> Iterator[File | SkippedFile]:
    source = source_name(path, root)
    folder, name = os.path.split(path)
    if scanned and (stub := _ICLOUD_STUB.fullmatch(name)):
        yield SkippedFile(source_name(os.path.join(folder, stub[1]), root), IN_ICLOUD, failed=False)
        return
    if scanned and _is_unfinished(path):
        yield SkippedFile(source, _STILL_ARRIVING, failed=False)
        return
    if (_LITTER if scanned else _ALWAYS_LITTER).fullmatch(name):
        if scanned and name == "__MACOSX" and os.access(path, os.R_OK | os.X_OK):
            yield from _local(path, root, scanned=False, above=above)
        else:
            yield SkippedFile(source, "A hidden or system file.", failed=False)
        return
    try:
        status = os.stat(path)
        names = sorted(os.listdir(path)) if stat.S_ISDIR(status.st_mode) else None
    except OSError as error:
        yield SkippedFile(source, _unreadable(error))
        return
    if names is None and stat.S_ISREG(status.st_mode):
        is_old_enough = time.time() - last_change(status) > _RECENT_SECONDS
        stamp = fingerprint(status) if is_old_enough else None
        file = File(source, status.st_size, lambda: open(path, "rb"), path, path, stamp)  # noqa: SIM115
        yield file.if_document() if scanned else file
    elif names is None:
        yield SkippedFile(source, "Not a regular file.", failed=not scanned)
    elif os.path.realpath(path) in above:
        yield SkippedFile(source, "A symbolic link loop: it leads back to a folder above it.", failed=False)
    elif _INDEX_MARKER in names:
        yield SkippedFile(source, "This folder is an index, not documents.", failed=not scanned)
    else:
        above |= {os.path.realpath(path)}
        for inner in names:
            yield from _local(os.path.join(path, inner), root, scanned=True, above=above)


def _is_unfinished(path: str) -> bool:
    if _UNFINISHED.fullmatch(os.path.basename(path)):
        return path.lower().endswith(".download") or not os.path.isdir(path)
    # Firefox holds the name with an empty file.
    return os.path.lexists(f"{path}.part") and os.path.isfile(path) and not os.path.getsize(path)


def _remote(url: str, root: str | None) -> Iterator[File | SkippedFile]:
    import fsspec

    location = locate(url)
    try:
        system, top = fsspec.core.url_to_fs(without_fragment(url))
        system.invalidate_cache()
        info = system.info(top)
        found = system.find(top, detail=True) if info["type"] == "directory" else {top: info}
    except Exception as error:  # Each fsspec back end has its own exceptions.
        yield SkippedFile(source_name(location, root), _unreadable(error, url))
        return
    for path, details in sorted(found.items()):
        below = path.removeprefix(top.rstrip("/")).strip("/")
        where = f"{location}/{below}" if below else location
        if any(_LITTER.fullmatch(part) for part in below.split("/")):
            yield SkippedFile(source_name(where, root), "A hidden or system file.", failed=False)
            continue
        if _UNFINISHED.fullmatch(below):
            yield SkippedFile(source_name(where, root), _STILL_ARRIVING, failed=False)
            continue
        tag = next((details[key] for key in ("ETag", "etag", "md5Hash") if details.get(key)), None)
        file = File(
            source_name(where, root),
            details.get("size") or 0,
            partial(system.open, path, "rb"),
            location=where,
            stamp=str(tag) if tag else None,
            address=f"{url.rstrip('/')}/{below}" if below else url,
        )
        yield file.if_document() if below else file


def _check_size(size: int, limits: Limits) -> None:
    if size > limits.max_bytes:
        raise ReadError(past_limit(f"The file is too large: {size:,} bytes", "max_bytes", limits.max_bytes))


def _unreadable(error: Exception, url: str | None = None) -> str:
    signed = url and without_secrets(url) != without_credentials(url)
    if isinstance(error, FileNotFoundError) and signed:
        return "It does not exist, or the link has expired. Try a fresh link."
    if isinstance(error, FileNotFoundError):
        return "It does not exist. Check the path, and that its drive is mounted."
    cause = str(getattr(error, "strerror", None) or error)
    if url:
        cause = scrubbed(cause.replace(url, locate(url)))
    return f"It cannot be read: {cause}."
