"""A file that a parser can keep while it is closed."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class ReopenedFile(io.RawIOBase):
    """It can be read only within `opened`, and keeps its position from one time to the next."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._position = 0

    @contextmanager
    def opened(self) -> Iterator[None]:
        with io.FileIO(self._path) as self._file:
            self._file.seek(self._position)
            try:
                yield
            finally:
                self._position = self._file.tell()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def readinto(self, buffer: Any) -> int | None:
        return self._file.readinto(buffer)

    def fileno(self) -> int:
        """Without this, Pillow would read a whole TIFF for each of its pages."""
        return self._file.fileno()
