"""Time the steps of a search or an answer, and report them as OpenTelemetry spans under the GenAI conventions."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from opentelemetry import trace

Attributes = Mapping[str, str | int | None]

_tracer = trace.get_tracer("colpali_rag")
_OPERATIONS = {"encode": "embeddings", "search": "retrieval", "generate": "chat"}
_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


@contextmanager
def span(step: str, subject: str | None, attributes: Attributes) -> Iterator[trace.Span]:
    """`subject` is the model or the collection that the step works with."""
    operation = _OPERATIONS.get(step, step)
    known = {name: value for name, value in attributes.items() if value is not None}
    with _tracer.start_as_current_span(
        f"{operation} {subject}" if subject else operation,
        kind=trace.SpanKind.CLIENT if step == "generate" else trace.SpanKind.INTERNAL,
        attributes={"gen_ai.operation.name": operation, "colpali_rag.step": step, **known},
        # An error's message may quote a question or a page.
        record_exception=False,
        set_status_on_exception=False,
    ) as current:
        try:
            yield current
        except Exception as error:
            current.set_attribute("error.type", type(error).__name__)
            current.set_status(trace.StatusCode.ERROR)
            raise


@contextmanager
def timed(timings: dict[str, float], step: str, subject: str | None, attributes: Attributes) -> Iterator[trace.Span]:
    """A span whose seconds are added to `timings[step]`."""
    with span(step, subject, attributes) as current:
        start = time.perf_counter()
        yield current
        timings[step] = timings.get(step, 0.0) + time.perf_counter() - start


def if_captured(content: str | None) -> str | None:
    """A user's words go into a span only where the conventions' switch asks for that."""
    return content if os.environ.get(_CAPTURE, "").lower() in ("true", "span_only", "span_and_event") else None
