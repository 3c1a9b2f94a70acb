"""The route that takes uploads."""

import errno
import logging
import uuid

from fastapi import APIRouter, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import TypeAdapter, ValidationError
from starlette.requests import ClientDisconnect

from colpali_rag import InputError
from colpali_rag.service.access import Writer
from colpali_rag.service.config import ServiceConfig
from colpali_rag.service.middleware.body_limit import MB
from colpali_rag.service.uploads.form import OPENAPI, UploadForm
from colpali_rag.service.uploads.jobs import Jobs, Upload
from colpali_rag.service.uploads.spool import Job
from colpali_rag.util.metadata import check_metadata
from colpali_rag.util.strings import json_object

logger = logging.getLogger(__name__)


def upload_routes(jobs: Jobs, config: ServiceConfig) -> APIRouter:
    router = APIRouter()

    @router.post(
        "/documents",
        status_code=202,
        max_body_size=config.max_upload_mb * MB,
        openapi_extra=OPENAPI,
        responses={422: {"description": "The form has no files."}},
    )
    async def upload(request: Request, access: Writer) -> Job:
        """Each file's relative path becomes its source, and replaces an earlier document of that name."""
        job_id = uuid.uuid4().hex
        try:
            await run_in_threadpool(jobs.resume)
            form = UploadForm(await run_in_threadpool(jobs.spool.begin, job_id))
            await form.read(request)
            typed = form.text("metadata")
            metadata = check_metadata(json_object(typed, "metadata")) if typed else None
            access.check_labels(metadata or {})
            sent = Upload(form.names, metadata, form.text("password"), _wait(form.text("wait")))
            return await run_in_threadpool(jobs.submit, job_id, sent, access)
        except ClientDisconnect:
            raise HTTPException(400, "The upload broke off. Send it again.") from None
        except OSError as error:
            logger.error("An upload cannot be stored in %s: %s", jobs.spool.folder, error)
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise HTTPException(507, "The service's disk is full. Free some space, and upload again.") from None
            raise HTTPException(503, f"The upload cannot be stored: {error.strerror}. See the service's log.") from None
        finally:
            await run_in_threadpool(jobs.discard, job_id)

    return router


def _wait(text: str | None) -> bool:
    try:
        return text is None or TypeAdapter(bool).validate_python(text)
    except ValidationError:
        raise InputError("wait must be true or false.") from None
