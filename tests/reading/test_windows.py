"""Reading under Windows' rules, which are emulated."""

import io
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from colpali_rag import Limits, ReadError, read_pages
from colpali_rag.ipc.worker import WorkerProcess
from tests.support.colours import contents, key_of, pdf, picture, write
from tests.support.office import docx

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the rules are real here")

# Drawn pages are cached by their file's content, and other tests convert their files to other pages.
DOCX_TEXT = "Converted to sheets 6 and 7"


def held_by_us(path):
    us = psutil.Process()
    held = []
    for process in (us, *us.children()):
        try:
            held += [file.path for file in process.open_files() if Path(file.path).is_relative_to(path)]
        except psutil.Error:
            continue
    return held


@pytest.fixture
def spool(tmp_path, monkeypatch):
    """The folder for temporary files, in which nothing can be deleted while one of our processes has it open."""
    folder = tmp_path.resolve() / "spool"
    folder.mkdir()
    remove = shutil.rmtree

    def refusing(path, *args, **kwargs):
        if Path(path).is_relative_to(folder) and (held := held_by_us(path)):
            raise PermissionError(13, "It is being used by another process", held[0])
        remove(path, *args, **kwargs)

    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setattr(shutil, "rmtree", refusing)
    return folder


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@pytest.fixture
def sources(tmp_path, monkeypatch):
    """One of each kind that is read from a temporary file, with the keys of its pages."""
    import fsspec

    script(tmp_path / "bin" / "soffice", f'mkdir out; cp "{write(tmp_path / "made.pdf", 6, 7)}" out/document.pdf')
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    url = f"memory://{tmp_path.name}/url.pdf"
    with fsspec.open(url, "wb") as remote:
        remote.write(pdf(4))
    scan = io.BytesIO()
    picture(5).save(scan, "TIFF", compression="tiff_lzw")
    given = [
        ("bytes.pdf", pdf(1, 2)),
        ("stream.pdf", io.BytesIO(pdf(3))),
        url,
        ("scan.tif", scan),
        ("a.docx", docx(DOCX_TEXT)),
    ]
    return given, [1, 2, 3, 4, 5, 6, 7]


@pytest.mark.slow
def test_add_deletes_its_temporary_files(index, spool, sources):
    given, keys = sources
    report = index.add([*given, ("cut.pdf", pdf(9)[:200])])
    assert [entry.source for entry in report.failed] == ["cut.pdf"]
    # This one is read from a copy of the PDF that was kept.
    index.add(("again.docx", docx(DOCX_TEXT))).raise_for_failures()
    assert sorted(key for pages in contents(index).values() for key in pages) == sorted([*keys, 6, 7])
    assert not list(spool.iterdir())


def test_read_pages_deletes_its_temporary_files(spool, sources):
    given, keys = sources
    assert [key_of(page.image()) for page in read_pages(given, image_size=64)] == keys
    unfinished = read_pages(given, image_size=64)
    next(unfinished)
    unfinished.close()
    assert not list(spool.iterdir())


def test_a_users_file_can_be_saved_over_between_pages_which_is_noticed(tmp_path):
    path = write(tmp_path.resolve() / "a.pdf", 1, 2)
    pages = read_pages(path, image_size=64)
    next(pages)
    assert not held_by_us(path)
    write(tmp_path / "new.pdf", 3, 4, 5).replace(path)
    with pytest.raises(ReadError, match="changed while it was being read"):
        next(pages)


@pytest.fixture
def soffice(tmp_path, monkeypatch):
    """Where Windows' installer puts LibreOffice. There is no shell to start it, and no group to kill."""
    which = shutil.which
    popen = subprocess.Popen.__init__

    def without_shell(self, command, **options):
        if command[0] == "/bin/sh":
            raise FileNotFoundError(2, "The system cannot find the file specified")
        popen(self, command, **options)

    monkeypatch.setattr(shutil, "which", lambda name: which(name) if name.startswith(str(tmp_path)) else None)
    monkeypatch.setattr(subprocess.Popen, "__init__", without_shell)
    monkeypatch.delattr(os, "killpg")
    monkeypatch.setattr("colpali_rag.reading.office.process.sys", SimpleNamespace(platform="win32"))
    monkeypatch.setenv("PROGRAMFILES", str(tmp_path / "Program Files"))
    monkeypatch.setenv("SYSTEMROOT", str(tmp_path / "Windows"))
    return tmp_path / "Program Files" / "LibreOffice" / "program" / "soffice.exe"


def test_libreoffice_is_found_and_run_where_its_installer_puts_it(soffice, tmp_path):
    with pytest.raises(ReadError, match=r"Windows: from libreoffice\.org"):
        list(read_pages(docx("a"), name="a.docx"))
    script(soffice, f'mkdir out; cp "{write(tmp_path / "made.pdf", 6)}" out/document.pdf')
    assert [key_of(page.image()) for page in read_pages(docx("a"), name="a.docx", image_size=64)] == [6]


def test_a_hung_libreoffice_is_killed_with_its_children(soffice, tmp_path):
    script(soffice, "exec sleep 60")
    script(tmp_path / "Windows" / "System32" / "taskkill.exe", f'echo "$@" > "{tmp_path}/asked"')
    with pytest.raises(ReadError, match="timed out"):
        list(read_pages(docx("a"), name="a.docx", limits=Limits(max_seconds=0.1)))
    *options, pid = (tmp_path / "asked").read_text().split()
    assert options == ["/F", "/T", "/PID"] and not psutil.pid_exists(int(pid))


def test_a_worker_gets_a_group_that_ctrl_c_does_not_reach(monkeypatch):
    asked = []
    popen = subprocess.Popen.__init__

    def recording(self, command, creationflags=0, **options):
        asked.append(creationflags)
        popen(self, command, **options)

    monkeypatch.setattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0x200, raising=False)
    monkeypatch.setattr(subprocess.Popen, "__init__", recording)
    worker = WorkerProcess("builtins:str", "a")
    assert worker.call("upper") == "A" and asked == [0x200]
    worker.kill()
