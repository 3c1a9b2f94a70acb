"""Uploads wait here, and are indexed one at a time."""

import logging
import shutil
import tempfile
import threading
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from typing import IO, Any, Literal

from fastapi import HTTPException
from pydantic import BaseModel

from colpali_rag import ColPaliRagError, PageIndex, Progress

logger = logging.getLogger(__name__)

_REMEMBERED = 256


class Job(BaseModel):
    id: str
    files: list[str]
    state: Literal["queued", "running", "done", "failed"] = "queued"
    fraction: float = 0
    pages_done: int = 0
    report: dict[str, list[dict[str, Any]]] | None = None
    error: str | None = None


@dataclass(frozen=True)
class _Upload:
    files: Sequence[tuple[str, IO[bytes]]]
    metadata: dict[str, Any] | None
    password: str | None = field(repr=False)


class Jobs:
    def __init__(self, index: PageIndex, limit: int) -> None:
        self._index = index
        self._limit = limit
        self._jobs: dict[str, Job] = {}
        self._worker = ThreadPoolExecutor(1, "colpali-rag-jobs")
        self._lock = threading.Lock()
        self._closing = False

    def pending(self) -> int:
        return sum(job.state in ("queued", "running") for job in list(self._jobs.values()))

    def full(self) -> bool:
        return self.pending() >= self._limit

    def get(self, job_id: str) -> Job:
        job = self._jobs.get(job_id)
        if job is None:
            raise HTTPException(404, "There is no such job. Jobs are forgotten when the service restarts.")
        return job

    def submit(
        self, files: Sequence[tuple[str, IO[bytes]]], metadata: dict[str, Any] | None, password: str | None
    ) -> Job:
        with ExitStack() as cleanup:
            copies = []
            for name, stream in files:  # The request's own files close when it ends.
                copy = cleanup.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(stream, copy)
                copies.append((name, copy))
            with self._lock:
                if self.full():
                    raise HTTPException(429, "The upload queue is full. Try again shortly.", {"Retry-After": "1"})
                job = Job(id=uuid.uuid4().hex, files=[name for name, _ in files])
                self._jobs[job.id] = job
                finished = [each for each in self._jobs.values() if each.state in ("done", "failed")]
                for old in finished[:-_REMEMBERED]:
                    del self._jobs[old.id]
                self._worker.submit(self._run, job, _Upload(copies, metadata, password), cleanup.pop_all())
        return job

    def close(self) -> None:
        """Stop after the batch in hand. Uploading the same file again resumes it."""
        self._closing = True
        self._worker.shutdown()

    def _run(self, job: Job, upload: _Upload, cleanup: ExitStack) -> None:
        def progress(now: Progress) -> None:
            job.fraction = now.fraction
            job.pages_done = now.pages_done
            if self._closing and now.files_done < now.files_total:
                raise ColPaliRagError("The service shut down. Upload the file again to finish it.")

        job.state = "running"
        try:
            with cleanup:
                progress(Progress("", 0, len(upload.files), 0, 0.0))
                report = self._index.add(
                    upload.files, metadata=upload.metadata, password=upload.password, progress=progress
                )
            job.report = asdict(report)
            job.fraction = 1.0
            job.state = "failed" if report.failed else "done"
        except Exception as error:  # Nobody awaits this thread, so the job carries the news.
            expected = isinstance(error, ColPaliRagError)
            logger.error("Upload of %s failed: %s", job.files, error, exc_info=not expected)
            job.error = str(error) if expected else "An internal error; see the service's log."
            job.state = "failed"
