"""What Prometheus reads."""

import time

import prometheus_client as prometheus
from fastapi import FastAPI, Request, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from colpali_rag import PageIndex
from colpali_rag.service.access import WHOLE_INDEX
from colpali_rag.service.uploads.jobs import Jobs


def add_metrics(app: FastAPI, index: PageIndex, jobs: Jobs) -> None:
    registry = prometheus.CollectorRegistry()
    prometheus.ProcessCollector(registry=registry)
    seconds = prometheus.Histogram(
        "colpali_rag_request_seconds", "Time until a response starts.", ["route", "status"], registry=registry
    )
    app.state.step_seconds = prometheus.Histogram(
        "colpali_rag_step_seconds", "Time in each step of a search or an answer.", ["step"], registry=registry
    )
    prometheus.Gauge("colpali_rag_jobs", "Uploads waiting or running.", registry=registry).set_function(jobs.pending)
    prometheus.Gauge("colpali_rag_pages", "Pages in the index.", registry=registry).set_function(index.count)
    pending = prometheus.Gauge("colpali_rag_pending_pages", "Pages not yet embedded.", registry=registry)
    pending.set_function(index.pending)
    app.add_middleware(_Measure, seconds=seconds)

    @app.get("/metrics", response_class=Response, dependencies=WHOLE_INDEX)
    def metrics() -> Response:
        return Response(prometheus.generate_latest(registry), media_type=prometheus.CONTENT_TYPE_LATEST)


def observe_steps(request: Request, timings: dict[str, float]) -> None:
    for step, seconds in timings.items():
        request.app.state.step_seconds.labels(step).observe(seconds)


class _Measure:
    """Plain ASGI, since `app.middleware` would stand between the routes and a client's silence or leaving."""

    def __init__(self, app: ASGIApp, seconds: prometheus.Histogram) -> None:
        self._app = app
        self._seconds = seconds

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = time.perf_counter()

        async def measured(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "path", "other")
                self._seconds.labels(route, message["status"]).observe(time.perf_counter() - start)
            await send(message)

        await self._app(scope, receive, measured)
