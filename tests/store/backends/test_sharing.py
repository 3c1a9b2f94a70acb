"""Several processes with one folder open."""

import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import closing

import pytest
from filelock import FileLock, Timeout

from colpali_rag import PageIndex, StoreError
from colpali_rag.ipc.channel import Channel
from colpali_rag.ipc.rendezvous import ConnectionRequest
from colpali_rag.store.backends.qdrant_edge import client
from tests.support.colours import vectors
from tests.support.engines import engines, kill_engine


def other_process(folder, program):
    """It has the index open on return, and runs `program` once its input ends."""
    start = "import sys; from colpali_rag import PageIndex; index = PageIndex(sys.argv[1]); locks = index._store"
    held = "[locks.documents.writers.acquire(str(n)) for n in range(128)]"
    held += "; training = locks.training_lease.locked(True); training.__enter__()"
    code = f"{start}; {held}; print(flush=True); sys.stdin.read(); {program}"
    process = subprocess.Popen([sys.executable, "-c", code, folder], stdin=-1, stdout=-1, stderr=-1)
    assert process.stdout.readline() == b"\n"
    return process


@pytest.mark.slow
def test_the_engine_outlives_its_starter_and_ends_with_the_last(tmp_path):
    folder = tmp_path / ("long" * 40)
    starter = other_process(folder, "index.add_vectors('a', [[[1.0, 0.0]]])")
    with PageIndex(folder) as index, PageIndex(folder, collection="second"):
        (engine,) = engines(folder)
        assert starter.communicate(timeout=60) == (b"", b"")  # It would wait for pipes that the engine held.
        assert index.count() == 1 and engines(folder) == [engine]
        with pytest.raises(Timeout):
            FileLock(folder / "pages" / "index.lock").acquire(timeout=0)
    assert not engines(folder) and len(list(folder.glob("*/seal.json.gz"))) == 2


@pytest.mark.own_folder
@pytest.mark.slow
def test_locks_outlive_the_engine_and_not_their_holder(index, tmp_path):
    store = index._store
    with other_process(tmp_path / "index", "") as holder:
        kill_engine(tmp_path / "index")
        index.add_vectors("free", [vectors(1)])
        assert not store.documents.writers.acquire("127", wait=False)
        with store.training_lease.locked(wait=False) as is_ours:
            assert not is_ours
        holder.kill()
        index.add_vectors("127", [vectors(2)])
    assert index.count() == 2


@pytest.mark.own_folder
def test_half_a_message_delays_nobody(index, tmp_path):
    with closing(client._reach(tmp_path / "index", lambda: None)) as stalled:
        stalled._socket.send(b"\0\0\0")
        index.add_vectors("a", [vectors(1)])
        assert index.count() == 1


@pytest.mark.own_folder
def test_another_version_is_refused(index, tmp_path, mocker):
    mocker.patch.object(client, "own_version", return_value="99")
    with pytest.raises(StoreError, match="this is 99"):
        PageIndex(tmp_path / "index", collection="second")
    mocker.stopall()
    assert index.count() == 0


@pytest.mark.own_folder
@pytest.mark.slow
def test_release_1_keeps_its_folder(index, tmp_path):
    index.close()
    with FileLock(tmp_path / "index" / "pages" / "index.lock"), pytest.raises(StoreError, match="another process"):
        PageIndex(tmp_path / "index")
    assert not engines(tmp_path / "index")


@pytest.mark.slow
def test_a_killed_index_can_be_copied(tmp_path):
    with other_process(tmp_path / "index", "") as process:
        PageIndex(tmp_path / "index").close()  # A second client comes through a socket.
        kill_engine(tmp_path / "index")
        process.kill()
    assert all(path.is_file() or path.is_dir() for path in (tmp_path / "index").rglob("*"))
    with PageIndex(shutil.copytree(tmp_path / "index", tmp_path / "copy")) as copy:
        assert copy.count() == 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_reconnects(index):
    child = os.fork()
    if not child:
        try:
            signal.alarm(60)
            index.add_vectors("child", [vectors(1)])
            index.close()
        finally:
            os._exit(0)
    index.add_vectors("parent", [vectors(2)])
    os.waitpid(child, 0)
    assert [document.source for document in index.documents()] == ["child", "parent"]


def test_without_unix_sockets_the_engine_is_private(tmp_path, mocker):
    mocker.patch("colpali_rag.store.backends.qdrant_edge.session.HAS_UNIX_SOCKETS", False)
    with PageIndex(tmp_path) as index:
        index.add_vectors("a", [vectors(1)])
        assert index.count() == 1 and not engines(tmp_path)
        with pytest.raises(Timeout):
            FileLock(tmp_path / "pages" / "index.lock").acquire(timeout=0)
    assert (tmp_path / "pages" / "seal.json.gz").exists()


@pytest.mark.parametrize(("folder", "expected"), [(0o755, 0o600), (0o2775, 0o620)])
def test_a_socket_admits_only_the_folders_writers(tmp_path, folder, expected):
    tmp_path.chmod(folder)
    with closing(ConnectionRequest(tmp_path, "engine")):
        assert [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()] == [expected]
    assert not list(tmp_path.iterdir())


def test_a_message_holds_only_data():
    ours, theirs = map(Channel, socket.socketpair())
    ours.send(len)
    with pytest.raises(pickle.UnpicklingError, match=r"builtins\.len"):
        theirs.receive()
