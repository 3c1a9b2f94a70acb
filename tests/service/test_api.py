import base64
import json
import signal
import subprocess
import sys
import threading

import httpx
import numpy as np
import pytest

from colpali_rag import Answer, InputError, ModelError, PageIndex, load_encoder
from colpali_rag.service import ServiceConfig, serve
from colpali_rag.service.uploads import form
from colpali_rag.util.images import from_bytes, to_jpeg
from tests.support import DOOR, INPUTS, RELEASE_CHECK, SAMPLE
from tests.support.checkpoints import save_merged
from tests.support.colours import key_of, pdf, picture, write
from tests.support.llm import ANSWER, status
from tests.support.servers import free_port, serving, upload, wait_until


def read_events(response):
    blocks = (block.split("\n") for block in response.text.strip().split("\n\n"))
    return [(name.removeprefix("event: "), json.loads(data.removeprefix("data: "))) for name, data in blocks]


@pytest.mark.slow
def test_upload_search_fetch_and_delete(connect):
    client = connect()
    job = upload(client, "../../a.pdf", pdf(1, 2), metadata='{"year": 2025}')
    assert (job["state"], job["pages_done"], job["fraction"], job["files"]) == ("done", 2, 1, ["a.pdf"])
    assert "HTML" in upload(client, "b.pdf", b"<html>")["report"]["failed"][0]["reason"]
    for body in ({"query": "2", "where": {"year": 2025}}, {"image": base64.b64encode(to_jpeg(picture(2))).decode()}):
        assert client.post("/search", json=body).json()["hits"][0]["page_id"] == "a.pdf#page=2"
    assert key_of(from_bytes(client.get("/pages/image", params={"page_id": "a.pdf#page=2"}).content)) == 2
    metrics = client.get("/metrics").text
    assert "colpali_rag_pages 2.0" in metrics and 'seconds_count{route="/search",status="200"} 2.0' in metrics
    assert [document["source"] for document in client.get("/documents").json()] == ["a.pdf"]
    assert [client.delete("/documents?source=a.pdf").status_code for _ in range(2)] == [200, 404]


@pytest.mark.slow
def test_ask_streams(connect, index, llm):
    index.add(pdf(4, 12), name="a.pdf")
    client = connect(base_url=llm.url, llm="vlm")
    first, *tokens, last = read_events(client.post("/ask", json={"question": "12", "k": 1}))
    assert (first[0], first[1][0]["page_id"], last[0]) == ("pages", "a.pdf#page=2", "done")
    assert "".join(text for _, text in tokens) == ANSWER
    llm.assert_saw([index.get("a.pdf#page=2")])
    llm.script = [status(401)]
    assert read_events(client.post("/ask", json={"question": "12"}))[-1][0] == "error"
    assert client.post("/ask", json={"question": " "}).status_code == 400


def test_the_bytes_of_the_events(connect, mocker):
    def ask(*_, on_hits, on_token, **__):
        on_hits([])
        on_token("é\n")
        return Answer("é\n", [])

    mocker.patch("colpali_rag.service.events.ask", ask)
    response = connect(base_url="http://127.0.0.1:1", llm="vlm").post("/ask", json={"question": "1"})
    assert response.headers["content-type"] == "text/event-stream; charset=utf-8"
    assert response.text == (
        'event: pages\ndata: []\n\nevent: token\ndata: "\\u00e9\\n"\n\nevent: done\ndata: {"citations": [], '
        '"finish_reason": null, "usage": null, "parsed": null, "warnings": [], "unsupported": [], '
        '"coverage": {"pages_read": 0, "documents_read": 0, "documents_in_scope": 0}, "timings": {}, '
        '"html": "<p>\\u00e9</p>\\n"}\n\n'
    )


@pytest.mark.slow
@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize(("path", "limit"), [("/search", 1), ("/embeddings", 2), ("/documents", 3)])
def test_each_size_limit_holds_to_the_byte(connect, monkeypatch, path, limit, chunked):
    monkeypatch.setattr("colpali_rag.service.app.JSON_MB", 1)
    monkeypatch.setattr("colpali_rag.service.routes.model.EMBEDDINGS_MB", 2)
    client = connect(max_upload_mb=3)
    head = b'--x\r\nContent-Disposition: form-data; name="other"; filename="a"\r\n\r\n'

    def post(size):
        body = head.ljust(size - 9) + b"\r\n--x--\r\n"
        headers = {"Content-Type": "multipart/form-data; boundary=x"}
        return client.post(path, content=iter([body]) if chunked else body, headers=headers)

    assert post(limit << 20).status_code == 422
    refused = post((limit << 20) + 1)
    assert (refused.status_code, refused.json()["detail"]) == (413, f"The request is over the limit of {limit} MB.")
    assert refused.headers["x-content-type-options"] == "nosniff"


def test_requests_cannot_name_paths_or_urls(connect, index, llm):
    client, path = connect(), str(INPUTS / "clean.png")
    assert client.post("/documents", data={"files": path}).status_code == 422
    assert client.post("/ask", json={"question": "1", "base_url": llm.url}).status_code == 422
    for place in (path, llm.url):
        assert client.post("/search", json={"image": place}).status_code == 400
    assert client.get("/pages/image", params={"page_id": f"{path}#page=1"}).status_code == 404
    assert not llm.requests and not index.count()


@pytest.mark.slow
@pytest.mark.parametrize(
    "headers",
    [{"Origin": "http://other.test"}, {"Origin": "null"}, {"Sec-Fetch-Site": "cross-site"}, {"Host": "rebound.test"}],
)
def test_another_web_site_cannot_drive_it(connect, index, headers):
    client = connect()
    assert client.post("/documents", files={"files": ("a.pdf", pdf(1))}, headers=headers).status_code == 403
    assert client.get("/documents", headers=headers).status_code == 403
    assert client.get("/documents", headers={"Origin": str(client.base_url)}).json() == []


def test_the_api_key(connect, index):
    client = connect(api_key="secret")
    for path in ("/documents", "/metrics", "/model"):
        tries = ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer secret"})
        assert [client.get(path, headers=headers).status_code for headers in tries] == [401, 401, 200]
    assert client.get("/health").json() == {"status": "ok"}


def test_any_address_but_loopback_needs_a_key(index, mocker):
    run = mocker.patch("uvicorn.run")
    with pytest.raises(InputError, match="needs an API key"):
        serve(index, ServiceConfig(), host="0.0.0.0")
    assert not run.called


def test_limits_and_searching_during_an_upload(connect, index, encoder, mocker):
    index.add(pdf(1), name="a.pdf")
    client, go, encode = connect(max_upload_mb=1, max_jobs=1), threading.Event(), encoder.encode_pages
    assert client.post("/documents", files={"files": ("big.pdf", bytes(2 << 20))}).status_code == 413
    head = b'--x\r\nContent-Disposition: form-data; name="files"; filename="a"\r\n\r\n'
    chunked = {"content": iter([head, bytes(2 << 20)]), "headers": {"Content-Type": "multipart/form-data; boundary=x"}}
    assert client.post("/documents", **chunked).status_code == 413

    mocker.patch.object(encoder, "encode_pages", lambda images: go.wait(120) and encode(images))
    first, second = (client.post("/documents", files={"files": (name, pdf(2))}) for name in "bc")
    found = client.post("/search", json={"query": "1"}).json()["hits"]
    go.set()
    assert (first.status_code, second.status_code, second.headers["retry-after"], len(found)) == (202, 429, "1", 1)


@pytest.mark.slow
@pytest.mark.long
def test_the_service_as_an_encoder(sample, tiny, tmp_path, monkeypatch):
    with serving(sample, api_key="secret") as url:
        with pytest.raises(ModelError, match="COLPALI_RAG_API_KEY"):
            load_encoder(url)
        monkeypatch.setenv("COLPALI_RAG_API_KEY", "secret")
        page = sample.get(f"{SAMPLE}#page=4")
        with PageIndex(tmp_path, model=url) as index:
            index.add_pages([page])
            assert index.search(DOOR)[0].score == pytest.approx(sample.search(DOOR)[0].score, abs=0.02)
            remote = index.explain(DOOR, page.id)
        with PageIndex(tmp_path) as index, pytest.raises(ModelError, match="Name it with model="):
            index.search(DOOR)
    with PageIndex(tmp_path, model=tiny) as index:  # The same model, now local.
        np.testing.assert_allclose(index.explain(DOOR, page.id).words["door"], remote.words["door"], atol=1e-5)


@pytest.mark.slow
@pytest.mark.long
def test_the_command_stops_cleanly_during_an_upload(tmp_path):
    save_merged("qwen2_vl", tmp_path / "model")
    port, data = free_port(), pdf(*range(200))
    command = [sys.executable, "-m", "colpali_rag", "serve", "--model", "model", "--port", str(port)]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = f"http://127.0.0.1:{port}"
            job = wait_until(lambda: httpx.post(f"{url}/documents", files={"files": ("a.pdf", data)}).json())
            wait_until(lambda: httpx.get(f"{url}/jobs/{job['id']}").json()["pages_done"])
        finally:
            process.terminate()
        errors = process.communicate(timeout=60)[1]
    assert process.returncode in (0, -signal.SIGTERM) and "Traceback" not in errors and "at the next start" in errors
    with PageIndex(tmp_path / "colpali-index") as index:
        assert index.count() == 0 and index._store.pages.count()


@pytest.mark.slow
@pytest.mark.long
def test_schemathesis_finds_no_server_error(tmp_path, llm, monkeypatch):
    # It tries uploads on each side of the limit, and every file is synced to disk.
    monkeypatch.setattr(form, "MAX_FILES", 20)
    schema = form.OPENAPI["requestBody"]["content"]["multipart/form-data"]["schema"]
    monkeypatch.setitem(schema["properties"]["files"], "maxItems", 20)
    save_merged("qwen2_vl", tmp_path / "model")
    with PageIndex(tmp_path / "index", model=tmp_path / "model") as index:
        index.add(pdf(1, 2), name="a.pdf")
        with serving(index, base_url=llm.url, llm="vlm") as url:
            options = [
                "--checks",
                "not_a_server_error",
                "--max-examples",
                "40" if RELEASE_CHECK else "4",
                "--seed",
                "1",
                "--no-color",
            ]
            options += ["--request-timeout", "300"]  # A busy machine is not a server error.
            options += ["--exclude-name", "DELETE /collections"]  # It would leave nothing to test.
            command = [sys.executable, "-m", "schemathesis.cli", "run", f"{url}/openapi.json", *options]
            result = subprocess.run(
                [*command, "--phases", "coverage,fuzzing"], cwd=tmp_path, capture_output=True, text=True
            )
    assert result.returncode == 0 and " passed" in result.stdout, result.stdout[-4000:] + result.stderr


@pytest.mark.own_folder
@pytest.mark.slow
def test_verify_and_repair(connect, index, tmp_path):
    client = connect()
    index.add(write(tmp_path / "a.pdf", 1))
    assert len(client.post("/verify").json()["unchanged"]) == 1
    next((tmp_path / "index").glob("**/originals/**/file*")).unlink()
    assert len(client.post("/verify").json()["failed"]) == 1
    assert len(client.post("/repair").json()["added"]) == 1
    assert client.post("/repair", json={"password": "unused"}).json()["failed"] == []
