"""The seal: what the engine's files were when it last closed, to check them against before it loads them.

The engine trusts its files. It deletes a segment that looks unfinished, answers from a damaged index, and
ignores new writes if its log has been cut short. Only the vectors, the bulk of the disk, are left to the
checksums that each page carries.
"""

import base64
import errno
import gzip
import json
import os
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from colpali_rag.store.backends.base import TableName
from colpali_rag.store.backends.qdrant_edge import private_files
from colpali_rag.util.atomic import atomic_write

TABLES: tuple[TableName, ...] = ("records", "pages")
SEAL = "seal.json.gz"

_BLOCK = 1 << 16
_ZEROS = bytes(_BLOCK)


class Sealed(NamedTuple):
    """One file's entry in the seal."""

    size: int
    checksum: int | None
    # The small files without which a segment cannot be read are kept here, in base64.
    content: str | None


# Its keys are paths within the collection's folder.
Seal = dict[str, Sealed]


def write_seal(folder: Path) -> None:
    seal = {}
    for table in TABLES:
        for path in (folder / table).rglob("[!.]*"):
            if path.is_file():
                seal[path.relative_to(folder).as_posix()] = _describe(path)
    with atomic_write(folder / SEAL) as file:
        file.write(gzip.compress(json.dumps(seal).encode(), compresslevel=1))


def read_seal(folder: Path) -> Seal:
    """Empty after a kill, and where the seal itself is damaged."""
    try:
        entries = json.loads(gzip.decompress((folder / SEAL).read_bytes()))
    except (FileNotFoundError, EOFError, ValueError, gzip.BadGzipFile, zlib.error):
        return {}
    return {name: Sealed(*entry) for name, entry in entries.items()}


def matches(path: Path, sealed: Sealed) -> bool:
    if not path.is_file() or path.stat().st_size != sealed.size:
        return False
    return sealed.checksum is None or sealed.checksum == _checksum(path)


def restore(path: Path, sealed: Sealed) -> None:
    """Bring a file as near to what was sealed as the seal allows."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if sealed.content is not None:
        path.write_bytes(base64.b64decode(sealed.content))
    else:
        path.touch()
        os.truncate(path, sealed.size)


def copy_sparse(source: str, target: str) -> None:
    with open(target, "wb") as copy:
        for offset, block in _blocks(Path(source)):
            copy.seek(offset)
            copy.write(block)
        copy.truncate(os.path.getsize(source))


def _describe(path: Path) -> Sealed:
    size = path.stat().st_size
    if private_files.holds_dense_vectors(path):
        return Sealed(size, None, None)
    if private_files.is_needed_to_load(path):
        return Sealed(size, _checksum(path), base64.b64encode(path.read_bytes()).decode())
    return Sealed(size, _checksum(path), None)


def _checksum(path: Path) -> int:
    total = 0
    for offset, block in _blocks(path):
        total = zlib.crc32(block, zlib.crc32(offset.to_bytes(8, "little"), total))
    return total


def _blocks(path: Path) -> Iterator[tuple[int, bytes]]:
    """The blocks that are not all zeros. Most of the engine's files are holes, which a copy may have filled."""
    with path.open("rb", buffering=0) as file:
        offset = 0
        while True:
            # APFS has called real data a hole, which would make a sound file look damaged.
            if sys.platform == "linux":
                try:
                    offset = file.seek(offset, os.SEEK_DATA) // _BLOCK * _BLOCK
                except OSError as error:
                    if error.errno != errno.ENXIO:
                        # Nothing but a hole is left.
                        raise
                    return
            file.seek(offset)
            block = file.read(_BLOCK)
            if not block:
                return
            if block != _ZEROS[: len(block)]:
                yield offset, block
            offset += len(block)
