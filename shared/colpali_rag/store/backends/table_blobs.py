"""Blobs for a back end that has only tables. Files are kept in blocks, so that a page is drawn from a few of them."""

import base64
import binascii
import hashlib
import io
import itertools
import uuid
import zlib
from functools import partial
from typing import IO

from colpali_rag.store.backends.base import Point, Table, UnreadableError, point_id, scan
from colpali_rag.store.backends.conditions import Among
from colpali_rag.util.cache import LruCache
from colpali_rag.util.streams import RangedFile

# Blocks are small, since PDFium reads a few bytes of every earlier page to find a later one.
_BLOCK = 32 << 10
_AT_ONCE = 128
_HEAD = "file"
_cache = LruCache[bytes](64 << 20, len)


class TableBlobs:
    """Images and files as the points of one table.

    A file's head is written last, and names the upload that its blocks belong to.
    """

    def __init__(self, table: Table) -> None:
        self._table = table

    def put_images(self, images: list[tuple[str, int, bytes]]) -> None:
        points = [
            Point(point_id(version, number), {"version": version, "jpeg": base64.b64encode(data).decode()})
            for version, number, data in images
        ]
        self._table.upsert(points)

    def get_image(self, version: str, number: int) -> bytes | None:
        found = self._table.retrieve([point_id(version, number)], ["jpeg"])
        try:
            return base64.b64decode(found[0].payload["jpeg"])
        except (LookupError, TypeError, ValueError):
            # It is absent, or too damaged to decode.
            return None

    def delete_images(self, versions: list[str]) -> None:
        self._table.delete(Among("version", versions))

    def put(self, owner: str, name: str, stream: IO[bytes], digest: str | None = None) -> bool:
        upload = uuid.uuid4().hex
        found = hashlib.sha256()
        size = 0
        blocks = enumerate(iter(partial(stream.read, _BLOCK), b""))
        while batch := list(itertools.islice(blocks, _AT_ONCE)):
            points = []
            for number, data in batch:
                found.update(data)
                size += len(data)
                block = {
                    "version": [_tag(owner), _tag(upload)],
                    "data": base64.b64encode(data).decode(),
                    "crc": zlib.crc32(data),
                }
                points.append(Point(point_id(upload, number), block))
            self._table.upsert(points)

        if digest not in (None, found.hexdigest()):
            self.delete(upload)
            return False
        head = {"version": [_tag(owner), _HEAD], "owner": owner, "upload": upload, "size": size}
        self._table.upsert([Point(point_id(_HEAD, owner, name), head)])
        return True

    def open(self, owner: str, name: str, afresh: bool = False) -> IO[bytes] | None:
        heads = self._table.retrieve([point_id(_HEAD, owner, name)], True)
        if not heads:
            return None
        head = heads[0].payload
        if not isinstance(head.get("size"), int):
            raise UnreadableError("its size is lost")
        return io.BufferedReader(RangedFile(head["size"], partial(self._read, str(head.get("upload")), not afresh)))

    def has(self, owner: str, name: str) -> bool:
        return bool(self._table.retrieve([point_id(_HEAD, owner, name)], False))

    def delete(self, owner: str) -> None:
        self._table.delete(Among("version", [_tag(owner)]))

    def owners(self) -> set[str]:
        return {head.payload["owner"] for head in scan(self._table, Among("version", [_HEAD]), ["owner"])}

    def _read(self, upload: str, cached: bool, offset: int, length: int) -> bytes:
        ids = [point_id(upload, at) for at in range(offset // _BLOCK, (offset + length - 1) // _BLOCK + 1)]
        blocks = {each: _cache.get(each) if cached else None for each in ids}
        missing = [each for each in ids if blocks[each] is None]
        for start in range(0, len(missing), _AT_ONCE):
            for point in self._table.retrieve(missing[start : start + _AT_ONCE], ["data", "crc"]):
                blocks[point.id] = data = _decoded(point)
                if cached:
                    _cache.put(point.id, data)

        joined = b"".join(filter(None, blocks.values()))[offset % _BLOCK :][:length]
        if len(joined) < length or None in blocks.values():
            raise UnreadableError("a part of it is lost")
        return joined


def _tag(owner: str) -> str:
    """Files share a collection with the images, and its one indexed field, in which those have their version."""
    return f"{_HEAD}-{owner}"


def _decoded(point: Point) -> bytes:
    try:
        data = base64.b64decode(point.payload["data"])
        if zlib.crc32(data) == point.payload["crc"]:
            return data
    except (KeyError, TypeError, binascii.Error):
        pass
    raise UnreadableError("its checksum is wrong")
