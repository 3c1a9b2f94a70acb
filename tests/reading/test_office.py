import http.server
import io
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from functools import partial

import numpy as np
import psutil
import pytest
from PIL import Image

from colpali_rag import Limits, PageIndex, ReadError, read_pages
from colpali_rag.reading.office.convert import Converted, find_libreoffice
from tests.support.colours import contents, key_of, pdf, write
from tests.support.office import docx, needs_libreoffice, odt, pptx, xlsx, zipped


def compound(stream, body=b""):
    """As much of an old binary file as is looked at before LibreOffice starts."""
    name = f"{stream}\0".encode("utf-16-le")
    return (
        b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1".ljust(512, b"\0") + name.ljust(64, b"\0") + bytes([len(name), 0, 2]) + body
    )


@pytest.fixture
def converter(tmp_path, monkeypatch):
    """Put a faulty or recording `soffice` first on PATH. It returns the file where that keeps its notes."""
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("NOTES", str(folder / "notes"))

    def install(script):
        (folder / "soffice").write_text(f"#!/bin/sh\n{script}\n")
        (folder / "soffice").chmod(0o755)
        return folder / "notes"

    return install


HANG = 'sleep 60 & echo $$ $! > "$NOTES.new"; mv "$NOTES.new" "$NOTES"; wait'


def answering(path):
    return f'echo "$@" >> "$NOTES"; mkdir out; cp "{path}" out/document.pdf'


def without_libreoffice(monkeypatch):
    which = shutil.which
    monkeypatch.setattr(shutil, "which", lambda name, *more: None if "office" in name else which(name, *more))


def soon(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def have_ended(notes):
    for pid in notes.read_text().split():
        with suppress(psutil.NoSuchProcess):
            if psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE:
                return False
    return True


@needs_libreoffice
@pytest.mark.slow
def test_word_powerpoint_and_excel_are_found_by_a_search(index, tmp_path, monkeypatch):
    docs = tmp_path / "docs"
    docs.mkdir()
    files = {"--version.docx": docx("walrus"), "a deck.pptx": pptx("giraffe"), "Sums.XLSX": xlsx([["pelican"]])}
    for name, data in files.items():
        (docs / name).write_bytes(data)
    assert str(index.sync(docs, root=docs)) == "3 added"
    assert {path.name for path in docs.iterdir()} == files.keys()
    without_libreoffice(monkeypatch)
    for word, name in zip(["walrus", "giraffe", "pelican"], files, strict=True):
        page = index.search(word, k=1, mode="text")[0].page
        assert page.source == name
        assert max(page.image().size) == 64
        assert index.original(name) == files[name]


@needs_libreoffice
@pytest.mark.slow
def test_links_are_not_followed_while_several_convert_at_once(tmp_path):
    requests = []

    class Recording(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *args):
            requests.append(self.requestline)

    Image.new("RGB", (50, 50), "red").save(tmp_path / "red.png")
    (tmp_path / "private.txt").write_text("private")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), partial(Recording, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        places = [tmp_path.as_uri(), f"http://127.0.0.1:{server.server_port}"]
        links = [f"{place}/red.png" for place in places]
        (tmp_path / "old.odt").write_bytes(odt("shown", links))
        make_doc = [f"-env:UserInstallation={places[0]}/profile", "--headless", "--convert-to", "doc", "old.odt"]
        subprocess.run([find_libreoffice(), *make_doc], cwd=tmp_path, check=True, capture_output=True)
        assert requests  # Left to itself, LibreOffice does fetch.
        requests.clear()
        field = r'{\field{\*\fldinst INCLUDEPICTURE "%s" \\d}{\fldrslt }}' % links[0]  # noqa: UP031
        files = {
            "old.doc": (tmp_path / "old.doc").read_bytes(),
            "no suffix": pptx("shown", links),
            "open.odt": odt("shown", links, [f"{place}/private.txt" for place in places]),
            "rich.doc": (r"{\rtf1 shown " + field + "}").encode(),
            "web.xls": f'<html><table><tr><td>shown<img src="{links[0]}"><img src="{links[1]}"></table>'.encode(),
        }
        with ThreadPoolExecutor(2) as pool:
            read = list(pool.map(lambda pair: list(read_pages(pair, image_size=300)), files.items()))
        server.shutdown()
    assert not requests
    for (page,) in read:
        pixels = np.asarray(page.image(), int)
        assert "shown" in page.text, page.source
        assert "private" not in page.text and "<" not in page.text, page.source
        assert (pixels[..., 0] - pixels[..., 1]).max() < 200, page.source


@pytest.mark.slow
def test_a_hung_converter_fails_that_file_alone(index, tmp_path, encoder, converter):
    notes = converter(HANG)
    index.add(("warm.pdf", pdf(1)))  # So that starting a render worker does not count against the limit.
    with PageIndex(tmp_path / "hasty", model=encoder, image_size=64, limits=Limits(max_seconds=2)) as hasty:
        report = hasty.add([("hung.docx", docx("a")), ("fine.pdf", pdf(2))])
    assert [entry.source for entry in report.added] == ["fine.pdf"]
    assert [(entry.source, "timed out after 2 s" in entry.reason) for entry in report.failed] == [("hung.docx", True)]
    assert soon(lambda: have_ended(notes))


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_the_converter_ends_with_its_caller(tmp_path, converter, how):
    notes = converter(HANG)
    (tmp_path / "a.docx").write_bytes(docx("a"))
    script = "import signal, sys, colpali_rag; signal.signal(2, signal.default_int_handler); "
    script += "list(colpali_rag.read_pages(sys.argv[1]))"
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", script, tmp_path / "a.docx"], env=environment) as caller:
        assert soon(notes.exists)
        assert not have_ended(notes)
        caller.send_signal(how)
    assert soon(lambda: have_ended(notes))


def test_the_same_content_is_converted_once(index, tmp_path, converter):
    notes = converter(answering(write(tmp_path / "made.pdf", 1, 2)))
    data = docx("a")
    index.add(("-a.docx", data))
    assert str(index.add(("-a.docx", io.BytesIO(data)))) == "1 unchanged"
    index.add([("-a.docx", data), ("copy.docx", data)], metadata={"year": 2025})
    assert contents(index) == {"-a.docx": [1, 2], "copy.docx": [1, 2]}
    (call,) = notes.read_text().splitlines()
    assert "a.docx" not in call


@pytest.mark.own_folder
def test_repair_converts_again_when_the_kept_pdf_is_lost(index, tmp_path, converter):
    converter(answering(write(tmp_path / "made.pdf", 1)))
    (tmp_path / "a.docx").write_bytes(docx("a"))
    index.add(tmp_path / "a.docx")
    (kept,) = [path for path in (tmp_path / "index").rglob("pdf*") if path.is_file()]
    kept.unlink()
    assert str(index.repair()) == "1 added"
    assert list(contents(index).values()) == [[1]]


def test_without_libreoffice_a_folder_skips_and_a_named_file_fails(index, tmp_path, converter, monkeypatch, caplog):
    converter(answering(write(tmp_path / "made.pdf", 1)))
    docs = write(tmp_path / "docs" / "plain.pdf", 2).parent
    (docs / "old.docx").write_bytes(docx("a"))
    index.sync(docs, root=docs)
    without_libreoffice(monkeypatch)
    (docs / "new.pptx").write_bytes(pptx("b"))
    report = index.sync(docs, root=docs)
    assert str(report) == "1 unchanged, 2 skipped"
    assert "libreoffice-impress" in report.skipped[0].reason
    assert "Skipped 2 files. Office files need LibreOffice" in caplog.text
    assert contents(index) == {"old.docx": [1], "plain.pdf": [2]}
    assert len(list(read_pages(docs))) == 1
    assert "libreoffice-impress" in index.add(docs / "new.pptx").failed[0].reason


REFUSED = {
    "locked.docx": (compound("EncryptedPackage"), "password-protected"),
    "locked.odt": (odt("a", manifest="<manifest:encryption-data/>"), "password-protected"),
    "locked.doc": (compound("WordDocument", b"\xec\xa5\xc1\0" + bytes(6) + b"\xf0\x13"), "password-protected"),
    "broken.doc": (compound("WordDocument"), "could not convert it.*libreoffice-writer"),
    "cut.docx": (docx("a")[:-40], "damaged"),
    "noise.xls": (bytes(range(256)), "damaged"),
    "empty.pptx": (b"", "is empty"),
    "login.xlsx": (b"<!doctype html><p>Sign in", "HTML page"),
    "flat.doc": (b'<?xml version="1.0"?><office:document/>', "This is XML"),
    "archive.docx": (zipped({"a.txt": "a"}), "ZIP archive"),
    "archive.zip": (zipped({"a.docx": docx("a")}), "Unsupported type"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_gives_its_reason(converter, name):
    converter("exit 0")  # As LibreOffice does when it cannot load a file.
    data, reason = REFUSED[name]
    with pytest.raises(ReadError, match=reason):
        list(read_pages(data, name=name))


def test_a_stored_document_keeps_its_pages_when_the_file_converts_otherwise(in_folder, encoder, tmp_path, converter):
    made = write(tmp_path / "made.pdf", 1, 2)
    converter(answering(made))
    with PageIndex(**in_folder, model=encoder, image_size=64, originals=False) as index:
        index.add(("a.docx", docx("a")))
        write(made, 3)
        report = index.add([("a.docx", docx("a")), ("copy.docx", docx("a"))], metadata={"year": 2025})
        assert "converts differently now" in report.warnings[0].reason
        assert contents(index) == {"a.docx": [1, 2], "copy.docx": [1, 2]}

        index.delete_where({"year": 2025})
        index.add(("a.docx", docx("a")))
        assert contents(index) == {"a.docx": [3]}


def test_a_file_that_is_converted_again_shows_its_new_pages(index, mocker, tmp_path):
    """As it would once a missing font has been installed."""
    for key in (4, 132):
        drawn = Converted(str(write(tmp_path / f"{key}.pdf", key)), [])
        mocker.patch("colpali_rag.ingest.inputs.file.converted", return_value=nullcontext(drawn))
        index.add(docx("The same bytes"), name="a.docx").raise_for_failures()
        assert key_of(index.get("a.docx#page=1").image()) == key
        index.delete("a.docx")
