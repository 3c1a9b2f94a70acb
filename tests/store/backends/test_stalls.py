"""An engine that is stopped, busy or broken is waited for no longer than is right, and is named."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest
from filelock import FileLock

from colpali_rag import PageIndex, StoreError
from colpali_rag.service import health
from colpali_rag.store import locks
from colpali_rag.store.backends.qdrant_edge import client, liveness
from tests.support.colours import vectors
from tests.support.engines import engines
from tests.support.servers import serving, wait_until

pytestmark = [pytest.mark.own_folder, pytest.mark.slow]


@contextmanager
def stopped(folder):
    (engine,) = engines(folder)
    engine.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        engine.send_signal(signal.SIGCONT)


@contextmanager
def impatient(seconds=2):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(liveness, "WARN_SECONDS", seconds / 4)
        patch.setattr(liveness, "GIVE_UP_SECONDS", seconds)
        yield


def test_every_call_on_a_stopped_engine_warns_and_then_fails(index, tmp_path, caplog):
    index.add_vectors("a", [vectors(1)])
    calls = [index.count, index.documents, lambda: PageIndex(tmp_path / "index", collection="second")]
    with ThreadPoolExecutor(3) as pool, stopped(tmp_path / "index"), impatient():
        for future in [pool.submit(call) for call in calls]:
            with pytest.raises(StoreError, match=r"no sign of life.*engine\.lock"):
                future.result(60)
    assert "does not answer" in caplog.text and index.count() == 1


def test_opening_fails_while_something_else_holds_the_engines_lock(index, tmp_path):
    index.close()
    with FileLock(tmp_path / "index" / "engine.lock"), impatient(0.5), pytest.raises(StoreError, match=r"engine\.lock"):
        PageIndex(tmp_path / "index")


def test_a_timeout_holds_and_health_tells_while_the_engine_is_stopped(index, tmp_path, monkeypatch):
    monkeypatch.setattr(health, "PATIENCE_SECONDS", 0.5)
    with serving(index) as url, ThreadPoolExecutor(1) as pool:
        with stopped(tmp_path / "index"):
            assert pool.submit(index.wait, 0.1, progress=print).result(20) is False
            assert httpx.get(f"{url}/health").status_code == 503
        wait_until(lambda: httpx.get(f"{url}/health").json() == {"status": "ok"})


def start_engines_with(tmp_path, monkeypatch, code):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text(code)
    monkeypatch.setattr(
        client,
        "child_environment",
        lambda: {**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path / "site"), *sys.path])},
    )


def test_an_engine_that_holds_the_gil_for_long_is_waited_for(tmp_path, monkeypatch):
    busy = """
import ctypes, time
from colpali_rag.store.backends.qdrant_edge.shards import Shards
def optimize(self):
    ctypes.PyDLL(None).system(b"sleep 6")
Shards.optimize = optimize
"""
    start_engines_with(tmp_path, monkeypatch, busy)
    with PageIndex(tmp_path / "index") as index, impatient(4):
        index.optimize()
        assert (tmp_path / "index" / "engine.lock").stat().st_size > 2


def test_the_error_quotes_what_a_crashing_engine_said(tmp_path, monkeypatch):
    start_engines_with(tmp_path, monkeypatch, "import os; os.write(2, b'illegal instruction in libedge'); os._exit(1)")
    with pytest.raises(StoreError, match=r"engine\.log ends:\n.*illegal instruction in libedge"):
        PageIndex(tmp_path / "index")


def test_dropping_a_collection_that_is_open_elsewhere_leaves_the_engine_running(index, tmp_path):
    folder = tmp_path / "index"
    program = "import sys; from colpali_rag import PageIndex; PageIndex(sys.argv[1]).drop()"
    with PageIndex(folder, collection="other") as other:
        other.add_vectors("a", [vectors(1)])
        before = engines(folder)
        subprocess.run([sys.executable, "-c", program, folder], check=True)
        time.sleep(0.3)
        assert other.count() == 1 and engines(folder) == before
        with pytest.raises(StoreError, match="deleted"):
            index.count()
    assert (folder / "other" / "seal.json.gz").exists() and [path.name for path in folder.glob("*/")] == ["other"]


def test_a_writers_locks_outlast_a_backup_that_reads_their_file(index, tmp_path):
    program = """
import sys, colpali_rag
with colpali_rag.PageIndex(sys.argv[1]) as index:
    print(index._store.documents.writers.acquire("a", False))
"""
    with index._store.documents.writers.holding("a"):
        (tmp_path / "index" / "pages" / "writers.lock").read_bytes()
        assert subprocess.check_output([sys.executable, "-c", program, tmp_path / "index"], text=True) == "False\n"


def test_a_long_wait_for_another_writer_is_logged(index, monkeypatch, caplog):
    monkeypatch.setattr(locks, "WARN_SECONDS", 0.1)
    with ThreadPoolExecutor(1) as pool:
        with index._store.documents.writers.holding("a"):
            adding = pool.submit(index.add_vectors, "a", [vectors(1)])
            wait_until(lambda: "another writer, which holds a" in caplog.text, 20)
        assert adding.result().added
