"""An accepted upload is never lost, and never takes another document's place unannounced."""

import errno
import subprocess
import sys
import threading
from contextlib import contextmanager

import httpx
import pytest

from colpali_rag import PageIndex
from tests.support.colours import contents, pdf, write
from tests.support.servers import finished, free_port, serving, upload, wait_until

# Encodes nothing until the file `go` exists.
SERVICE = """
import os, resource, sys, time
from colpali_rag import PageIndex
from colpali_rag.service import ServiceConfig, serve
from tests.support.colours import ColourEncoder

class Held(ColourEncoder):
    held = False

    def encode_pages(self, images):
        while self.held and not os.path.exists(sys.argv[1] + "/go"):
            time.sleep(0.02)
        return super().encode_pages(images)

resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
model = Held()
with PageIndex(sys.argv[1] + "/index", model=model, image_size=64) as index:
    index.encoder.probe
    model.held = True
    serve(index, ServiceConfig(max_upload_mb=2000), port=int(sys.argv[2]))
"""


@contextmanager
def killed_afterwards(folder):
    port = free_port()
    with subprocess.Popen([sys.executable, "-c", SERVICE, folder, str(port)]) as process:
        try:
            with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=300) as client:
                wait_until(lambda: client.get("/health"))
                yield client
        finally:
            process.kill()


def post(client, *files, **form):
    return client.post("/documents", files=[("files", each) for each in files], data=form)


@pytest.mark.slow
def test_namesakes_in_two_folders_are_two_documents(connect, index):
    client = connect()
    upload(client, "north/plan.pdf", pdf(1))
    assert upload(client, "south\\plan.pdf", pdf(2))["report"]["added"][0]["reason"] is None
    assert contents(index) == {"north/plan.pdf": [1], "south/plan.pdf": [2]}
    assert "replaced" in upload(client, "north/plan.pdf", pdf(3))["report"]["added"][0]["reason"].lower()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["C:\\n\\é.pdf", "//n/é.pdf", "../../n/./é.pdf", "x/../n//é.pdf", "/../C:/n/é.pdf"])
def test_a_name_is_made_relative_with_a_warning(connect, name):
    client = connect()
    for key in (1, 2):
        job = upload(client, name, pdf(key))
        assert (job["state"], job["files"]) == ("done", ["n/é.pdf"])
        assert "Sent as" in job["report"]["warnings"][-1]["reason"]


def test_a_shortened_name_takes_no_other_documents_place(connect, index, tmp_path):
    client = connect()
    absolute = write(tmp_path / "a.pdf", 1)
    index.add(absolute)
    index.add(write(tmp_path / "docs" / "b.pdf", 2), root=tmp_path / "docs")
    upload(client, str(absolute), pdf(3))
    upload(client, "C:/c.pdf", pdf(4))
    for names in (["../b.pdf"], ["D:/c.pdf"], ["d.pdf", "/d.pdf"]):
        assert post(client, *((name, pdf(5)) for name in names)).status_code == 409
    assert [post(client, (name, pdf(5))).status_code for name in ("..", "a/", " ")] == [400] * 3
    assert contents(index) == {str(absolute): [1], "b.pdf": [2], str(absolute)[1:]: [3], "c.pdf": [4]}


def test_refused_uploads_leave_nothing(connect, tmp_path, monkeypatch, mocker):
    client = connect(upload_folder=tmp_path / "uploads")
    monkeypatch.setattr("colpali_rag.service.uploads.form.MAX_FILES", 2)
    many = post(client, *((name, b"x") for name in "abc"))
    assert many.status_code == 400 and "may hold 2 files" in many.text
    cut = b'--x\r\nContent-Disposition: form-data; name="files"; filename="a"\r\n\r\n%PDF'
    headers = {"Content-Type": "multipart/form-data; boundary=x"}
    assert "cut short" in client.post("/documents", content=cut, headers=headers).text
    mocker.patch("colpali_rag.service.uploads.form.os", **{"fsync.side_effect": OSError(errno.ENOSPC, "No space")})
    full = post(client, ("a.pdf", pdf(1)))
    assert full.status_code == 507 and "disk is full" in full.text
    assert not list((tmp_path / "uploads").iterdir())


@pytest.mark.slow
@pytest.mark.long
def test_many_files_need_few_descriptors(tmp_path):
    large = bytes((1 << 20) + 1)  # The stock parser keeps a file of this size open.
    with killed_afterwards(tmp_path) as client:
        jobs = [post(client, ("first.pdf", pdf(1)))]
        jobs.append(post(client, *((f"small/{at}.pdf", pdf(2)) for at in range(600))))
        jobs.append(post(client, *((f"large/{at}.pdf", large) for at in range(600))))
        assert [job.status_code for job in jobs] == [202] * 3
        (tmp_path / "go").touch()
        _, small, zeros = (finished(client, job.json())["report"] for job in jobs)
    assert len(small["added"]) == len(zeros["failed"]) == 600
    assert not any("open files" in entry["reason"] for entry in zeros["failed"])


@pytest.mark.slow
def test_accepted_uploads_outlive_a_kill(tmp_path):
    with killed_afterwards(tmp_path) as client:
        ended = upload(client, "empty.pdf", b"")
        running = post(client, ("a.pdf", pdf(1))).json()
        later = post(client, ("a.pdf", pdf(2, 3)), metadata='{"year": 2025}').json()
        locked = post(client, ("b.pdf", pdf(4)), password="open-sesame").json()
    assert not any(b"open-sesame" in path.read_bytes() for path in tmp_path.glob("**/uploads/**/*") if path.is_file())
    (tmp_path / "go").touch()
    with killed_afterwards(tmp_path) as client:
        assert client.get(f"/jobs/{ended['id']}").json() == ended
        assert [finished(client, job)["state"] for job in (running, later)] == ["done", "done"]
        assert "Upload the files again" in finished(client, locked)["error"]
        (document,) = client.get("/documents").json()
    assert (document["pages"], document["metadata"]) == (2, {"year": 2025})
    (folder,) = tmp_path.glob("**/uploads")
    assert [path.suffix for path in folder.iterdir()] == [".json"] * 4
    assert not any(path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir()))


def test_two_services_do_not_both_take_a_job(connect, index, tmp_path, mocker):
    go = threading.Event()
    real = index.add
    add = mocker.patch.object(PageIndex, "add", side_effect=lambda *a, **k: go.wait(120) and real(*a, **k))
    try:
        job = post(connect(upload_folder=tmp_path / "uploads"), ("a.pdf", pdf(1))).json()
        second = connect(upload_folder=tmp_path / "uploads")
    finally:
        go.set()
    assert (finished(second, job)["state"], add.call_count) == ("done", 1)


def test_a_damaged_record_fails_its_job_alone(index, tmp_path):
    (tmp_path / f"{'0' * 32}.json").write_text("{")
    with serving(index, upload_folder=tmp_path) as url:
        assert "damaged" in httpx.get(f"{url}/jobs/{'0' * 32}").json()["error"]
