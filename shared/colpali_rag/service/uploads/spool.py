"""Uploads at rest, so that they outlive the process.

A job is `ID/` with its files, and `ID.json`, whose arrival makes it accepted. Whoever holds `ID.lock` owns it.
"""

import io
import logging
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Literal, cast

import filelock
from pydantic import BaseModel, ValidationError

from colpali_rag.util.atomic import atomic_write, sync_folder

logger = logging.getLogger(__name__)

_ID = re.compile(r"[0-9a-f]{32}")


class Job(BaseModel):
    id: str
    files: list[str]
    state: Literal["queued", "running", "done", "failed"] = "queued"
    fraction: float = 0
    pages_done: int = 0
    report: dict[str, list[dict[str, Any]]] | None = None
    error: str | None = None

    @property
    def finished(self) -> bool:
        return self.state in ("done", "failed")


class Record(BaseModel):
    job: Job
    accepted: int  # Nanoseconds. Of two uploads with one name, the later must win.
    sent_as: dict[str, str] = {}  # By source, where that is not the name that was sent.
    metadata: dict[str, Any] | None = None
    had_password: bool = False
    wait: bool = True
    crashes: int = 0
    # This is the scope of the key that sent it.
    scope: dict[str, Any] | None = None


class Spool:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._locks: dict[str, filelock.BaseFileLock] = {}

    def ids(self) -> set[str]:
        stems = {path.name.partition(".")[0] for path in self.folder.glob("*")}
        return set(filter(_ID.fullmatch, stems))

    def begin(self, job_id: str) -> Path:
        """Own a new job, and return the folder for its files."""
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        self.acquire(job_id)
        (self.folder / job_id).mkdir(0o700)
        return self.folder / job_id

    def acquire(self, job_id: str) -> bool:
        lock = filelock.FileLock(self.folder / f"{job_id}.lock", mode=0o600, thread_local=False)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            return False
        self._locks[job_id] = lock
        return True

    def release(self, job_id: str) -> None:
        lock = self._locks.pop(job_id, None)
        if lock:
            lock.release()

    def accept(self, record: Record) -> None:
        sync_folder(self.folder / record.job.id)
        self.save(record)
        sync_folder(self.folder.parent)

    def save(self, record: Record) -> None:
        with atomic_write(self.folder / f"{record.job.id}.json", mode=0o600) as file:
            file.write(record.model_dump_json().encode())

    def load(self, job_id: str) -> Record | None:
        if not _ID.fullmatch(job_id):
            return None
        path = self.folder / f"{job_id}.json"
        try:
            return Record.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            return None
        except ValidationError:
            logger.error("%s is damaged, so that upload is lost.", path)
            error = "The service's record of this upload is damaged. Upload the files again."
            return Record(job=Job(id=job_id, files=[], state="failed", error=error), accepted=path.stat().st_mtime_ns)

    def files(self, job: Job) -> list[tuple[str, IO[bytes]]]:
        folder = self.folder / job.id
        return [(name, cast(IO[bytes], _Unopened(folder / str(at)))) for at, name in enumerate(job.files)]

    def drop_files(self, job_id: str) -> None:
        shutil.rmtree(self.folder / job_id, ignore_errors=True)

    def retire(self, job_id: str) -> None:
        """Keep the record alone."""
        self.drop_files(job_id)
        self.release(job_id)
        for leftover in (*self.folder.glob(f"{job_id}*.new"), self.folder / f"{job_id}.lock"):
            with suppress(OSError):
                leftover.unlink()

    def forget(self, job_id: str) -> None:
        with suppress(OSError):
            (self.folder / f"{job_id}.json").unlink()
        self.retire(job_id)


class _Unopened(io.RawIOBase):
    """A file that is open only during each read, so that a job of any size holds no descriptors."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._position = 0

    def read(self, size: int = -1) -> bytes:
        with self._path.open("rb") as stream:
            stream.seek(self._position)
            data = stream.read(size)
        self._position += len(data)
        return data

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        with self._path.open("rb") as stream:
            stream.seek(self._position)
            self._position = stream.seek(offset, whence)
        return self._position
