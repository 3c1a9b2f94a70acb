import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from colpali_rag import PageIndex, StoreError
from tests.support import ROOT, sampled
from tests.support.colours import ColourEncoder, contents, key_of, pdf, picture, vectors, write
from tests.support.damage import copy
from tests.support.engines import engines, kill_engine

OLD = {"kept.pdf": [1, 2], "replaced.pdf": list(range(10, 19)), "shrunk.pdf": [20, 21, 22], "gone.pdf": [30, 31]}
NEW = {"kept.pdf": [1, 2], "replaced.pdf": list(range(40, 50)), "shrunk.pdf": [50], "new.pdf": list(range(60, 69))}
SEED = int(os.environ.get("KILL_SEED", 0))
KILLS = int(os.environ.get("KILLS", 30))


def fill(folder, documents):
    for name, keys in documents.items():
        write(folder / name, *keys)
    return folder


def run_victim(index, docs, after_steps=None, delay=0.0, how=signal.SIGKILL, wait=True):
    """Returns what it said, as lists of words."""
    command = [sys.executable, "-m", "tests.ingest.victim", index, docs, *([] if wait else ["behind"])]
    if after_steps:
        command.append("linger")
    lines = []
    steps = 0
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        for line in process.stdout:
            lines.append(line.split())
            steps += line.startswith("step")
            if steps == after_steps and line.startswith("step"):
                time.sleep(delay)
                process.send_signal(how)
                if how == signal.SIGKILL:  # It would otherwise close the files in good order.
                    kill_engine(index)
    # Python ends itself by the signal after a KeyboardInterrupt that nothing caught.
    assert process.returncode == (-how if after_steps else 0)
    return lines


def said(lines, word):
    return [item for line in lines if line[0] == word for item in line[1:]]


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    """An index of OLD, a folder of NEW, and the number of writes that lead from one to the other."""
    folder = tmp_path_factory.mktemp("crash")
    docs = fill(folder / "docs", OLD)
    run_victim(folder / "index", docs)
    shutil.rmtree(docs)
    fill(docs, NEW)
    steps = said(run_victim(copy(folder / "index", folder / "whole"), docs), "step")
    return folder / "index", docs, len(steps)


def check_and_finish(folder, docs, lines, old):
    encoder = ColourEncoder()
    with PageIndex(folder, model=encoder, image_size=64) as index:
        found = contents(index)
        for name in {*old, *NEW}:
            assert found.get(name) in (old.get(name), NEW.get(name))
        for name in said(lines, "added"):
            assert found[name] == NEW[name]
        index.wait()
        hits = index.search("0", 100)
        assert sorted(key_of(hit.page.image()) for hit in hits) == sorted(k for keys in found.values() for k in keys)
        assert index.count() == len(hits)

        assert not index.sync(docs, root=docs).failed
        assert contents(index) == NEW
        assert not set(encoder.embedded) & set(map(int, said(lines, "stored")))
        pages = sum(map(len, NEW.values()))
        assert index._store.pages.count() == pages
        assert len(list(folder.glob("pages/originals/*/*"))) == len(NEW)
        assert all(index.original(name) == (docs / name).read_bytes() for name in NEW)


@pytest.mark.slow
@pytest.mark.parametrize("seed", sampled(range(KILLS), 6, SEED))
def test_a_kill_during_adds_replacements_and_deletes(start, tmp_path, seed):
    index, docs, steps = start
    how = signal.SIGINT if seed % 5 == 4 else signal.SIGKILL
    folder = copy(index, tmp_path / "index")
    delay = random.Random(seed).uniform(0, 0.004)
    lines = run_victim(folder, docs, 1 + seed * steps // KILLS, delay, how, wait=seed % 3 != 1)
    check_and_finish(folder, docs, lines, OLD)


@pytest.mark.slow
@pytest.mark.parametrize("seed", sampled(range(KILLS // 6), 2, SEED))
def test_a_kill_while_the_index_is_first_made(start, tmp_path, seed):
    lines = run_victim(tmp_path / "index", start[1], 1 + seed % 4, random.Random(seed).uniform(0, 0.1))
    check_and_finish(tmp_path / "index", start[1], lines, {})


@pytest.fixture
def small_disk(tmp_path):
    def mount(*options):
        return subprocess.run(["mount", *options, tmp_path], capture_output=True).returncode == 0

    if sys.platform != "linux" or not mount("-t", "tmpfs", "-o", "size=200m", "tmpfs"):
        pytest.skip("needs permission to mount a small tmpfs")
    yield tmp_path, lambda: mount("-o", "remount,size=2g")
    subprocess.run(["umount", "-l", tmp_path], check=True)


@pytest.mark.slow
@pytest.mark.parametrize("warned", [True, False], ids=["seen coming", "sudden"])
def test_a_full_disk(small_disk, warned, mocker):
    disk, enlarge = small_disk
    if not warned:  # As when another program takes the last of the space.
        mocker.patch("colpali_rag.store.backends.qdrant_edge.session.Session.free_bytes", return_value=2**40)

    def add(index, key):
        pages = [np.tile(vectors(key + at, 700), 8) for at in range(8)]
        index.add_vectors(f"doc{key}", pages, images=[picture(key + at) for at in range(8)])
        return f"doc{key}"

    added = []
    with pytest.raises(StoreError, match="disk"), PageIndex(disk / "index") as index:
        for key in range(0, 8000, 8):
            added.append(add(index, key))
    assert added and enlarge()
    with PageIndex(disk / "index") as index:
        found = contents(index)
        assert set(added) <= found.keys()
        assert all(keys == list(range(int(name[3:]), int(name[3:]) + 8)) for name, keys in found.items())
        add(index, key)
        assert index.search(np.tile(vectors(key, 3), 8), 1)[0].page.id == f"doc{key}#page=1"


@pytest.mark.slow
@pytest.mark.parametrize("free", [0, 1 << 20])
def test_on_a_full_disk_an_index_opens_to_search_export_and_delete(small_disk, encoder, free, tmp_path_factory):
    disk, _ = small_disk
    with PageIndex(disk / "index", model=encoder, image_size=64) as index:
        index.add([("a.pdf", pdf(1, 2)), ("b.pdf", pdf(3))])
    with (disk / "filler").open("wb") as filler:
        os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage(disk).free - free)

    with PageIndex(disk / "index", model=encoder) as index:
        assert index.search("3", 1)[0].page.source == "b.pdf"
        assert str(index.export(tmp_path_factory.mktemp("elsewhere") / "backup.zip")) == "2 added"
        with pytest.raises(StoreError, match="is full"):
            index.add(pdf(4), name="c.pdf").raise_for_failures()
        index.delete("a.pdf")
    with PageIndex(disk / "index", model=encoder) as index:
        assert contents(index) == {"b.pdf": [3]} and not index.verify().failed


@pytest.mark.slow
@pytest.mark.long
def test_kills_of_the_engine_during_deletes_are_not_taken_for_damage(tmp_path):
    choices = random.Random(SEED)
    with PageIndex(tmp_path) as index:
        for key in range(40):
            index.add_vectors(str(key), [vectors(key)])
            kill = threading.Timer(choices.uniform(0, 0.3), kill_engine, [tmp_path])
            kill.start()
            index.delete(str(key))
            kill.join()
        assert not index.count() and not index.verify().warnings


def has_an_unmarked_copy(folder):
    trackers = [file for file in folder.glob("pages/*/segments/*/*id_tracker*") if not file.parent.suffix]
    return any(file.stat().st_size and not file.with_name("version.info").exists() for file in trackers)


def is_building_a_copy(folder):
    return any(folder.glob("pages/*/temp_segments/*/*"))


@pytest.mark.slow
@pytest.mark.parametrize("moment", [has_an_unmarked_copy, is_building_a_copy])
def test_a_kill_during_compaction_is_no_damage_and_leaves_nothing_behind(tmp_path, moment):
    is_killed = threading.Event()

    def churn():
        for key in range(20):
            if not is_killed.is_set():
                index.add_vectors(str(key), [vectors(key)])
                index.delete(str(key))

    with PageIndex(tmp_path) as index, ThreadPoolExecutor(1) as pool:
        index.add_vectors("kept", [vectors(100)])
        (engine,) = engines(tmp_path)
        work = pool.submit(churn)
        while not (is_killed.is_set() or work.done()):
            # It stands still while its files are looked at, so that the kill comes at that very moment.
            engine.suspend()
            time.sleep(0.002)
            if moment(tmp_path):
                is_killed.set()
                engine.kill()
            else:
                engine.resume()
                time.sleep(0.002)
        work.result()

        assert is_killed.is_set()
        assert index.count() == 1 and not index.verify().warnings
        assert not is_building_a_copy(tmp_path)


@pytest.mark.slow
def test_a_segment_that_a_kill_left_half_made_is_no_damage(tmp_path):
    with PageIndex(tmp_path) as index:
        index.add_vectors("a", [vectors(1)])
    (tmp_path / "pages" / "seal.json.gz").unlink()
    (tmp_path / "pages" / "pages" / "segments" / str(uuid.uuid4()) / "payload_storage").mkdir(parents=True)
    with PageIndex(tmp_path) as index:
        assert index.count() == 1 and not index.verify().warnings
