"""Tell which document a typed name means. Once a name has meant one document, it never falls to another."""

import os
from collections.abc import Iterable
from typing import Protocol

from colpali_rag.errors import InputError, NotFoundError
from colpali_rag.store.catalog.tombstones import Tombstones
from colpali_rag.store.models import DocumentRecord
from colpali_rag.util.names import as_cased_on_disk, spelling
from colpali_rag.util.strings import storable_text
from colpali_rag.util.urls import is_url, path_of, without_fragment, without_secrets

_LISTED = 10


class Records(Protocol):
    """What resolving a name needs of the documents' records."""

    removed: Tombstones

    def get(self, source: str) -> DocumentRecord | None: ...
    def namesakes(self, source: str) -> list[DocumentRecord]: ...


def resolve(records: Records, typed: str, unfinished: bool, exact: bool) -> DocumentRecord:
    """Find a document by its source, its path from here, or the end of its source, however that is spelled."""
    name = storable_text(typed)
    as_written = records.get(name)
    if as_written and (as_written.version or unfinished):
        return as_written
    if exact:
        raise _not_found(name, "is not a source in the index. `documents()` and `info` list what is.", [])

    place = _place(name)
    namesakes = records.namesakes(place)
    usable = [record for record in namesakes if record.version or unfinished]
    for source in dict.fromkeys([name, place]):
        meant = [record for record in namesakes if record.source == source]
        if not meant and source in records.removed:
            raise _not_found(name, "was removed from the index.", usable)
        meant = meant or [record for record in namesakes if spelling(record.source) == spelling(source)]
        ready = [record for record in meant if record in usable]
        if ready:
            return _only(name, [record for record in ready if record.source == place] or ready)
        if meant:
            raise _not_found(name, "has not finished being indexed. Add it again.", usable)

    ending = f"/{spelling(name)}"
    matches = [record for record in usable if spelling(record.source).replace(os.sep, "/").endswith(ending)]
    if not matches:
        raise _not_found(name, "is not in the index. `documents()` and `info` list what is.", [])
    return _only(name, matches)


def _place(name: str) -> str:
    """The source that `add` would give it."""
    path = path_of(name)
    return (
        without_fragment(without_secrets(path))
        if is_url(path)
        else storable_text(as_cased_on_disk(os.path.abspath(path)))
    )


def _only(name: str, matches: list[DocumentRecord]) -> DocumentRecord:
    if len(matches) == 1:
        return matches[0]
    if len({spelling(record.source) for record in matches}) == 1:
        raise InputError(f"{without_secrets(name)!r} is ambiguous. Give a source exactly as `documents()` has it.")
    raise InputError(f"{without_secrets(name)!r} is ambiguous. Give one of: {_listed(matches)}")


def _not_found(name: str, why: str, namesakes: list[DocumentRecord]) -> NotFoundError:
    others = f" If you mean another document, give its whole source: {_listed(namesakes)}" if namesakes else ""
    return NotFoundError(f"{without_secrets(name)!r} {why}{others}")


def _listed(records: Iterable[DocumentRecord]) -> str:
    sources = sorted(without_secrets(record.source) for record in records)
    more = f" and {len(sources) - _LISTED} more" if len(sources) > _LISTED else ""
    return ", ".join(sources[:_LISTED]) + more
