"""Move damaged parts out of the engine's way before it loads, and read what can be read from them.

Each time that damage is found gets a folder, `damaged/N`, with the parts as they were and the seal. Nothing
there is ever changed or deleted: salvage works on a copy, in a process of its own.
"""

import functools
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import qdrant_edge as edge

from colpali_rag.ipc.worker import WorkerFailedError, WorkerProcess
from colpali_rag.store.backends.base import ALL_VECTORS, VISUAL, Point
from colpali_rag.store.backends.qdrant_edge import private_files
from colpali_rag.store.backends.qdrant_edge.seal import (
    SEAL,
    TABLES,
    Seal,
    copy_sparse,
    matches,
    read_seal,
    restore,
)
from colpali_rag.store.backends.qdrant_results import read_point

_DAMAGED = "damaged"
_PENDING = "salvage-pending"
_BATCH = 16
_SECONDS = 120


def cases(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob(f"{_DAMAGED}/*") if path.name.isdecimal())


def pending_cases(folder: Path) -> list[Path]:
    return [case for case in cases(folder) if (case / _PENDING).exists()]


def close_case(case: Path) -> None:
    (case / _PENDING).unlink()


def damaged_parts(folder: Path) -> set[str]:
    """Segments, or whole tables where the damage is outside any segment."""
    parts = set()
    for name, sealed in read_seal(folder).items():
        part = private_files.part_of(name)
        if part not in parts and not matches(folder / name, sealed):
            parts.add(part)

    # After a kill there is no seal, and only what the engine would destroy or refuse is looked for.
    for table in TABLES:
        if (folder / table).exists() and not private_files.has_log_and_config(folder / table):
            parts.add(table)
        for segment in private_files.segments(folder / table):
            if not (private_files.looks_whole(segment) or private_files.is_half_made(segment)):
                parts.add(segment.relative_to(folder).as_posix())
    return {part for part in parts if part in TABLES or part.split("/")[0] not in parts}


def set_aside(folder: Path, parts: set[str]) -> None:
    number = max((int(case.name) for case in cases(folder)), default=0) + 1
    case = folder / _DAMAGED / str(number)
    case.mkdir(parents=True)
    (case / _PENDING).touch()
    with suppress(FileNotFoundError):
        shutil.copyfile(folder / SEAL, case / SEAL)
    for part in parts:
        (case / part).parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            (folder / part).rename(case / part)


def copy_config(case: Path, table: str, target: Path) -> bool:
    """Put the configuration of a table that was set aside in a new folder, if it is known."""
    name = f"{table}/{private_files.CONFIG}"
    sealed = read_seal(case).get(name)
    if sealed:
        restore(target / private_files.CONFIG, sealed)
    elif (case / name).exists():
        shutil.copyfile(case / name, target / private_files.CONFIG)
    return (target / private_files.CONFIG).exists()


def salvage(case: Path, table: str, folder: Path) -> Iterator[Point]:
    """Every point that can be read. Whether each is intact is for its checksums to say."""
    seal = read_seal(case)
    scratch = folder / "salvage"
    for segment in private_files.segments(case / table):
        shutil.rmtree(scratch, ignore_errors=True)
        copy = scratch / segment.relative_to(case / table)
        shutil.copytree(
            segment, copy, copy_function=copy_sparse, ignore=lambda _, names: filter(private_files.is_derived, names)
        )
        _patch(copy, seal, f"{segment.relative_to(case).as_posix()}/")
        if not seal:
            private_files.copy_version(folder / "records", copy)
        private_files.do_without_indexes(copy)
        yield from _read(scratch, ALL_VECTORS if table == "pages" else ())
    shutil.rmtree(scratch, ignore_errors=True)


def _patch(copy: Path, seal: Seal, prefix: str) -> None:
    for name, sealed in seal.items():
        inner = name.removeprefix(prefix)
        if name.startswith(prefix) and not private_files.is_derived(inner):
            restore(copy / inner, sealed)


def _read(scratch: Path, vectors: tuple[str, ...]) -> Iterator[Point]:
    reader = WorkerProcess(f"{__name__}:SegmentReader", scratch)
    try:
        try:
            ids = reader.call("ids", timeout=_SECONDS)
        except WorkerFailedError:
            # Sparse vectors are read while a segment loads, and `repair` can compute them again.
            if not private_files.drop_vectors_but(scratch, VISUAL):
                return
            reader.kill()
            ids = reader.call("ids", timeout=_SECONDS)
        for start in range(0, len(ids), _BATCH):
            yield from _read_some(reader, ids[start : start + _BATCH], vectors)
    except WorkerFailedError:
        return
    finally:
        reader.kill()


def _read_some(reader: WorkerProcess, ids: list[str], vectors: tuple[str, ...]) -> list[Point]:
    try:
        return list(reader.call("read", ids, vectors, timeout=_SECONDS))
    except WorkerFailedError:
        if len(ids) > 1:
            return [point for each in ids for point in _read_some(reader, [each], vectors)]
        return _read_some(reader, ids, (VISUAL,)) if len(vectors) > 1 else []


class SegmentReader:
    """A reader of one damaged segment. It runs in a worker process, since such files can crash Edge."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch

    @functools.cached_property
    def _shard(self) -> edge.EdgeShard:
        return edge.EdgeShard.load(str(self._scratch))

    def ids(self) -> list[str]:
        found, _ = self._shard.scroll(edge.ScrollRequest(None, 10**7, None, False, False))
        return [str(record.id) for record in found]

    def read(self, ids: list[str], vectors: tuple[str, ...]) -> list[Point]:
        return [read_point(record) for record in self._shard.retrieve(list(ids), True, list(vectors) or False)]
