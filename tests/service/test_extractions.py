import csv
import io
import threading

import httpx
import pytest

from tests.support.colours import pdf
from tests.support.invoices import FIELDS, add_invoices, reply_for, script
from tests.support.llm import status
from tests.support.rerankers import LastPageFirst
from tests.support.servers import finished, serving, upload, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def client(index, llm):
    add_invoices(index, 3)
    with serving(index, base_url=llm.url, llm="vlm") as url, httpx.Client(base_url=url, timeout=120) as client:
        yield client


def test_an_extraction_is_a_job_that_can_be_cancelled_and_resumed(client, llm):
    over = threading.Event()
    script(llm, lambda seed: [reply_for(0), status(400), lambda _: over.wait()][seed])
    job = client.post("/extract", json={"fields": FIELDS}).raise_for_status().json()
    path = f"/jobs/{job['id']}"
    wait_until(lambda: client.get(path).json()["fraction"] > 0.5)
    assert client.get(f"{path}/csv").status_code == 409 and client.get(path, params={"after": 1}).json()["rows"] == []
    client.post(f"{path}/cancel")
    assert [entry["source"] for entry in finished(client, job)["failed"]] == ["001.pdf", "002.pdf"]
    over.set()

    script(llm)
    again = finished(client, client.post("/extract", json={"fields": FIELDS, "resume": job["id"]}).json())
    lines = list(csv.DictReader(io.StringIO(client.get(f"/jobs/{again['id']}/csv").content.decode("utf-8-sig"))))
    assert [(line["source"], line["total_page"], line["total_status"]) for line in lines] == [
        (f"00{seed}.pdf", "2", "found") for seed in range(3)
    ]
    assert len(llm.requests) == 5


def test_a_bad_request_is_refused_before_it_is_a_job(client):
    bodies = [
        {"fields": {}},
        {"fields": {" ": ""}},
        {"where": {"a": {"$no": 1}}},
        {"where": {"a": 1}},
        {"rerank": True},
    ]
    replies = [client.post("/extract", json={"fields": FIELDS, **body}) for body in bodies]
    assert [reply.status_code for reply in replies] == [422, 400, 400, 404, 400]
    assert upload(client, 'the "big" one.pdf', pdf(1))["files"] == ['the "big" one.pdf']


def test_the_services_reranker_serves_searches_and_questions(library, llm):
    body = {"k": 1, "where": {"year": 2023}}
    with serving(library, base_url=llm.url, llm="vlm", reranker=LastPageFirst()) as url:
        for more, number in [({}, 4), ({"rerank": False}, 1), ({"contains": "w12"}, 2)]:
            found = httpx.post(f"{url}/search", json={"query": "4", **body, **more}).json()["hits"]
            assert found[0]["page_number"] == number
            httpx.post(f"{url}/ask", json={"question": "4", **body, **more})
            assert f"old.pdf, page {number}" in llm.text()
        assert '"pages_read": 4' in httpx.post(f"{url}/ask", json={"question": "4", **body, "k": "all"}).text
