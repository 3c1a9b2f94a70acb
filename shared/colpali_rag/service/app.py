"""Put the service together, and run it."""

import asyncio
import json
import logging
import mimetypes
import tempfile
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

import anyio.to_thread
import uvicorn
from fastapi import Depends, FastAPI, Request, Response
from fastapi.exception_handlers import http_exception_handler
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

import colpali_rag
from colpali_rag import ColPaliRagError, InputError, ModelError, NotFoundError, PageIndex, StoreError
from colpali_rag.answer.requests import request_fields
from colpali_rag.service.access import read_keys
from colpali_rag.service.background import BackgroundWork
from colpali_rag.service.config import ServiceConfig
from colpali_rag.service.extractions import Extractions
from colpali_rag.service.health import Health
from colpali_rag.service.middleware.auth import STATIC, Auth, is_loopback
from colpali_rag.service.middleware.body_limit import JSON_MB, MB, ExplainBodyLimit
from colpali_rag.service.middleware.metrics import add_metrics
from colpali_rag.service.middleware.request_ids import RequestIds
from colpali_rag.service.middleware.timeouts import ClientTimeouts
from colpali_rag.service.routes.index import index_routes
from colpali_rag.service.routes.jobs import job_routes
from colpali_rag.service.routes.managing import managing_routes
from colpali_rag.service.routes.model import model_routes
from colpali_rag.service.routes.pages import page_routes
from colpali_rag.service.routes.uploads import upload_routes
from colpali_rag.service.uploads.jobs import Jobs
from colpali_rag.service.uploads.spool import Spool
from colpali_rag.types import SearchOptions

logger = logging.getLogger(__name__)

_STATUSES = {InputError: 400, NotFoundError: 404, ModelError: 409, StoreError: 503}


def create_app(index: PageIndex, config: ServiceConfig | None = None) -> FastAPI:
    """Make the HTTP API and web page over an index, as an app to run or to mount in your own.

    Args:
        index: The index to search and add to. The caller still owns it, and closes it.
        config: The key, the answer server and the limits. By default the app answers on localhost only, and
            has no answer server.

    Returns:
        The ASGI app. During its lifespan it takes up unfinished uploads, embeds pending pages, and follows
        `config.watch`.

    Raises:
        InputError: If `config` has only one of `base_url` and `llm`, or another of its settings cannot be used.
        NotFoundError: If `config.watch` is not a folder.

    Example:
        ```python
        from fastapi.testclient import TestClient

        from colpali_rag import PageIndex
        from colpali_rag.service import ServiceConfig, create_app

        with PageIndex("my-index") as index:
            app = create_app(index, ServiceConfig(api_key="secret"))
            with TestClient(app) as client:
                print(client.get("/health").json())
                # {'status': 'ok'}
        ```
    """
    config = config or ServiceConfig()
    if bool(config.base_url) != bool(config.llm):
        raise InputError("Give both --base-url and --llm, or neither.")
    if config.extra_body and not config.base_url:
        raise InputError("--extra-body is for an answer server. Give --base-url and --llm too.")
    # These two are refused now, and not at every question.
    request_fields(None, None, config.extra_body)
    SearchOptions(reranker=config.reranker)
    if config.watch is None and (config.watch_root or config.watch_metadata or config.watch_password):
        raise InputError("watch_root, watch_metadata and watch_password are for a watched folder. Give watch too.")
    keys = read_keys(config, index)
    background = BackgroundWork(index, config)
    cleanup = ExitStack()
    jobs = Jobs(index, Spool(_upload_folder(index, config, cleanup)), config.max_jobs)
    extractions = Extractions(index, config)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        # A thread for each request let in, so that slow ones cannot keep searches waiting for a thread.
        anyio.to_thread.current_default_thread_limiter().total_tokens = config.max_requests
        with cleanup:
            await asyncio.to_thread(jobs.resume)
            background.start()
            yield
            await asyncio.to_thread(background.close)
            await asyncio.to_thread(extractions.close)
            await asyncio.to_thread(jobs.close)

    # FastAPI's documentation pages load scripts from other sites.
    app = FastAPI(
        title="colpali-rag", version=colpali_rag.__version__, lifespan=lifespan, docs_url=None, redoc_url=None
    )
    app.state.background = background
    # A mounted app gets no lifespan, so its watch begins with a request.
    starting = [] if config.watch is None else [Depends(background.start)]
    app.include_router(index_routes(index, config, background), dependencies=starting)
    app.include_router(managing_routes(index), dependencies=starting)
    app.include_router(page_routes(index), dependencies=starting)
    app.include_router(upload_routes(jobs, config))
    app.include_router(job_routes(jobs, extractions, config))
    app.include_router(model_routes(index))
    # Windows takes these from its registry, where they are often wrong, and a browser then refuses the page's code.
    for kind, suffix in (("text/javascript", ".js"), ("text/css", ".css"), ("text/html", ".html")):
        mimetypes.add_type(kind, suffix)
    app.mount("/static", StaticFiles(directory=STATIC))

    @app.get("/", include_in_schema=False)
    async def home() -> FileResponse:
        return FileResponse(STATIC / "index.html")

    app.add_api_route("/health", Health(index).check, name="health")

    @app.exception_handler(ColPaliRagError)
    async def expected(_: Request, error: ColPaliRagError) -> Response:
        for kind, status in _STATUSES.items():
            if isinstance(error, kind):
                return _problem(status, str(error))
        return _problem(502, str(error))

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> Response:
        # Without the input, which the stock handler echoes whole and may be unable to encode.
        return _problem(422, [{key: each[key] for key in ("loc", "msg", "type")} for each in error.errors()])

    @app.exception_handler(HTTPException)
    async def refused(request: Request, error: HTTPException) -> Response:
        # FastAPI says only that it could not parse the body.
        cause = error.__cause__
        if error.status_code == 400 and (isinstance(cause, RecursionError) or type(cause) is ValueError):
            return _problem(400, "The JSON is nested too deep, or holds too long a number. Simplify it.")
        return await http_exception_handler(request, error)

    # The last added runs first. FastAPI(max_body_size=) would sit outside them all, where no refusal can be reworded.
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=JSON_MB * MB)
    app.add_middleware(ExplainBodyLimit)
    app.add_middleware(Auth, config=config, keys=keys, jobs_full=jobs.full)
    app.add_middleware(ClientTimeouts)
    add_metrics(app, index, jobs)
    app.add_middleware(RequestIds)
    return app


def serve(index: PageIndex, config: ServiceConfig, host: str = "127.0.0.1", port: int = 8765) -> None:
    """Load the model, and serve an index until the process is interrupted.

    With `config.watch` or pending pages, it serves at once and loads the model behind. `/info` shows a failure.

    Args:
        index: The index to search and add to. The caller still owns it, and closes it.
        config: The key, the answer server and the limits.
        host: The address to listen on. Anything but loopback needs `config.api_key` or `config.keys`.
        port: The port to listen on.

    Raises:
        InputError: If `host` needs a key and there is none, or `config` has only one of `base_url` and `llm`.
        ModelError: If the index's model is loaded first, and cannot be.
    """
    if not (config.api_key or config.keys) and not is_loopback(host):
        raise InputError(f"Serving on {host} needs an API key. Set COLPALI_RAG_API_KEY, or use 127.0.0.1.")
    app = create_app(index, config)
    with index.lend_model():
        if config.watch is not None or index.pending():
            app.state.background.load_model()
        else:
            index.encoder.probe  # noqa: B018 (a model that cannot load should stop the start, not the first request)
        logger.info("Serving on http://%s:%d", f"[{host}]" if ":" in host else host, port)
        uvicorn.run(app, host=host, port=port, log_level="warning", timeout_graceful_shutdown=20)


def _problem(status: int, detail: object) -> Response:
    return Response(json.dumps({"detail": detail}), status, media_type="application/json")


def _upload_folder(index: PageIndex, config: ServiceConfig, cleanup: ExitStack) -> Path:
    if config.upload_folder:
        return Path(config.upload_folder).expanduser().absolute()
    if index.work_folder:
        return index.work_folder / "uploads"
    logger.warning("Uploads will not outlive a restart. Give ServiceConfig an upload_folder to keep them in.")
    return Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="colpali-rag-")))
