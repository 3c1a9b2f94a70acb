"""Timings, spans, metrics and request ids."""

import logging
import re

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from colpali_rag import AnswerError, PageIndex, ask
from colpali_rag.util import spans
from tests.support.colours import pdf
from tests.support.llm import status
from tests.support.rerankers import LastPageFirst

pytestmark = pytest.mark.slow


@pytest.fixture
def exporter(monkeypatch):
    exporter = InMemorySpanExporter()
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    # The global provider can be set only once in a process.
    monkeypatch.setattr(spans, "_tracer", provider.get_tracer("colpali_rag"))
    return exporter


def by_step(exporter):
    return {span.attributes["colpali_rag.step"]: span for span in exporter.get_finished_spans()}


def test_spans_agree_with_timings_and_hold_no_words(index, llm, exporter):
    index.add(pdf(4, 12, words="confidential"), name="a.pdf")
    answer = ask(index, "confidential 12", base_url=llm.url, model="vlm", reranker=LastPageFirst())
    found = by_step(exporter)
    assert answer.timings.keys() == {"encode", "search", "rerank", "generate"} == found.keys() - {"index", "ask"}
    for step, seconds in answer.timings.items():
        assert 0 < seconds <= (found[step].end_time - found[step].start_time) / 1e9 + 1e-4
        assert found[step].parent.span_id == found["ask"].context.span_id
    assert (found["encode"].name, found["generate"].name) == ("embeddings colours", "chat vlm")
    assert found["search"].attributes["gen_ai.operation.name"] == "retrieval"
    assert found["index"].attributes["colpali_rag.pages_added"] == 2

    llm.script = [status(400, "confidential")]
    with pytest.raises(AnswerError):
        ask(index, "12", base_url=llm.url, model="vlm")
    assert by_step(exporter)["generate"].attributes["error.type"] == "AnswerError"
    assert not any("confidential" in span.to_json() for span in exporter.get_finished_spans())


def test_the_query_is_recorded_when_that_is_asked_for(library, exporter, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    hits = library.search("sheet", mode="text")
    assert hits.timings["encode"] == 0 < hits.timings["search"]
    assert by_step(exporter)["search"].attributes["gen_ai.retrieval.query.text"] == "sheet"


def test_the_service_gives_timings_and_counts_them(connect, index, llm):
    index.add(pdf(4), name="a.pdf")
    client = connect(base_url=llm.url, llm="vlm")
    assert client.post("/search", json={"query": "4"}).json()["timings"].keys() == {"encode", "search"}
    assert '"generate"' in client.post("/ask", json={"question": "4"}).text
    counts = dict(re.findall(r'step_seconds_count{step="(\w+)"} (\d+)', client.get("/metrics").text))
    assert counts == {"encode": "2", "search": "2", "generate": "1"}


def test_a_request_has_one_id_in_its_reply_its_error_and_the_log(connect, index, llm, caplog, mocker):
    caplog.set_level(logging.INFO, "colpali_rag")
    index.add(pdf(4), name="a.pdf")
    client = connect(base_url=llm.url, llm="vlm", api_key="key")
    mine = {"Authorization": "Bearer key", "X-Request-ID": "trace-7"}
    assert client.post("/search", json={"query": "4"}, headers=mine).headers["X-Request-ID"] == "trace-7"
    assert "trace-7: POST /search 200" in caplog.text

    refused = client.get("/info", headers={"X-Request-ID": "a b%0Aforged"})
    assert re.fullmatch("[0-9a-f]{32}", refused.json()["request_id"])
    assert refused.json()["request_id"] == refused.headers["X-Request-ID"]
    assert "forged" not in caplog.text

    llm.script = [status(400, "No.")]
    assert "trace-7" in client.post("/ask", json={"question": "4"}, headers=mine).text
    mocker.patch.object(PageIndex, "search", side_effect=RuntimeError("private"))
    broken = client.post("/search", json={"query": "4"}, headers=mine)
    assert (broken.status_code, broken.json()) == (500, {"detail": "An internal error.", "request_id": "trace-7"})
