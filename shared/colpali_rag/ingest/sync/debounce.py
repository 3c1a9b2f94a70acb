"""Tell which files of a watched folder have come to rest, from one look at it after another."""

import os
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from colpali_rag.reading.sources import File, SkippedFile, fingerprint

QUIET_SECONDS: float = 2
# A file that looks unfinished is held this long, since it may only be damaged or end oddly.
PATIENCE_SECONDS: float = 60
# Files that went with their folder are held this long, since a drive or a program may bring it back.
AWAY_SECONDS: float = 30

# How a file of each format starts, and what stands near the end of a whole one.
_ENDS = {b"%PDF-": b"%%EOF", b"PK\x03\x04": b"PK\x05\x06", b"\x89PNG": b"IEND", b"\xff\xd8\xff": b"\xff\xd9"}
_TAIL_BYTES = 1024


@dataclass
class _Sighting:
    """The state in which a file was last seen, and since when it has been so."""

    # The state is a fingerprint, or why the file cannot be read. It is None once the file has gone.
    state: str | None
    size: int | None
    since: float
    looks_unfinished: bool = False
    is_synced: bool = False


class Debouncer:
    """A debouncer for a watched folder: it holds a file back until that has stopped changing."""

    def __init__(self, root: str | None) -> None:
        self._root = root or ""
        self._seen: dict[str, _Sighting] = {}
        self._is_first = True

    def look(self, found: Iterable[File | SkippedFile], indexed: Iterable[str] = ()) -> set[str]:
        """Take in a listing, and the sources that it lacks. Returns those that must be left as they are for now."""
        present = set()
        for item in found:
            if isinstance(item, File) or item.failed:
                # It has gone since it was listed.
                with suppress(OSError):
                    self._note(item)
                    present.add(item.source)

        self._is_first = False
        now = time.monotonic()
        for source, seen in list(self._seen.items()):
            if source not in present and seen.state is not None:
                self._seen[source] = _Sighting(None, seen.size, now)

        for source in indexed:
            self._seen.setdefault(source, _Sighting(None, None, now))
        return self._held(now)

    def unsynced(self) -> set[str]:
        return {source for source, seen in self._seen.items() if not seen.is_synced}

    def synced_but_for(self, held: set[str]) -> None:
        for source in self._seen.keys() - held:
            self._seen[source].is_synced = True
            if self._seen[source].state is None:
                del self._seen[source]

    def forget_departures(self) -> None:
        """For a folder that is away, so that its files get time to return with it."""
        self._seen = {source: seen for source, seen in self._seen.items() if seen.state is not None}

    def _note(self, item: File | SkippedFile) -> None:
        seen = self._seen.get(item.source)
        if isinstance(item, SkippedFile):
            if seen is None or seen.state != item.reason:
                self._seen[item.source] = _Sighting(item.reason, None, time.monotonic())
            return

        path = str(item.path)
        if seen and item.stamp and seen.state == item.stamp:
            return
        status = os.stat(path)
        if seen is None or seen.state != fingerprint(status):
            # Later changes are timed by our own clock, since a network drive's may be wrong.
            age = max(time.time() - max(status.st_ctime, status.st_mtime), 0) if self._is_first else 0
            unfinished = age < PATIENCE_SECONDS and _looks_unfinished(path)
            self._seen[item.source] = _Sighting(fingerprint(status), status.st_size, time.monotonic() - age, unfinished)

    def _held(self, now: float) -> set[str]:
        held = {
            source
            for source, seen in self._seen.items()
            if now - seen.since < (PATIENCE_SECONDS if seen.looks_unfinished else QUIET_SECONDS)
        }

        # A renamed file keeps its vectors only if one sync sees both the old name go and the new one come.
        arriving = {self._seen[source].size for source in held if self._seen[source].state}
        for source, seen in self._seen.items():
            may_be_renamed = arriving and (seen.size is None or seen.size in arriving)
            if seen.state is None and may_be_renamed and now - seen.since < PATIENCE_SECONDS:
                held.add(source)
        return held | self._away_with_their_folder(now)

    def _away_with_their_folder(self, now: float) -> set[str]:
        """The files whose folder has gone, or has lost several at once and is empty, as a mount point then is."""
        by_folder: dict[str, set[str]] = defaultdict(set)
        for source, seen in self._seen.items():
            if seen.state is None and now - seen.since < AWAY_SECONDS:
                by_folder[os.path.dirname(os.path.join(self._root, source))].add(source)

        away: set[str] = set()
        for folder, sources in by_folder.items():
            with suppress(OSError):
                if os.listdir(folder) or len(sources) == 1:
                    continue
            away |= sources
        return away


def _looks_unfinished(path: str) -> bool:
    """A copy may pause for longer than any quiet time, and part of a PDF may well open."""
    try:
        with open(path, "rb") as file:
            head = file.read(8)
            file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
            tail = file.read(_TAIL_BYTES)
    except OSError:
        # Windows locks a file while it copies it.
        return True

    if len(head) < 8 or not any(head):
        return True
    return any(head.startswith(start) and end not in tail for start, end in _ENDS.items())
