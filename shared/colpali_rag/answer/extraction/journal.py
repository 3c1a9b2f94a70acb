"""The replies of a run, kept in a file as they come, so that a second run does not pay for them again."""

import hashlib
import json
import os
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from colpali_rag.errors import InputError

_HEADER = b'{"colpali_rag_replies": 1}\n'


class Journal:
    """An append-only file of JSON lines. A reply is kept under the hash of its request, with its pages and fields."""

    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        self._path = None if path is None else Path(path).expanduser()
        self._replies: dict[str, str] = {}
        self._lock = threading.Lock()
        if self._path is None:
            return

        try:
            with self._path.open("a+b") as file:
                file.seek(0)
                if not _HEADER.startswith(start := file.read(len(_HEADER))):
                    raise InputError(f"{self._path} is not the resume file of an extraction. Name a new file.")
                for line in file:
                    # A kill may have cut the last line short.
                    with suppress(ValueError, TypeError):
                        key, reply = json.loads(line)
                        self._replies[key] = reply
                file.write(_HEADER[len(start) :])
        except OSError as error:
            raise InputError(f"The resume file {self._path} cannot be used: {error.strerror}.") from error

    def recall(self, request: dict[str, Any]) -> str | None:
        return self._replies.get(_key(request))

    def keep(self, request: dict[str, Any], reply: str) -> None:
        if self._path is not None:
            with self._lock, self._path.open("ab") as file:
                file.write(f"\n{json.dumps([_key(request), reply])}".encode())


def _key(request: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()
