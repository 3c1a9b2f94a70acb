"""Plan a run over files, and work out what has left a synced folder."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from colpali_rag.errors import InputError, NotFoundError
from colpali_rag.ingest.inputs.file import FileInput
from colpali_rag.ingest.progress import note
from colpali_rag.reading.limits import Limits
from colpali_rag.reading.office.convert import NOT_INSTALLED
from colpali_rag.reading.reader import Password
from colpali_rag.reading.sources import IN_ICLOUD, File, SkippedFile, name_clash, repeats, source_name
from colpali_rag.store.models import DocumentRecord
from colpali_rag.types import Entry, Report, UserMetadata
from colpali_rag.util.metadata import check_metadata
from colpali_rag.util.names import folders_above, spelling

# From what a folder holds and the sources that have left it, the sources that a sync must leave as they are.
Hold = Callable[[list[File | SkippedFile], list[str]], Collection[str]]


@dataclass(frozen=True)
class FileOptions:
    """The caller's options for a run over files."""

    metadata: UserMetadata
    password: Password = field(repr=False)
    root: str | None
    limits: Limits


def file_inputs(found: list[File | SkippedFile], options: FileOptions, report: Report) -> list[FileInput]:
    metadata = options.metadata
    password = options.password
    shared = None if metadata is None or callable(metadata) else check_metadata(metadata)
    inputs: dict[str, FileInput] = {}
    for file in found:
        if isinstance(file, SkippedFile):
            if file.failed:
                note(report.failed, file.source, file.reason)
            else:
                report.skipped.append(Entry(file.source, file.reason))
        elif file.source in inputs:
            if not repeats(file, inputs[file.source].file):
                note(report.failed, file.source, name_clash(file).reason)
        else:
            try:
                own = metadata(file.source) if callable(metadata) else None
                inputs[file.source] = FileInput(
                    file.source,
                    shared if own is None else check_metadata(own),
                    stamp=file.stamp,
                    root=(options.root or "") if file.location else None,
                    weight=max(file.size, 1),
                    file=file,
                    limits=options.limits,
                    password=password(file.source) if callable(password) else password,
                )
            except Exception as error:
                # The user's functions may raise anything, for one file alone.
                reason = str(error) if isinstance(error, InputError) else f"Your function raised {error!r}."
                note(report.failed, file.source, reason)
    return list(inputs.values())


def departed(
    folder: str,
    root: str | None,
    found: list[File | SkippedFile],
    ours: list[DocumentRecord],
    allow_empty: bool,
) -> list[DocumentRecord]:
    """Of the documents that came from this folder, those that are no longer in it."""
    top = source_name(folder, root)
    for item in found:
        if item.source == top and (isinstance(item, File) or item.failed):
            reason = item.reason if isinstance(item, SkippedFile) else "It is a file, not a folder."
            raise NotFoundError(f"Cannot sync {folder}: {reason} Nothing was removed.")

    present = {item.source for item in found if isinstance(item, File) or item.reason in (NOT_INSTALLED, IN_ICLOUD)}
    if not present and not allow_empty and any(record.version for record in ours):
        raise NotFoundError(
            f"{folder} holds no files, but {len(ours)} indexed documents came from it. Is its drive mounted? "
            "Nothing was removed. If it is meant to be empty, pass allow_empty=True or --allow-empty."
        )
    return [record for record in ours if record.source not in present]


def in_doubt(report: Report) -> Callable[[str], bool]:
    """Whether a source is, or lies below, an entry that failed or was passed over. Nothing is known of those."""
    unknown = {spelling(entry.source) for entry in report.failed + report.skipped}
    return lambda source: not unknown.isdisjoint({spelling(source), *folders_above(spelling(source))})
