"""The service while pages are pending, and what it does with originals."""

import io

import pytest
from fastapi.testclient import TestClient
from PIL import Image

from colpali_rag import ModelError, NotFoundError, PageIndex
from colpali_rag.ingest.pending.worker import EmbeddingWorker
from colpali_rag.ingest.sync import debounce
from colpali_rag.service import ServiceConfig, background, create_app, serve
from tests.support.colours import HeldEncoder, pdf, write
from tests.support.servers import upload, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def hurried(monkeypatch):
    monkeypatch.setattr(background, "POLL_SECONDS", 0.05)
    monkeypatch.setattr(debounce, "QUIET_SECONDS", 0.1)


def client_of(app):
    return TestClient(app, "http://localhost", client=("127.0.0.1", 1))


def test_an_upload_that_does_not_wait_is_searchable_and_counted_as_pending(tmp_path, llm):
    encoder = HeldEncoder()
    config = ServiceConfig(base_url=llm.url, llm="vlm")
    with PageIndex(tmp_path, model=encoder) as index, client_of(create_app(index, config)) as client:
        assert client.post("/documents", files={"files": ("a.pdf", pdf(1))}, data={"wait": "soon"}).status_code == 400
        assert upload(client, "a.pdf", pdf(1, 2), wait="false")["state"] == "done"
        found = client.post("/search", json={"query": "w2"}).json()
        assert (found["hits"][0]["page_number"], found["pending"]) == (2, 2)
        answer = client.post("/ask", json={"question": "w2"})
        assert answer.headers["X-Pending-Pages"] == "2" and 'done\ndata: {"pending": 2,' in answer.text
        assert "colpali_rag_pending_pages 2.0" in client.get("/metrics").text
        encoder.allow()
        wait_until(lambda: client.get("/info").json()["pending"] == 0)
        assert 'done\ndata: {"citations"' in client.post("/ask", json={"question": "w2"}).text


@pytest.mark.own_folder
def test_it_takes_up_what_another_handle_left(index, connect, tmp_path, encoder):
    connect()
    with PageIndex(tmp_path / "index", model=HeldEncoder(), image_size=64) as other:
        other._background.start = lambda: None  # As if its process had ended.
        other.add(pdf(5), name="a.pdf", wait=False)
    wait_until(lambda: not index.pending(), 20)
    assert encoder.embedded == [5]


def test_it_backs_off_after_a_failure(index, connect, encoder, mocker):
    mocker.patch.object(encoder, "encode_pages", side_effect=RuntimeError("no weights"))
    work = mocker.spy(EmbeddingWorker, "_work")
    index.add(pdf(5), name="a.pdf", wait=False)
    client = connect()
    assert "no weights" in wait_until(lambda: client.get("/info").json()["embedding_error"], 20)
    with pytest.raises(AssertionError, match="never happened"):
        wait_until(lambda: work.call_count > 2, 1)


def test_a_model_that_cannot_load_stops_the_start_unless_it_watches(tmp_path, mocker):
    mocker.patch("colpali_rag.index.model_loader.load", side_effect=ModelError("no weights"))
    docs = tmp_path / "docs"
    docs.mkdir()

    def use(app, **_):
        with client_of(app) as client:
            assert "no weights" in wait_until(lambda: client.get("/info").json()["embedding_error"], 20)
            write(docs / "a.pdf", 1)
            assert wait_until(lambda: client.post("/search", json={"query": "w1"}).json()["hits"], 20)

    run = mocker.patch("uvicorn.run", side_effect=use)
    with PageIndex(tmp_path / "index") as index:
        with pytest.raises(ModelError, match="no weights"):
            serve(index, ServiceConfig())
        with pytest.raises(NotFoundError, match="Cannot watch"):
            serve(index, ServiceConfig(watch=docs / "absent"))
        serve(index, ServiceConfig(watch=docs))
    assert run.call_count == 1


def test_a_larger_page_is_drawn_afresh_within_a_bound(index, connect):
    index.add(pdf(1), name="a.pdf")
    client = connect()
    for size, edge in [(32, 32), (400, 400), (10**9, 4096)]:
        data = client.get("/pages/image", params={"page_id": "a.pdf#page=1", "size": size}).content
        assert max(Image.open(io.BytesIO(data)).size) == edge


def test_an_original_is_an_attachment_of_a_safe_name_and_type(index, connect):
    client = connect()
    for name, kind, plain in [
        ('north/Résumé "1".pdf', "application/pdf", "R_sum_ _1_.pdf"),
        ("page.html", "application/octet-stream", "page.html"),
    ]:
        index.add(pdf(1), name=name)
        reply = client.get("/documents/original", params={"source": name})
        assert (reply.content, reply.headers["content-type"]) == (pdf(1), kind)
        assert reply.headers["content-disposition"].startswith(f'attachment; filename="{plain}"; ')
    assert client.get("/documents/original", params={"source": "absent.pdf"}).status_code == 404
