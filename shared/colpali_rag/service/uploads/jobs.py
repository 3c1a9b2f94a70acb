"""Uploads wait here, and are indexed one at a time."""

import itertools
import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import Any, NamedTuple

from fastapi import HTTPException

from colpali_rag import ColPaliRagError, InputError, PageIndex, Progress
from colpali_rag.service.access import Access
from colpali_rag.service.uploads.names import source_for, with_slashes
from colpali_rag.service.uploads.spool import Job, Record, Spool

logger = logging.getLogger(__name__)

_REMEMBERED = 256
_MAX_CRASHES = 5


class _StoppingError(Exception):
    """The service is shutting down."""


class Upload(NamedTuple):
    """What a request's form holds, besides the files' bytes."""

    names: list[str]
    metadata: dict[str, Any] | None
    password: str | None
    wait: bool


class Jobs:
    """The queue of uploads, with one worker. It is kept in the spool, so that it outlives a restart."""

    def __init__(self, index: PageIndex, spool: Spool, limit: int) -> None:
        self.spool = spool
        self._index = index
        self._limit = limit
        self._records: dict[str, Record] = {}  # Oldest first.
        self._worker = ThreadPoolExecutor(1, "colpali-rag-jobs")
        self._lock = threading.Lock()
        self._resumed = False
        self._closing = False

    def pending(self) -> int:
        return sum(not record.job.finished for record in list(self._records.values()))

    def full(self) -> bool:
        return self.pending() >= self._limit

    def resume(self) -> None:
        """Take up, once, what earlier runs left. Requests call it too, since a mounted app gets no lifespan."""
        with self._lock:
            if self._resumed:
                return
            self._resumed = True
            found = []
            for job_id in self.spool.ids():
                try:
                    found.append(self._adopt(job_id))
                except OSError as error:
                    logger.error("Upload %s cannot be resumed: %s. Mend that, and restart.", job_id, error)
            for record in sorted(filter(None, found), key=lambda record: record.accepted):
                self._records[record.job.id] = record
                if not record.job.finished:
                    self._worker.submit(self._run, record, None)

    def get(self, job_id: str, access: Access) -> Job:
        self.resume()
        record = self._records.get(job_id) or self.spool.load(job_id)  # Another service may own it.
        if record is None or access.scope not in (None, record.scope):
            raise HTTPException(404, f"There is no such job. The last {_REMEMBERED} finished jobs are remembered.")
        return record.job

    def submit(self, job_id: str, upload: Upload, access: Access) -> Job:
        """Accept a job whose files are in the spool."""
        self.resume()
        relative = [source_for(name) for name in upload.names]
        sources = [self._name_in_scope(name, access) for name in relative]
        altered = _altered(relative, upload.names)
        sent_as = {source: altered[name] for source, name in zip(sources, relative, strict=True) if name in altered}
        indexed = {document.source for document in self._index.documents(access.scope)} if sent_as else set()
        with self._lock:
            if self.full():
                raise HTTPException(429, "The upload queue is full. Try again shortly.", {"Retry-After": "1"})
            self._refuse_namesakes(sent_as, indexed)
            record = Record(
                job=Job(id=job_id, files=sources),
                accepted=time.time_ns(),
                sent_as=sent_as,
                metadata=upload.metadata,
                had_password=bool(upload.password),
                wait=upload.wait,
                scope=None if access.scope is None else dict(access.scope),
            )
            self.spool.accept(record)
            self._records[job_id] = record
            finished = [each.job.id for each in self._records.values() if each.job.finished]
            for old in finished[:-_REMEMBERED]:
                del self._records[old]
                self.spool.forget(old)
            self._worker.submit(self._run, record, upload.password)
        return record.job

    def discard(self, job_id: str) -> None:
        """Remove what a request left, unless it became a job."""
        with self._lock:
            if job_id not in self._records:
                self.spool.forget(job_id)

    def close(self) -> None:
        """Stop after the batch in hand. The next start takes up the rest."""
        self._closing = True
        self._worker.shutdown()

    def _name_in_scope(self, name: str, access: Access) -> str:
        """A scoped key replaces its own document of that name, or else writes to its scope's folder."""
        if access.scope is None:
            return name
        if self._index.count({"source": name}) and access.has_all_of(self._index, name):
            return name

        # An unscoped key may have put another's document in that folder.
        names = (access.upload_name(f"{number}/{name}" if number > 1 else name) for number in itertools.count(1))
        return next(source for source in names if access.has_all_of(self._index, source))

    def _metadata(self, record: Record, source: str) -> dict[str, Any]:
        """That of a scoped key's file, when its turn comes. An error fails that file alone."""
        access = Access(record.scope)
        if not access.has_all_of(self._index, source):
            raise InputError("Its name was given to another document while it waited. Upload it again.")
        if record.metadata is not None:
            return {**record.metadata, **access.labels()}
        stored = self._index.documents(access.where({"source": source}))
        return {**access.labels(), **(stored[0].metadata if stored else {})}

    def _adopt(self, job_id: str) -> Record | None:
        if not self.spool.acquire(job_id):
            return None
        record = self.spool.load(job_id)
        if record is None:  # Never accepted.
            self.spool.forget(job_id)
        elif record.job.finished:
            self.spool.retire(job_id)
        else:
            record.job.state = "queued"
        return record

    def _refuse_namesakes(self, sent_as: dict[str, str], indexed: set[str]) -> None:
        """A shortened name may replace only what was sent under the same name."""
        for source, name in sent_as.items():
            earlier = [record for record in self._records.values() if source in record.job.files]
            taken = source in indexed or any(not record.job.finished for record in earlier)
            if taken and not (earlier and earlier[-1].sent_as.get(source) == name):
                raise HTTPException(
                    409,
                    f"{name!r} would be named {source!r}, as another document is. Send it under another "
                    f"relative path, or as {source!r} to replace that one.",
                )

    def _run(self, record: Record, password: str | None) -> None:
        job = record.job
        try:
            report = self._add(record, password)
        except _StoppingError:
            logger.info("Upload %s is unfinished, and is taken up at the next start.", job.id)
            job.state = "queued"
            with suppress(OSError):
                self.spool.save(record)
            self.spool.release(job.id)
        except Exception as error:  # Nobody awaits this thread, so the job carries the news.
            expected = isinstance(error, ColPaliRagError)
            logger.error("Upload %s failed: %s", job.id, error, exc_info=not expected)
            message = str(error) if expected else "An internal error; see the service's log."
            self._finish(record, state="failed", error=message)
        else:
            self._finish(record, state="failed" if report["failed"] else "done", report=report, fraction=1.0)

    def _add(self, record: Record, password: str | None) -> dict[str, list[dict[str, Any]]]:
        job = record.job

        def progress(now: Progress) -> None:
            job.fraction = now.fraction
            job.pages_done = now.pages_done
            # With no files, it is the wait for pages that were pending already.
            if self._closing and (now.files_done < now.files_total or not now.files_total):
                raise _StoppingError

        if self._closing:
            raise _StoppingError
        if record.had_password and not password:
            raise ColPaliRagError("The service restarted, and passwords are never stored. Upload the files again.")
        if record.crashes >= _MAX_CRASHES:
            raise ColPaliRagError(
                f"The service died {_MAX_CRASHES} times during this upload. See its log, then upload the files again."
            )
        job.state = "running"
        with suppress(OSError):  # Counted in advance, and taken back by any orderly end.
            self.spool.save(record.model_copy(update={"crashes": record.crashes + 1}))
        files = self.spool.files(job)
        metadata = record.metadata if record.scope is None else partial(self._metadata, record)
        report = asdict(
            self._index.add(files, metadata=metadata, password=password, progress=progress, wait=record.wait)
        )
        for source, name in record.sent_as.items():
            report["warnings"].append(
                {"source": source, "reason": f"Sent as {name!r}; names are relative.", "pages": 0}
            )
        return report

    def _finish(self, record: Record, **outcome: object) -> None:
        ended = record.model_copy(update={"job": record.job.model_copy(update=outcome), "metadata": None})
        job_id = ended.job.id
        try:
            self.spool.save(ended)
        except OSError:
            self.spool.drop_files(job_id)  # On a full disk, this makes the room.
            try:
                self.spool.save(ended)
            except OSError as error:
                logger.error("The result of upload %s will not outlive a restart: %s", job_id, error)
        self.spool.retire(job_id)
        with self._lock:
            self._records[job_id] = ended


def _altered(sources: list[str], names: list[str]) -> dict[str, str]:
    """The name that was sent, for each source that is not simply that name."""
    first: dict[str, str] = {}
    for source, name in zip(sources, map(with_slashes, names), strict=True):
        if first.setdefault(source, name) != name:
            raise HTTPException(409, f"{first[source]!r} and {name!r} would both be named {source!r}. Rename one.")
    return {source: name for source, name in first.items() if source != name}
