"""Runs of `extract`, as jobs. They are kept in memory, and run one at a time."""

import logging
import tempfile
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from fastapi import HTTPException
from pydantic import BaseModel, Field

from colpali_rag import ColPaliRagError, PageIndex, Row, Table, extract
from colpali_rag.answer.extraction.fields import Fields
from colpali_rag.service.access import Access
from colpali_rag.service.config import ServiceConfig
from colpali_rag.service.schemas import ExtractRequest
from colpali_rag.types import Entry, Progress, Reranker, SearchOptions, Where

logger = logging.getLogger(__name__)

_REMEMBERED = 32

State = Literal["queued", "running", "done", "failed"]


class ExtractionJob(BaseModel):
    id: str
    state: State = Field(description='"done" even if some documents are in `failed`.')
    fraction: float
    documents: int
    fields: list[str]
    rows: list[dict[str, Any]] = Field(description="As they arrived, without the first `after`.")
    failed: list[dict[str, Any]]
    error: str | None


@dataclass
class Extraction:
    """One job. Its table fills as the documents are read."""

    id: str
    scope: Where | None
    table: Table
    documents: int
    # The folder holds the replies. It goes with the last job that shares it.
    replies: tempfile.TemporaryDirectory[str]
    state: State = "queued"
    error: str | None = None
    cancel: threading.Event = field(default_factory=threading.Event)

    @property
    def finished(self) -> bool:
        return self.state in ("done", "failed")

    def shown(self, after: int = 0) -> ExtractionJob:
        # The state is read first, so that one which is done comes with all its rows.
        state = self.state
        table = self.table
        return ExtractionJob(
            id=self.id,
            state=state,
            fraction=min((len(table.rows) + len(table.failed)) / max(self.documents, 1), 1),
            documents=self.documents,
            error=self.error,
            **Table(table.fields, table.rows[after:], table.failed[:]).to_dict(),
        )


class Extractions:
    """The queue of extractions."""

    def __init__(self, index: PageIndex, config: ServiceConfig) -> None:
        self._index = index
        self._config = config
        self._jobs: dict[str, Extraction] = {}
        self._worker = ThreadPoolExecutor(1, "colpali-rag-extractions")
        self._lock = threading.Lock()

    def find(self, job_id: str, access: Access) -> Extraction | None:
        job = self._jobs.get(job_id)
        return job if job and access.scope in (None, job.scope) else None

    def get(self, job_id: str, access: Access) -> Extraction:
        job = self.find(job_id, access)
        if job is None:
            raise HTTPException(404, f"There is no such extraction. The last {_REMEMBERED} are kept, until a restart.")
        return job

    def submit(self, body: ExtractRequest, access: Access) -> Extraction:
        """What is wrong with the request is refused now, and not in the job."""
        names = list(Fields(body.fields).descriptions)
        body = body.model_copy(update={"where": access.where(body.where)})
        reranker = body.reranker(self._config, is_text_search=body.k != "all")
        SearchOptions(k=1 if body.k == "all" else body.k, reranker=reranker, candidates=body.candidates)
        documents = len(self._index.documents(body.where))
        if not documents:
            raise HTTPException(404, "There are no documents to extract from. Add some, or loosen the filter.")

        earlier = self.get(body.resume, access) if body.resume else None
        with self._lock:
            if sum(not job.finished for job in self._jobs.values()) >= self._config.max_jobs:
                raise HTTPException(429, "Too many extractions are waiting. Try again later.", {"Retry-After": "5"})
            replies = earlier.replies if earlier else tempfile.TemporaryDirectory(prefix="colpali-rag-")
            job = Extraction(uuid.uuid4().hex, access.scope, Table(names), documents, replies)
            self._jobs[job.id] = job
            for old in [each.id for each in self._jobs.values() if each.finished][:-_REMEMBERED]:
                del self._jobs[old]
        self._worker.submit(self._run, job, body, reranker)
        return job

    def close(self) -> None:
        for job in list(self._jobs.values()):
            job.cancel.set()
        self._worker.shutdown()
        for job in self._jobs.values():
            job.replies.cleanup()

    def _run(self, job: Extraction, body: ExtractRequest, reranker: Reranker | str | None) -> None:
        def arrived(outcome: Row | Entry) -> None:
            if isinstance(outcome, Row):
                job.table.rows.append(outcome)
            else:
                job.table.failed.append(outcome)

        def counted(now: Progress) -> None:
            job.documents = now.files_total

        job.state = "running"
        try:
            table = extract(
                self._index,
                body.fields,
                base_url=self._config.base_url or "",
                model=self._config.llm or "",
                api_key=self._config.llm_api_key,
                where=body.where,
                k=body.k,
                mode=body.mode,
                reranker=reranker,
                candidates=body.candidates,
                resume=Path(job.replies.name, "replies"),
                progress=counted,
                on_document=arrived,
                cancel=job.cancel,
                with_text=body.with_text,
                extra_body=self._config.extra_body,
            )
        except Exception as error:
            # Nobody awaits this thread, so the job carries the news.
            expected = isinstance(error, ColPaliRagError)
            logger.error("Extraction %s failed: %s", job.id, error, exc_info=not expected)
            job.error = str(error) if expected else "An internal error; see the service's log."
            job.state = "failed"
        else:
            # These include the documents that a cancel left unread.
            job.table.failed[:] = table.failed
            job.state = "done"
