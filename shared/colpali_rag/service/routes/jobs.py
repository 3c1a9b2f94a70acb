"""Routes that start an extraction, and tell how a job of either kind is going."""

from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response

from colpali_rag.service.access import Reader
from colpali_rag.service.config import ServiceConfig, require_answer_server
from colpali_rag.service.downloads import download
from colpali_rag.service.extractions import ExtractionJob, Extractions
from colpali_rag.service.schemas import ExtractRequest
from colpali_rag.service.uploads.jobs import Jobs
from colpali_rag.service.uploads.spool import Job
from colpali_rag.types.tables import csv_bytes


def job_routes(uploads: Jobs, extractions: Extractions, config: ServiceConfig) -> APIRouter:
    router = APIRouter()

    @router.post("/extract", status_code=202)
    def extract(body: ExtractRequest, access: Reader) -> ExtractionJob:
        """Read the same fields from each document that passes `where`. Follow the job at `/jobs/{job_id}`."""
        require_answer_server(config)
        return extractions.submit(body, access).shown()

    @router.get("/jobs/{job_id}")
    def job(job_id: str, access: Reader, after: Annotated[int, Query(ge=0)] = 0) -> Job | ExtractionJob:
        """An upload or an extraction. `after` is how many of an extraction's rows the caller has already."""
        extraction = extractions.find(job_id, access)
        return extraction.shown(after) if extraction else uploads.get(job_id, access)

    @router.post("/jobs/{job_id}/cancel")
    def cancel(job_id: str, access: Reader) -> ExtractionJob:
        """Stop an extraction. It keeps its rows, and the documents that were not read go to `failed`."""
        extraction = extractions.get(job_id, access)
        extraction.cancel.set()
        return extraction.shown()

    @router.get("/jobs/{job_id}/csv", response_class=Response, responses={200: {"content": {"text/csv": {}}}})
    def csv(job_id: str, access: Reader) -> Response:
        """An extraction's table, once it is done."""
        extraction = extractions.get(job_id, access)
        if extraction.state != "done":
            raise HTTPException(
                409, extraction.error or "The table is not complete yet. Wait for the job, or cancel it."
            )
        rows = sorted(extraction.table.rows, key=lambda row: row.source)
        return download("table.csv", csv_bytes(replace(extraction.table, rows=rows)))

    return router
