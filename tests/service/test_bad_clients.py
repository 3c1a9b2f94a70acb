"""Clients that stall, leave or send nonsense hold nothing, and leave no traceback."""

import socket
import threading
import time

import pytest

from tests.support.colours import pdf
from tests.support.llm import chunk, status
from tests.support.servers import wait_until

PART = b'--x\r\nContent-Disposition: form-data; name="files"; filename="a.pdf"\r\n\r\n'
FORM = "multipart/form-data; boundary=x"
JSON = "application/json"
QUESTION = b'{"question": "1"}'


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("colpali_rag.service.middleware.timeouts.SILENCE_SECONDS", 0.3)


@pytest.fixture(autouse=True)
def no_tracebacks(capfd):
    yield
    assert "Traceback" not in capfd.readouterr().err


def dial(client):
    return socket.create_connection((client.base_url.host, client.base_url.port), timeout=60)


def begin(client, path, kind, body, length):
    connection = dial(client)
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: {kind}\r\nContent-Length: {length}\r\n\r\n"
    connection.sendall(head.encode() + body)
    return connection


def until_closed(connection):
    return b"".join(iter(lambda: connection.recv(1 << 16), b""))


def asking():
    return any(thread.name == "colpali-rag-ask" for thread in threading.enumerate())


@pytest.mark.slow
@pytest.mark.parametrize(("path", "kind"), [("/documents", FORM), ("/search", JSON), ("/embeddings", JSON)])
def test_a_silent_body_is_dropped(connect, impatient, tmp_path, path, kind):
    client = connect(max_requests=1, upload_folder=tmp_path / "uploads")
    with begin(client, path, kind, PART + b"%PDF", 9999) as connection:
        assert until_closed(connection).startswith(b"HTTP/1.1 408")
    wait_until(lambda: client.get("/documents").is_success)
    assert not list(tmp_path.glob("uploads/*"))


@pytest.mark.slow
def test_a_slow_body_is_not(connect, monkeypatch):
    monkeypatch.setattr("colpali_rag.service.middleware.timeouts.SILENCE_SECONDS", 2)

    def trickle():
        for byte in PART + b"%PDF\r\n--x--\r\n":
            time.sleep(0.04)
            yield bytes([byte])

    assert connect().post("/documents", content=trickle(), headers={"Content-Type": FORM}).status_code == 202


def test_leaving_during_an_upload(connect, tmp_path):
    client = connect(upload_folder=tmp_path / "uploads")
    with begin(client, "/documents", FORM, PART + b"%PDF", 9999):
        wait_until(lambda: list(tmp_path.glob("uploads/*/0")))
    wait_until(lambda: not list(tmp_path.glob("uploads/*")))


def endless(line, began, hung_up):
    """A reply that repeats `line` until its reader hangs up. With None, not even headers are sent."""

    def reply(handler):
        began.set()
        try:
            if line is not None:
                handler.reply(200, "text/event-stream", "")
            while line:
                handler.wfile.write(line.encode())
                time.sleep(0.005)
            handler.rfile.read(1)
        except OSError:
            pass
        hung_up.set()

    return reply


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [None, "", ": ping\n\n", *(f"data: {chunk({key: 'hm'})}\n\n" for key in ("reasoning_content", "content"))],
    ids=["no headers", "silent", "keep-alives", "reasoning", "tokens"],
)
def test_the_llm_is_let_go_when_the_client_leaves(connect, index, llm, line):
    index.add(pdf(1), name="a.pdf")
    began = threading.Event()
    hung_up = threading.Event()
    llm.script = [endless(line, began, hung_up)]
    with begin(connect(base_url=llm.url, llm="vlm"), "/ask", JSON, QUESTION, len(QUESTION)):
        assert began.wait(60)
    assert hung_up.wait(60)
    wait_until(lambda: not asking())
    assert len(llm.requests) == 1


def test_no_retry_follows_a_client_that_has_left(connect, index, llm):
    index.add(pdf(1), name="a.pdf")
    llm.script = [status(503, Retry_After="30")]
    with begin(connect(base_url=llm.url, llm="vlm"), "/ask", JSON, QUESTION, len(QUESTION)):
        wait_until(lambda: llm.requests)
    wait_until(lambda: not asking())
    assert len(llm.requests) == 1


def test_a_client_that_never_reads_is_dropped(connect, impatient, index, llm):
    index.add(pdf(1), name="a.pdf")
    hung_up = threading.Event()
    llm.script = [endless(f"data: {chunk({'content': 'word ' * 20_000})}\n\n", threading.Event(), hung_up)]
    client = connect(base_url=llm.url, llm="vlm", max_requests=1)
    with begin(client, "/ask", JSON, QUESTION, len(QUESTION)):
        assert hung_up.wait(60)
        wait_until(lambda: client.get("/documents").is_success)


@pytest.mark.slow
@pytest.mark.parametrize(
    "value",
    ["[" * 3000 + "]" * 3000, '{"$and":[' * 300 + "{}" + "]}" * 300, "9" * 5000, "9" * 400, "1e999", "NaN"],
    ids=["deep", "deep filter", "5,000 digits", "400 digits", "1e999", "NaN"],
)
def test_extreme_json_is_a_clear_error(connect, index, value):
    index.add(pdf(1), name="a.pdf")
    client = connect()
    where = value if value.startswith("{") else f'{{"a": {{"$gt": {value}}}}}'
    for response in (
        client.post("/search", content=f'{{"query": "1", "where": {where}}}', headers={"Content-Type": JSON}),
        client.post("/documents", files={"files": ("b.pdf", pdf(2))}, data={"metadata": f'{{"a": {value}}}'}),
    ):
        assert response.status_code == 400 and "error parsing" not in response.text
